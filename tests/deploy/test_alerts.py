"""promtool's unit tests of the rules: each fires on its fault, and on nothing short of it."""

import pytest
import yaml
from kube.helm import CHART, OPERATORS, render, run

RULES = CHART / "files/alerts.yaml"
ALERTS = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]


def counter(per_minute):
    return f"0+{per_minute}x60"


def gauge(value):
    return f"{value}+0x60"


def pulls(outcome):
    return f'kvferry_pulls_total outcome="{outcome}"'


def bucket(seconds):
    return f'kvferry_pull_seconds_bucket transport="tcp", le="{seconds}"'


EXPIRY = "kvferry_certificate_expiry_timestamp_seconds"
# An hour that comes near each limit. A metric's name is followed by its own labels.
HEALTHY = {
    "up": gauge(1),
    "kvferry_ready": gauge(1),
    pulls("succeeded"): counter(100),
    pulls("timeout"): counter(4),
    pulls("cancelled"): counter(0),
    pulls("damaged"): counter(0),
    'kvferry_refusals_total reason="model"': counter(0),
    'kvferry_fallback_sessions transport="tcp"': "1 1 0+0x58",
    EXPIRY: gauge(8 * 86400),
    'kvferry_offers_total outcome="released"': counter(100),
    'kvferry_offers_total outcome="expired"': counter(4),
    "kvferry_pages_held": gauge(79),
    "kvferry_pool_pages": gauge(100),
    bucket(1): counter(500),
    bucket(2.5): counter(995),
    bucket(5): counter(1000),
    bucket("+Inf"): counter(1000),
}
GONE = "1+0x20 stale"

# What differs from that hour, and the alert that fires at its end.
CASES = {
    "healthy": ({}, None),
    "idle": (
        {name: counter(0) for name in HEALTHY if name not in ("up", "kvferry_ready", EXPIRY)},
        None,
    ),
    "cancels": ({pulls("cancelled"): counter(100)}, None),
    "a drain": ({"kvferry_ready": "1+0x57 0 0 0"}, None),
    "a rollout": ({'kvferry_refusals_total reason="model"': "0+0x54 1+9x5"}, None),
    "a model that loads": ({'up instance="new"': gauge(0)}, None),
    "down": ({"up": "1+0x45 0+0x14", "kvferry_ready": "1+0x45 stale"}, "KvferryAgentDown"),
    "unscraped": ({"up": GONE, "kvferry_ready": GONE}, "KvferryNoAgents"),
    "stuck": ({"kvferry_ready": gauge(0)}, "KvferryAgentNotReady"),
    "timeouts": ({pulls("timeout"): counter(6)}, "KvferryPullsFailing"),
    "refusals": ({'kvferry_refusals_total reason="model"': counter(1)}, "KvferryPullsRefused"),
    "damage": ({pulls("damaged"): "0+0x50 1+0x9"}, "KvferryDamagedData"),
    "leases": ({'kvferry_offers_total outcome="expired"': counter(6)}, "KvferryLeasesExpiring"),
    "full": ({"kvferry_pages_held": gauge(81)}, "KvferryPagesHeld"),
    "fallback": ({'kvferry_fallback_sessions transport="tcp"': gauge(1)}, "KvferryFellBack"),
    "expiry": ({EXPIRY: gauge(7 * 86400)}, "KvferryCertificateExpiring"),
    "a new pod at an old address": (
        {
            "up": GONE,
            "kvferry_ready": GONE,
            'up pod="b"': "_x25 0+0x35",
            'kvferry_ready pod="c"': gauge(1),
        },
        None,
    ),
    "slow": ({bucket(2.5): counter(985)}, "KvferrySlowPulls"),
}


def unit_test(directory, rules, job, changes, alert, when="60m"):
    series = []
    for key, values in (HEALTHY | changes).items():
        name, _, own = key.partition(" ")
        labels = f'job="{job}", namespace="serving"'
        labels += "" if "pod=" in own else ', pod="a"'
        labels += "" if "instance" in own else ', instance="a"'
        series.append({"series": f"{name}{{{labels}, {own}}}", "values": values})
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": when,
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    path = directory / "test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", path)


def test_the_rules_are_valid_and_each_has_a_case_and_a_line_in_the_manual():
    assert f"{len(ALERTS)} rules found" in run("promtool", "check", "rules", RULES)
    assert {alert for _, alert in CASES.values()} == {None, *ALERTS}
    manual = (CHART / "../../docs/operating.md").read_text()
    assert [alert for alert in ALERTS if alert not in manual] == []


@pytest.mark.parametrize("case", CASES)
def test_only_the_right_alert_fires(tmp_path, case):
    unit_test(tmp_path, RULES, "kvferry", *CASES[case])


def test_an_agent_that_stays_down_keeps_its_alert(tmp_path):
    down = {"up": "1 0+0x480", "kvferry_ready": "1 stale", 'kvferry_ready pod="b"': "1+0x480"}
    unit_test(tmp_path, RULES, "kvferry", down, "KvferryAgentDown", when="8h")


def test_a_releases_rules_watch_its_own_job(tmp_path):
    objects = render(apis=OPERATORS)
    rules = tmp_path / "rules.yaml"
    rules.write_text(yaml.safe_dump(objects.one("PrometheusRule")["spec"]))
    job = "{namespace}/{name}".format(**objects.one("PodMonitor")["metadata"])
    unit_test(tmp_path, rules, job, *CASES["timeouts"])
    unit_test(tmp_path, rules, "serving/another", CASES["timeouts"][0], "KvferryNoAgents")
