"""Helm against a real API server, whose own controllers make the pods."""

import json

import pytest
from kube.control_plane import ControlPlane, Namespace, until

pytestmark = pytest.mark.timeout(300)

CUSTOM_KINDS = {
    "monitoring.coreos.com": ["PodMonitor", "PrometheusRule"],
    "cert-manager.io": ["Certificate", "Issuer"],
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        plane.start()
        yield plane


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture
def operators(plane):
    """The operators' kinds, with schemas that take any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for group, kinds in CUSTOM_KINDS.items():
        for kind in kinds:
            plural = f"{kind.lower()}s"
            plane.create(
                {
                    "apiVersion": "apiextensions.k8s.io/v1",
                    "kind": "CustomResourceDefinition",
                    "metadata": {"name": f"{plural}.{group}"},
                    "spec": {
                        "group": group,
                        "scope": "Namespaced",
                        "names": {"kind": kind, "plural": plural},
                        "versions": [
                            {"name": "v1", "served": True, "storage": True, "schema": schema}
                        ],
                    },
                }
            )
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    yield
    plane.kubectl("delete", "crd", "--all")


def test_the_defaults_are_admitted_and_keep_their_certificate(namespace):
    def certificate():
        (secret,) = (one for one in namespace.list("secrets") if one["type"] == "kubernetes.io/tls")
        return secret["data"]

    namespace.install()
    pods = namespace.pods(2)
    assert {pod["metadata"]["labels"]["kvferry/role"] for pod in pods} == {"prefill", "decode"}
    assert all(pod["spec"]["initContainers"][0]["restartPolicy"] == "Always" for pod in pods)
    first = certificate()

    namespace.install({"agent": {"log": "debug"}})
    namespace.pods(4)
    assert certificate() == first
    namespace.helm("rollback", "demo")
    assert certificate() == first
    namespace.install({"tls": {"serverName": "another.name"}})
    assert certificate()["tls.crt"] != first["tls.crt"]

    namespace.helm("uninstall", "demo")
    assert not namespace.list("deployments,services,secrets,configmaps,networkpolicies")


def test_a_pod_below_the_restricted_level_is_not_admitted(namespace):
    namespace.install({"decode": {"securityContext": {"allowPrivilegeEscalation": True}}})
    until(lambda: "violates PodSecurity" in json.dumps(namespace.list("replicasets")), "a refusal")
    (pod,) = namespace.pods(1)
    assert pod["metadata"]["labels"]["kvferry/role"] == "prefill"


def test_vllm_is_admitted_in_both_modes_and_can_change_its_gpus(namespace):
    values = {"rdma": {"resource": "rdma/hca"}, "agent": {"transports": ["rdma", "grpc"]}}
    namespace.install(values, files=["vllm.yaml", "vllm-tp.yaml"])
    namespace.pods(3)

    def gpus_claimed():
        requests = [one["spec"]["devices"]["requests"] for one in namespace.list("resourceclaims")]
        return sorted(request["exactly"]["count"] for (request,) in requests)

    values["mode"] = "sidecar"
    namespace.install(values, files=["vllm.yaml", "vllm-tp.yaml"])
    until(lambda: gpus_claimed() == [2, 4], "the claims")
    namespace.install(values, files=["vllm.yaml"])
    until(lambda: gpus_claimed().count(1) == 2, "the new claims")


def test_a_parent_charts_pods_are_admitted(namespace, own_pods):
    namespace.install(chart=own_pods)
    assert [pod["spec"]["initContainers"][0]["name"] for pod in namespace.pods(2)] == [
        "kvferry"
    ] * 2


def test_the_benchmark_succeeds_with_its_measuring_pod_and_runs_again(namespace):
    values = {
        "bench": {"enabled": True},
        "prefill": {"enabled": False},
        "decode": {"enabled": False},
    }
    namespace.install(values)
    listener, measurer = sorted(namespace.pods(2), key=lambda pod: pod["spec"]["hostname"])
    name = "{hostname}.{subdomain}".format(**listener["spec"])
    assert f"host={name}\n" in measurer["spec"]["containers"][0]["command"][2]
    succeeded = json.dumps({"status": {"phase": "Succeeded"}})
    namespace.kubectl(
        "patch", "pod", measurer["metadata"]["name"], "--subresource=status", "-p", succeeded
    )
    namespace.kubectl("wait", "--for=condition=Complete", "--timeout=90s", "job", "--all")

    values["bench"]["args"] = ["latency"]
    namespace.install(values)
    (job,) = namespace.list("jobs")
    assert job["spec"]["template"]["spec"]["containers"][0]["args"] == ["latency"]


def test_operators_kinds_are_used_where_they_exist(namespace, operators):
    namespace.install({"tls": {"source": "cert-manager"}})
    made = [
        one["kind"] for one in namespace.list("podmonitors,prometheusrules,certificates,issuers")
    ]
    assert made == ["PodMonitor", "PrometheusRule", *["Certificate"] * 2, *["Issuer"] * 2]
    selector = namespace.list("podmonitors")[0]["spec"]["selector"]["matchLabels"]
    for pod in namespace.pods(2):
        assert selector.items() <= pod["metadata"]["labels"].items()
        assert "prometheus.io/scrape" not in pod["metadata"].get("annotations", {})
