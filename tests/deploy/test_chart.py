"""What the chart renders, and what it refuses."""

import base64
import re
import shutil

import pytest
import yaml
from kube.helm import CHART, OPERATORS, ROOT, Failed, render, run, value_files


def variables(container):
    return {one["name"]: one.get("value") for one in container["env"]}


@pytest.mark.parametrize(
    "files", [[], ["vllm.yaml"], ["vllm.yaml", "vllm-tp.yaml", "llm-d.yaml"], ["sglang.yaml"]]
)
def test_lint_passes(files):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, *value_files(files))


def test_the_default_image_is_this_version():
    version = re.search(r"project\(kvferry VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert render().pod("prefill")["spec"]["initContainers"][0]["image"] == f"kvferry:{version}"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("{prefil: {}}", "prefil"),
        ("{decode: {gpu: {cuont: 1}}}", "cuont"),
        ("{mode: side-car}", "embedded"),
        ("{agent: {transports: [udp]}}", "transports"),
        ("{rdma: {resource: rdma/hca}}", "if you trust the fabric"),
        ("{ports: {http: 80}}", "1.?024"),
        ("{ports: {http: 7600}}", r"ports.data \(7500-7999\) overlaps ports.http"),
        ("{ports: {data: {first: 9000}}}", "first is above"),
        ("{decode: {port: 7400}}", "ports.control .* overlaps decode.port"),
        ("{mode: embedded, decode: {agents: 8}, ports: {http: 7407}}", r"\(7400-7407\) overlaps"),
        ("{tls: {source: secret}}", "needs tls.secretName"),
        ("{tls: {secretName: mine}}", "only with tls.source=secret"),
        ("{tls: {source: cert-manager}}", "needs cert-manager in the cluster"),
        ("{tls: {serverName: 'a; b'}}", "serverName"),
        ("{engine: {gpu: {count: 1, allocator: device-plugin}}}", "DRA claim, or mode=embedded"),
        ("{engine: {resources: {limits: {nvidia.com/gpu: 1}}}}", "DRA claim, or mode=embedded"),
        ("{model: mine}", "say ..MODEL"),
        ("{monitoring: {engines: true}}", "needs a PodMonitor"),
        ("{monitoring: {engines: true, podMonitor: true}}", "needs networkPolicy.engineScrapers"),
        ("{engine: {disruptionBudget: {maxUnavailible: 1}}}", "maxUnavailible"),
        ("{proxy: {enabled: true}, decode: {enabled: false}}", "needs both"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, words):
    with pytest.raises(Failed, match=words):
        render(yaml.safe_load(values))


def test_off_needs_no_quotes():
    pod = render(yaml.safe_load("agent: {log: off}")).pod("decode")["spec"]
    assert variables(pod["initContainers"][0])["KVFERRY_LOG"] == "off"


def test_the_generated_certificate_suits_both_ends(tmp_path):
    for name, data in render({"tls": {"serverName": "kv.test"}}).one("Secret")["data"].items():
        (tmp_path / name).write_bytes(base64.b64decode(data))
    verify = "openssl", "verify", "-CAfile", "ca.crt"
    for purpose in "sslserver", "sslclient":
        run(*verify, "-purpose", purpose, "-verify_hostname", "kv.test", "tls.crt", cwd=tmp_path)
    with pytest.raises(Failed, match="hostname mismatch"):
        run(*verify, "-verify_hostname", "kvferry.internal", "tls.crt", cwd=tmp_path)


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "company"}])
def test_cert_manager_has_a_chain_from_an_issuer_to_the_mounted_secret(issuer):
    tls = {"source": "cert-manager", "certManager": {"issuerRef": issuer}}
    objects = render({"tls": tls}, apis=OPERATORS)
    by_secret = {one["spec"]["secretName"]: one["spec"] for one in objects.of("Certificate")}
    pod = objects.pod("decode")["spec"]
    (leaf,) = (by_secret[one["secret"]["secretName"]] for one in pod["volumes"] if "secret" in one)
    assert leaf["dnsNames"] == [variables(pod["initContainers"][0])["KVFERRY_TLS_SERVER_NAME"]]
    assert {"server auth", "client auth"} <= set(leaf["usages"])
    assert not objects.of("Secret")
    if issuer:
        assert (leaf["issuerRef"], len(by_secret), objects.of("Issuer")) == (issuer, 1, [])
    else:
        signer = objects.one("Issuer", leaf["issuerRef"]["name"])["spec"]
        authority = by_secret[signer["ca"]["secretName"]]
        assert authority["isCA"]
        assert objects.one("Issuer", authority["issuerRef"]["name"])["spec"] == {"selfSigned": {}}


def test_a_sidecar_shares_the_engines_gpus_and_alone_has_the_nic_and_the_key():
    values = {"mode": "sidecar"}
    objects = render(values, files=["vllm.yaml", "vllm-tp.yaml", "rdma.yaml"])
    pod = objects.pod("prefill")["spec"]
    (sidecar,), (engine,), (claim,) = (
        pod["initContainers"],
        pod["containers"],
        pod["resourceClaims"],
    )
    template = objects.one("ResourceClaimTemplate", claim["resourceClaimTemplateName"])
    assert template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["count"] == 4
    assert sidecar["resources"]["claims"] == engine["resources"]["claims"] == [{"name": "gpus"}]
    assert sidecar["image"].endswith("-cuda")
    assert pod["shareProcessNamespace"]
    assert {"name": "shm", "mountPath": "/dev/shm"} in sidecar["volumeMounts"]
    assert sidecar["resources"]["limits"]["rdma/hca"] == 1
    assert list(engine["resources"]["limits"]) == ["memory"]
    assert "kvferry-tls" not in [mount["name"] for mount in engine["volumeMounts"]]


def test_embedded_agents_each_get_ports_that_are_open_and_scraped():
    files = ["vllm.yaml", "vllm-tp.yaml", "rdma.yaml"]
    objects = render({"agent": {"transports": ["rdma", "tcp"]}}, files=files, apis=OPERATORS)
    pod = objects.pod("prefill")["spec"]
    (engine,) = pod["containers"]
    assert not {"initContainers", "resourceClaims", "shareProcessNamespace"} & set(pod)
    assert engine["resources"]["limits"] == {"memory": "48Gi", "nvidia.com/gpu": 4, "rdma/hca": 1}
    assert variables(engine)["KVFERRY_LISTEN"] == "0.0.0.0:7400-7403"
    assert variables(engine)["KVFERRY_HTTP"] == "0.0.0.0:9400-9403"
    ports = {port["name"]: port["containerPort"] for port in engine["ports"]}
    endpoints = objects.one("PodMonitor")["spec"]["podMetricsEndpoints"]
    assert [ports[endpoint["port"]] for endpoint in endpoints] == [9400, 9401, 9402, 9403]
    rules = objects.one("NetworkPolicy", "agents")["spec"]["ingress"]
    opened = [(port["port"], port["endPort"]) for rule in rules for port in rule["ports"]]
    assert opened == [(7400, 7403), (7500, 7999), (9400, 9403), (7400, 7403)]


def test_a_role_overrides_the_engine_even_with_false_zero_or_nothing():
    engine = {"gpu": {"count": 1}, "tolerations": [{"operator": "Exists"}]}
    decode = {
        "replicas": 0,
        "gpu": {"count": 0},
        "tolerations": [],
        "securityContext": {"readOnlyRootFilesystem": False},
    }
    objects = render({"engine": engine, "decode": decode})
    assert {"resourceClaims", "tolerations"} <= set(objects.pod("prefill")["spec"])
    pod = objects.pod("decode")["spec"]
    assert not {"resourceClaims", "tolerations"} & set(pod)
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is False
    assert objects.one("Deployment", "decode")["spec"]["replicas"] == 0


def test_no_list_of_peers_opens_a_port_to_everyone():
    values = {"networkPolicy": {"scrapers": [], "clients": []}, "proxy": {"enabled": True}}
    policies = [one["spec"] for one in render(values).of("NetworkPolicy")]
    rules = [rule for policy in policies for rule in policy.get("ingress", [])]
    assert len(rules) == 4
    assert all(peer["podSelector"]["matchLabels"] for rule in rules for peer in rule["from"])
    assert all(rule["from"] for rule in rules)


def test_long_releases_get_names_that_fit_and_differ():
    names = set()
    for last in "ab":
        objects = render({"bench": {"enabled": True}}, release="x" * 52 + last)
        names |= {one["metadata"]["name"] for one in objects.of("Service") + objects.of("Job")}
    assert len(names) == 8
    assert max(map(len, names)) <= 63 - len("9999-0")


def test_the_named_template_keeps_what_a_pod_already_has(own_pods, tmp_path):
    chart = shutil.copytree(own_pods, tmp_path / "chart")
    (chart / "templates/workers.yaml").write_text(
        "kind: Pod\napiVersion: v1\n"
        '{{ include "kvferry.pod" (dict "chart" .Subcharts.kvferry "container" "engine"'
        ' "hostPools" true "template" (toYaml .Values.pod)) }}'
    )
    hook = {"preStop": {"exec": {"command": ["mine"]}}}
    other = {"name": "other", "image": "other"}
    engine = {"name": "engine", "lifecycle": hook, "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {
        "initContainers": [{"name": "fetch"}],
        "containers": [other, engine],
        "volumes": [{"name": "weights"}],
        "terminationGracePeriodSeconds": 600,
    }
    values = {"pod": {"metadata": {"name": "mine", "labels": {"app": "mine"}}, "spec": spec}}
    pod = render(values, chart=chart).one("Pod")
    assert pod["metadata"]["labels"] == {"app": "mine", "kvferry/group": "demo-kvferry"}
    got = pod["spec"]
    assert [one["name"] for one in got["initContainers"]] == ["fetch", "kvferry"]
    assert [one["name"] for one in got["volumes"]] == ["weights", "kvferry-tls", "kvferry-socket"]
    assert got["terminationGracePeriodSeconds"] == 600
    assert got["containers"][0] == other
    assert got["containers"][1].items() >= engine.items()
    assert "KVFERRY_SIDECAR" in variables(got["containers"][1])

    engine["name"] = "motor"
    with pytest.raises(Failed, match='no container named "engine"'):
        render(values, chart=chart)


def test_a_role_adds_to_the_engines_lists():
    engine = {"args": ["--max-model-len=8192"]}
    decode = {"env": [{"name": "HOME", "value": "/other"}, {"name": "MORE", "value": "1"}]}
    objects = render({"engine": engine, "decode": decode}, files=["vllm.yaml", "vllm-tp.yaml"])
    (container,) = objects.pod("decode")["spec"]["containers"]
    assert container["args"] == ["--max-model-len=8192", "--tensor-parallel-size=2"]
    assert [one["name"] for one in container["env"]][:3] == ["HF_TOKEN", "HOME", "MORE"]
    assert variables(container).items() >= {"HOME": "/other", "MODEL": "Qwen/Qwen3-8B"}.items()


def test_your_engine_gets_nothing_of_the_samples():
    pod = render({"engine": {"image": "mine", "command": ["serve"]}}).pod("decode")["spec"]
    (container,) = pod["containers"]
    assert container["command"] == ["serve"]
    assert not {"args", "resources"} & set(container)
    assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_engines_are_scraped_only_by_those_named():
    prometheus = {"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}
    values = {"monitoring": {"engines": True}, "networkPolicy": {"engineScrapers": [prometheus]}}
    objects = render(values, files=["vllm.yaml"], apis=OPERATORS)
    assert objects.one("PodMonitor")["spec"]["podMetricsEndpoints"][-1]["port"] == "http"
    (rule,) = objects.one("NetworkPolicy", "decode")["spec"]["ingress"]
    assert (rule["from"][1:], rule["ports"]) == ([prometheus], [{"port": 8000}])


def test_budgets_digests_and_the_proxys_own_settings():
    digest = "sha256:" + "a" * 64
    proxy = {"enabled": True, "serviceType": "LoadBalancer", "securityContext": {"runAsUser": 7}}
    budget = {"disruptionBudget": {"maxUnavailable": 1}}
    objects = render({"image": {"digest": digest}, "proxy": proxy | budget, "decode": budget})
    (container,) = objects.pod("proxy")["spec"]["containers"]
    assert container["image"].endswith(f"@{digest}")
    assert container["securityContext"].items() >= {"runAsUser": 7, "runAsNonRoot": True}.items()
    assert objects.one("Service", "proxy")["spec"]["type"] == "LoadBalancer"
    selectors = [one["spec"]["selector"] for one in objects.of("PodDisruptionBudget")]
    deployments = [objects.one("Deployment", name) for name in ("proxy", "decode")]
    assert selectors == [one["spec"]["selector"] for one in deployments]


def test_a_sidecar_can_have_ipc_lock():
    pod = render(files=["rdma.yaml", "rdma-ipc-lock.yaml"]).pod("decode")["spec"]
    security = pod["initContainers"][0]["securityContext"]
    assert (security["runAsUser"], security["runAsNonRoot"]) == (0, False)
    assert security["capabilities"] == {"add": ["IPC_LOCK"], "drop": ["ALL"]}
    assert variables(pod["containers"][0])["KVFERRY_SIDECAR_USER"] == "0"


def test_sglangs_decode_reaches_the_bootstrap_port_that_the_router_is_told():
    objects = render({"engine": {"gpu": {"count": 2}}}, files=["sglang.yaml"])
    prefill = objects.pod("prefill")
    (engine,) = prefill["spec"]["containers"]
    port = prefill["metadata"]["annotations"]["sglang.ai/bootstrap-port"]
    assert f"--disaggregation-bootstrap-port={port}" in engine["args"]
    assert "--disaggregation-transfer-backend=kvferry" in engine["args"]
    assert variables(engine)["KVFERRY_LISTEN"] == "0.0.0.0:7400-7401"
    rule = objects.one("NetworkPolicy", "agents")["spec"]["ingress"][-1]
    assert rule["ports"] == [{"port": int(port)}]
    labels = rule["from"][0]["podSelector"]["matchLabels"]
    assert labels.items() <= objects.pod("decode")["metadata"]["labels"].items()
