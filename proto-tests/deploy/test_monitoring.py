"""The alerts and the dashboard, against promtool and the series of a real broker."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from api.forwarding import Connected

from .shipped import DEPLOY, load

RULES = [rule for group in load("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
STORIES = load("prometheus/alerts.test.yml")["tests"]
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
SELECTOR = re.compile(r"\b(?:belfry|process)_\w+(?:\{.*?\})?")


def promtool(*arguments):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    program = shutil.which("promtool") or cache / "belfry/bin/promtool"
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.fixture
def scraped(start_broker, tmp_path):
    """From a broker that has a series of every kind."""
    broker = Connected(start_broker, tmp_path).broker
    broker.stomp().send("/queue/work")
    return samples(broker.http("/metrics")[1])


def assert_each_finds_series(queries, scraped, folder):
    def series(sample):
        labels = {**sample.labels, "job": "belfry", "instance": "belfry:8161"}
        return sample.name + "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"

    story = {
        "interval": "1m",
        "input_series": [{"series": series(sample), "values": "1+1x5"} for sample in scraped],
        "promql_expr_test": [
            {"expr": f"group({query})", "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": 1}]}
            for query in queries
        ],
    }
    assert story["promql_expr_test"]
    (folder / "test.yml").write_text(json.dumps({"tests": [story]}))
    promtool("test", "rules", folder / "test.yml")


def test_promtool_accepts_the_configuration_and_its_rules():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_every_alert_fires_when_it_should_and_not_before():
    promtool("test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    seen = {(check["alertname"], "exp_alerts" in check) for story in STORIES for check in story["alert_rule_test"]}
    assert seen == {(rule["alert"], fires) for rule in RULES for fires in (False, True)}


def test_the_alerts_select_series_that_exist(scraped, tmp_path):
    assert_each_finds_series([found for rule in RULES for found in SELECTOR.findall(rule["expr"])], scraped, tmp_path)


def test_the_alerts_were_tested_on_series_with_the_real_labels(scraped):
    given = [item["series"] for story in STORIES for item in story["input_series"]]
    imagined = samples("".join(f"{series} 0\n" for series in given if series.startswith("belfry_")))
    shapes = [{(sample.name, *sorted(sample.labels)) for sample in source} for source in (imagined, scraped)]
    assert shapes[0] and shapes[0] - shapes[1] == set()


def test_every_query_of_the_dashboard_finds_series(scraped, tmp_path):
    variables = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    # A series counts only if it has the label that the legend or the variable shows.
    shown = [re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups() for variable in variables]
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])):
        shown.append((target["expr"], *re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))))

    queries = []
    for query, *labels in shown:
        for variable in variables:
            query = query.replace(f"${variable['name']}", variable["allValue"])
        query = query.replace("$__rate_interval", "5m")
        queries.append(query + "".join(f" unless on ({label}) vector(1)" for label in labels))
    assert_each_finds_series(queries, scraped, tmp_path)
