"""Pods' networks: namespaces on one bridge, joined to nothing else, under NetworkPolicies."""

import ctypes
import errno
import http.client
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

NODE = "10.214.0.1"
CLONE_NEWNET = 0x40000000
# A policy drops packets silently. Those with this TTL get an answer, so that a test need not wait.
PROBE_TTL = 7


class Sandbox:
    """Network, IPC and mount namespaces, which last until it is closed."""

    def __init__(self):
        # UCX finds devices in /sys, which shows the network of whoever mounted it.
        script = "mount -t sysfs sysfs /sys; ip link set lo up; echo; read _"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--ipc", "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "these tests need root, to make namespaces"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--ipc"]

    def close(self):
        self._holder.communicate()

    def shell(self, script):
        command = [*self.enter, "sh", "-ec", script]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def plug(self, node, address):
        self.address = address
        link = f"pod{address.rpartition('.')[2]}"
        node.shell(
            f"ip link add {link} type veth peer name eth0 netns {self.pid};"
            f" ip link set {link} master pods up"
        )
        self.shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up")

    def _socket(self):
        def make():  # In a thread of its own, which alone changes its namespace.
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise RuntimeError(os.strerror(ctypes.get_errno()))
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            made = thread.submit(make).result()
        made.settimeout(30)
        return made

    def admitted(self, address, port):
        """Whether a policy lets a connection through, to a port that may have no listener."""
        with self._socket() as probe:
            probe.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, PROBE_TTL)
            result = probe.connect_ex((address, port))
        return {0: True, errno.ECONNREFUSED: True, errno.EHOSTUNREACH: False}[result]

    def request(self, address, port, path, body=None):
        """The status and the text. With a body, it posts JSON."""
        connection = http.client.HTTPConnection(address, port)
        connection.sock = self._socket()
        try:
            connection.sock.connect((address, port))
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()


def make_node():
    node = Sandbox()
    node.shell(
        f"ip link add pods type bridge; ip address add {NODE}/24 dev pods; ip link set pods up"
    )
    return node


def selects(selector, labels):
    assert set(selector) <= {"matchLabels"}, selector
    return selector.get("matchLabels", {}).items() <= labels.items()


def _is_peer(peer, pod, namespace):
    assert set(peer) <= {"podSelector", "namespaceSelector"}, peer
    if "namespaceSelector" in peer:
        there = selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": pod.namespace})
    else:
        there = pod.namespace == namespace
    return there and selects(peer.get("podSelector", {}), pod.labels)


def enforce(policies, pod, pods):
    """Filters what reaches a pod, as a network plugin would. The node itself always may."""
    rules, isolated = [], False
    for policy in policies:
        spec = policy["spec"]
        assert spec["policyTypes"] == ["Ingress"]
        namespace = policy["metadata"]["namespace"]
        if namespace != pod.namespace or not selects(spec["podSelector"], pod.labels):
            continue
        isolated = True
        for rule in spec.get("ingress") or []:
            peers = rule.get("from") or [{"namespaceSelector": {}}]
            sources = [one for one in pods if any(_is_peer(p, one, namespace) for p in peers)]
            ports = [
                f"tcp dport >= {port['port']} tcp dport <= {port.get('endPort', port['port'])}"
                for port in rule.get("ports", [])
            ]
            rules += [
                f"ip saddr {source.address} {port} accept"
                for source in sources
                for port in ports or [""]
            ]
    if isolated:
        rules += [f"ip ttl {PROBE_TTL} reject with icmp type admin-prohibited", "drop"]
    rules = [
        "iifname lo accept",
        f"ip saddr {NODE} accept",
        "ct state established,related accept",
        *rules,
    ]
    chain = "\n".join(["type filter hook input priority 0", *rules])
    pod.sandbox.shell(
        "echo 0 >/proc/sys/net/ipv4/icmp_ratemask\n"
        f"nft -f - <<EOF\nflush ruleset\ntable ip pod {{\nchain input {{\n{chain}\n}}\n}}\nEOF"
    )
