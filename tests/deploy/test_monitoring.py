"""A real Prometheus, in another namespace, scrapes a running pair."""

import json
import re
import subprocess
import urllib.parse

import pytest
import yaml
from kube.control_plane import until
from kube.helm import NAMESPACE, OPERATORS, render, run

pytestmark = pytest.mark.timeout(300)


def selectors(expression):
    """Each metric with its matchers, once for each alternative of a list."""
    found = re.findall(r"(\w+)\{([^}]*)\}", expression)
    assert len(found) >= expression.count("kvferry_"), "a metric has no matchers"
    for name, matchers in found:
        listed = re.search(r'=~"((?:\w+\|)+\w+)"', matchers)
        for one in listed[1].split("|") if listed else [None]:
            yield f"{name}{{{matchers.replace(listed[1], one) if one else matchers}}}"


class Prometheus:
    """With the targets that the Operator would make of the PodMonitor."""

    def __init__(self, node, pods):
        monitor = node.objects.one("PodMonitor")
        (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
        targets = [
            {
                "targets": [f"{pod.address}:{pod.sidecars[0].port(endpoint['port'])}"],
                "labels": {"namespace": NAMESPACE, "pod": pod.labels["kvferry/role"]},
            }
            for pod in pods
        ]
        job = {
            "job_name": "{namespace}/{name}".format(**monitor["metadata"]),
            "metrics_path": endpoint["path"],
            "scrape_interval": "2s",
            "static_configs": targets,
        }
        self._sandbox = node.add_other("monitoring").sandbox
        config = node.directory / "prometheus.yaml"
        config.write_text(yaml.safe_dump({"scrape_configs": [job]}))
        process = subprocess.Popen(
            [
                *(
                    *self._sandbox.enter,
                    "prometheus",
                    f"--config.file={config}",
                    "--log.level=warn",
                ),
                f"--storage.tsdb.path={node.directory}/samples",
                "--web.listen-address=127.0.0.1:9090",
            ]
        )
        node.callback(process.wait)
        node.callback(process.kill)

    def numbers(self, expression):
        """The samples that are not NaN, and None while it starts."""
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        try:
            status, text = self._sandbox.request("127.0.0.1", 9090, path)
        except ConnectionError:
            return None
        if status == 503:
            return None
        assert status == 200, text
        return [one for one in json.loads(text)["data"]["result"] if one["value"][1] != "NaN"]


def test_every_panel_has_data_and_every_rule_has_its_series(node_for):
    objects = render(apis=OPERATORS)
    node = node_for(objects)
    pods = node.start_pair()
    for pod in pods:
        status, text = pod.request(9400, "/metrics")
        assert status == 200
        run("promtool", "check", "metrics", input=text)

    prometheus = Prometheus(node, pods)
    for role, metric in ("prefill", "served"), ("decode", "pulled"):
        moving = f'rate(kvferry_{metric}_bytes_total{{pod="{role}"}}[1m]) > 0'
        until(lambda moving=moving: prometheus.numbers(moving), moving)
    assert prometheus.numbers('kvferry_pulls_total{outcome="suceeded"}') == []

    (text,) = objects.one("ConfigMap")["data"].values()
    for variable, value in {"__rate_interval": "1m", "namespace": NAMESPACE, "pod": ".*"}.items():
        text = text.replace(f"${variable}", value)
    dashboard = json.loads(text)
    assert len(dashboard["panels"]) > 10
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query = target["expr"]
            assert all(map(prometheus.numbers, selectors(query))), query
            samples = until(lambda query=query: prometheus.numbers(query), query, within=20)
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= set(
                samples[0]["metric"]
            )
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in prometheus.numbers(metric)[0]["metric"]

    for rule in objects.one("PrometheusRule")["spec"]["groups"][0]["rules"]:
        labels = set()
        for selector in selectors(rule["expr"]):
            samples = prometheus.numbers(selector)
            if selector.startswith("ALERTS"):  # These exist only while an alert does.
                continue
            assert samples, selector
            labels |= set(samples[0]["metric"])
        assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["description"])) <= labels
