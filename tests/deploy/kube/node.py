"""Stands in for the kubelet, the network plugin and DNS, to run rendered pods."""

import base64
import contextlib
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from kube import network
from kube.container import Container
from kube.control_plane import until
from kube.helm import NAMESPACE


class Pod:
    def __init__(self, node, template, namespace, environment):
        self.node, self.hosts = node.sandbox, node.hosts
        self.labels, self.spec = template["metadata"]["labels"], template["spec"]
        self.namespace, self.environment = namespace, environment
        self.address = f"10.214.0.{len(node.pods) + 2}"
        self.directory = node.directory / self.address
        self.directory.mkdir()
        self.sandbox = network.Sandbox()
        node.callback(self.sandbox.close)
        self.sandbox.plug(self.node, self.address)
        self.shm = self._volume({"name": "dev-shm", "emptyDir": {}}, node.objects)
        self.volumes = {
            one["name"]: self._volume(one, node.objects) for one in self.spec.get("volumes", [])
        }
        self.sidecars = [Container(self, one) for one in self.spec.get("initContainers", [])]
        assert all(one.spec["restartPolicy"] == "Always" for one in self.sidecars)
        self.containers = [Container(self, one) for one in self.spec["containers"]]
        for container in self.sidecars + self.containers:
            node.callback(
                lambda one=container: print(f"--- {self.address} {one.name}\n{one.log()}")
            )
            node.callback(container.stop, signal.SIGKILL)

    def _volume(self, volume, objects):
        path = self.directory / volume["name"]
        path.mkdir()
        path.chmod(0o777 if "emptyDir" in volume else 0o755)
        if "emptyDir" not in volume:
            secret = volume["secret"]
            for name, data in objects.one("Secret", secret["secretName"])["data"].items():
                (path / name).write_bytes(base64.b64decode(data))
                (path / name).chmod(secret["defaultMode"])
                os.chown(path / name, 0, self.spec.get("securityContext", {}).get("fsGroup", 0))
        return path

    @property
    def engine(self):
        return self.containers[0]

    def start(self):
        for sidecar in self.sidecars:
            sidecar.start()
            until(lambda one=sidecar: one.passes("startupProbe"), f"{sidecar.name} to start")
        for container in self.containers:
            container.start()
        return self

    def passes(self, probe):
        return all(one.passes(probe) for one in self.sidecars + self.containers)

    def ready(self):
        until(lambda: self.passes("readinessProbe"), f"{self.address} to be ready")
        assert self.passes("livenessProbe")
        return self

    def delete(self):
        """Each container's exit status. The order is the kubelet's: every preStop hook starts at
        once, a container's SIGTERM follows its hook, and sidecars' wait for all the others."""
        deadline = time.monotonic() + self.spec["terminationGracePeriodSeconds"]

        def stop(container):
            container.pre_stop()
            return container.stop(timeout=deadline - time.monotonic())

        with ThreadPoolExecutor() as threads:
            hooks = [threads.submit(sidecar.pre_stop) for sidecar in self.sidecars]
            statuses = list(threads.map(stop, self.containers))
            for hook, sidecar in zip(reversed(hooks), reversed(self.sidecars), strict=True):
                hook.result()
                statuses.append(sidecar.stop(timeout=deadline - time.monotonic()))
        return statuses

    def request(self, port, path, body=None):
        return self.node.request(self.address, port, path, body)


class Node(contextlib.ExitStack):
    def __init__(self, directory, objects):
        super().__init__()
        self.directory, self.objects = directory, objects
        self.pods, self._listed = [], []
        self.hosts = directory / "hosts"
        self.hosts.touch()
        self.hosts.chmod(0o644)
        self.sandbox = network.make_node()
        self.callback(self.sandbox.close)

    def add(self, template, *, namespace=NAMESPACE, hostname=None, environment=None, listed=True):
        """A pod with its network, which has not started."""
        pod = Pod(self, template, namespace, environment or {})
        pod.hostname = hostname
        self.pods.append(pod)
        for one in self.pods:
            network.enforce(self.objects.of("NetworkPolicy"), one, self.pods)
        if listed:
            self.set_listed(pod, True)
        return pod

    def set_listed(self, pod, listed):
        """Puts a pod behind its Services, or takes it away."""
        (self._listed.append if listed else self._listed.remove)(pod)
        lines = []
        for service in self.objects.of("Service"):
            name, spec = service["metadata"]["name"], service["spec"]
            pods = [
                one
                for one in self._listed
                if one.namespace == NAMESPACE and spec["selector"].items() <= one.labels.items()
            ]
            if spec.get("clusterIP") != "None":
                pods = pods[-1:]  # No address is translated here.
                for one, port in itertools.product(pods, spec["ports"]):
                    assert one.engine.port(port.get("targetPort", port["port"])) == port["port"]
            for one in pods:
                own = f"{one.hostname}.{name}" if one.spec.get("subdomain") == name else ""
                lines.append(f"{one.address} {name} {own}\n")
        self.hosts.write_text("".join(lines))

    def add_other(self, namespace, labels=None):
        """Someone else's pod, with no container."""
        template = {"metadata": {"labels": labels or {}}, "spec": {"containers": []}}
        return self.add(template, namespace=namespace)

    def start_pair(self):
        pods = [self.add(self.objects.pod(role)) for role in ("prefill", "decode")]
        return [pod.start().ready() for pod in pods]
