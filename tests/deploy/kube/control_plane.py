"""A real etcd, API server and controller manager, on loopback. There is no node."""

import contextlib
import json
import secrets
import subprocess
import time

import yaml

from kube.helm import CHART, Failed, run, value_files
from support.ports import free_port

DEADLINE = 90
CONTROLLERS = "deployment,replicaset,statefulset,job,serviceaccount,resourceclaim-controller"


def until(condition, what, within=DEADLINE):
    """The first true value of `condition`."""
    deadline = time.monotonic() + within
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {within} s for {what}"
        time.sleep(0.25)
    return value


class ControlPlane(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self._processes = {}

    def start(self):
        client, peer, port = free_port(), free_port(), free_port()
        etcd, token = f"http://127.0.0.1:{client}", secrets.token_hex()
        (self.directory / "tokens").write_text(f"{token},admin,1,system:masters\n")
        run("openssl", "genrsa", "-out", self.directory / "accounts.key", "2048")
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": "certs/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self._spawn(
            f"etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}"
            f" --listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync"
        )
        self._spawn(
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port}"
            " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs"
            " --token-auth-file=tokens --authorization-mode=RBAC"
            " --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=test"
            " --service-account-key-file=accounts.key"
            " --service-account-signing-key-file=accounts.key"
        )
        until(self._ready, "the API server")
        self._spawn(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false"
            f" --controllers={CONTROLLERS}"
        )

    def _spawn(self, command):
        name = command.split()[0]
        with open(self.directory / f"{name}.log", "w") as log:
            process = subprocess.Popen(command.split(), cwd=self.directory, stdout=log, stderr=log)
        self._processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill)

    def _ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.directory / f"{name}.log").read_text()[-2000:]
        with contextlib.suppress(Failed):
            return self.kubectl("get", "--raw", "/readyz")
        time.sleep(1)

    def kubectl(self, *arguments, input=None):
        return run("kubectl", *arguments, input=input, kubeconfig=self.kubeconfig)

    def create(self, *objects):
        self.kubectl("create", "--validate=strict", "-f-", input=yaml.safe_dump_all(objects))


class Namespace:
    """One that enforces the restricted Pod Security level."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments, **options):
        return self.plane.kubectl("--namespace", self.name, *arguments, **options)

    def helm(self, *arguments, **options):
        kubeconfig = self.plane.kubeconfig
        return run("helm", "--namespace", self.name, *arguments, kubeconfig=kubeconfig, **options)

    def install(self, values=None, *, files=(), chart=CHART):
        """Installs or upgrades, and has the server look for fields that it does not know."""
        arguments = "upgrade", "--install", "demo", chart, *value_files(files), "--values=-"
        self.helm(*arguments, "--reset-values", input=yaml.safe_dump(values or {}))
        manifest = self.helm("get", "manifest", "demo")
        self.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", input=manifest)

    def list(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def pods(self, count):
        """Those that the controllers made, and admission let in."""
        return until(lambda: len(pods := self.list("pods")) >= count and pods, f"{count} pods")
