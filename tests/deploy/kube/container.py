"""Runs a container's spec in mount and PID namespaces of its own, from the `cpu` image."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from kube import image

PATH = "/usr/local/bin:/usr/bin:/bin"


def _root_file_system():
    arguments = ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--ro-bind", "/sys", "/sys"]
    arguments += ["--perms", "0755", "--dir", "/etc"]
    for path in ("usr", "bin", "sbin", "lib", "lib64", "etc/ld.so.cache", "etc/alternatives"):
        arguments += ["--ro-bind-try", image.FILES / path, f"/{path}"]
    return arguments


def _expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec, self.name = pod, spec, spec["name"]
        self._log = pod.directory / f"{self.name}.log"
        self._process = None
        self.environment = {"PATH": PATH, **pod.environment}
        for variable in spec.get("env", []):
            if "valueFrom" in variable:
                assert variable["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}
                value = pod.address
            else:
                value = _expand(variable["value"], self.environment)
            self.environment[variable["name"]] = value

        security = pod.spec.get("securityContext", {}) | spec["securityContext"]
        assert security["runAsUser"] != 0
        assert security["capabilities"] == {"drop": ["ALL"]}
        self._read_only = security.get("readOnlyRootFilesystem")
        self._as_user = [
            "setpriv",
            f"--reuid={security['runAsUser']}",
            f"--regid={security.get('runAsGroup', 0)}",
            f"--groups={security['fsGroup']}" if "fsGroup" in security else "--clear-groups",
            *("--bounding-set=-all", "--inh-caps=-all", "--no-new-privs", "--pdeathsig=KILL"),
            *("env", "-i", *(f"{name}={value}" for name, value in self.environment.items())),
        ]

    def start(self):
        mounts = {"/dev/shm": ("--bind", self.pod.shm), "/etc/hosts": ("--ro-bind", self.pod.hosts)}
        for mount in self.spec.get("volumeMounts", []):
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts[mount["mountPath"]] = how, self.pod.volumes[mount["name"]]
        arguments = _root_file_system()
        for path, (how, source) in mounts.items():
            for parent in reversed(Path(path).parents[:-1]):
                arguments += ["--perms", "0755", "--dir", parent]
            arguments += [how, source, path]
        arguments += ["--remount-ro", "/"] if self._read_only else ["--chmod", "1777", "/tmp"]
        words = self.spec["command"] + self.spec.get("args", [])
        read, write = os.pipe()
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [
                    *self.pod.sandbox.enter,
                    *("bwrap", "--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", "/"),
                    *("--info-fd", str(write), *arguments, *self._as_user),
                    *(_expand(word, self.environment) for word in words),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[write],
            )
        os.close(write)
        with open(read) as info:
            text = info.read()
        assert text, self.log()
        self.pid = json.loads(text)["child-pid"]

    def execute(self, *command, **options):
        """As a hook or `kubectl exec` runs."""
        enter = "nsenter", f"--target={self.pid}", "--net", "--mount", "--ipc", "--pid"
        return subprocess.run(
            [*enter, *self._as_user, *command],
            capture_output=True,
            text=True,
            timeout=90,
            **options,
        )

    def port(self, name):
        ports = {port["name"]: port["containerPort"] for port in self.spec.get("ports", [])}
        return ports[name] if isinstance(name, str) else name

    def passes(self, probe):
        assert self.running(), f"{self.name} has exited:\n{self.log()}"
        if probe not in self.spec:
            return True
        get = self.spec[probe]["httpGet"]
        try:
            status, _ = self.pod.node.request(self.pod.address, self.port(get["port"]), get["path"])
        except ConnectionError:
            return False
        return 200 <= status < 400

    def pre_stop(self):
        hook = self.spec.get("lifecycle", {}).get("preStop")
        if hook:
            result = self.execute(*hook["exec"]["command"])
            assert result.returncode == 0, result.stdout + result.stderr

    def running(self):
        return self._process is not None and self._process.poll() is None

    def stop(self, number=signal.SIGTERM, timeout=60):
        if self.running():
            os.kill(self.pid, number)
        return self._process and self.wait(timeout)

    def wait(self, timeout):
        return self._process.wait(timeout)

    def log(self):
        return self._log.read_text() if self._log.exists() else ""
