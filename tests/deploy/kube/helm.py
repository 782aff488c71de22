"""Renders the chart."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]
CHART = ROOT / "deploy/chart"
EXAMPLES = ROOT / "deploy/examples"
RELEASE, NAMESPACE = "demo", "serving"
OPERATORS = (
    "monitoring.coreos.com/v1/PodMonitor",
    "monitoring.coreos.com/v1/PrometheusRule",
    "cert-manager.io/v1",
)


class Failed(Exception):
    pass


def run(*command, input=None, kubeconfig=os.devnull, cwd=None):
    """The output of a command that knows no cluster but the one given."""
    environment = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
    environment["HOME"] = str(ROOT / "build/deploy-home")
    result = subprocess.run(
        command, input=input, capture_output=True, text=True, env=environment, cwd=cwd
    )
    if result.returncode:
        raise Failed(result.stdout + result.stderr)
    return result.stdout


class Objects(list):
    def of(self, kind):
        return [one for one in self if one["kind"] == kind]

    def one(self, kind, suffix=""):
        (found,) = (one for one in self.of(kind) if one["metadata"]["name"].endswith(suffix))
        return found

    def pod(self, suffix):
        workloads = self.of("Deployment") + self.of("StatefulSet") + self.of("Job")
        (found,) = (one for one in workloads if one["metadata"]["name"].endswith(suffix))
        return found["spec"]["template"]


def value_files(files):
    return [f"--values={EXAMPLES / name}" for name in files]


def render(values=None, *, files=(), chart=CHART, apis=(), release=RELEASE):
    text = run(
        *("helm", "template", release, chart, "--namespace", NAMESPACE),
        *(f"--api-versions={api}" for api in apis),
        *value_files(files),
        "--values=-",
        input=yaml.safe_dump(values or {}),
    )
    return Objects(filter(None, yaml.safe_load_all(text)))


def parent_chart(directory):
    """A copy of the example that has pods of its own, with its dependency in place."""
    shutil.copytree(ROOT / "deploy", directory / "deploy")
    chart = directory / "deploy/examples/own-pods"
    run("helm", "dependency", "update", "--skip-refresh", chart)
    return chart
