"""Checks of queries and alert rules, with promtool."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from .shipped import DEPLOY, load

SELECTOR = re.compile(r"\b(?:belfry|process)_\w+(?:\{.*?\})?")


def promtool(*arguments):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    program = shutil.which("promtool") or cache / "belfry/bin/promtool"
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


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


class Alerts:
    """The rules in one folder of deploy/, and their tests."""

    def __init__(self, folder):
        self._folder = DEPLOY / folder
        self._rules = [rule for group in load(f"{folder}/alerts.yml")["groups"] for rule in group["rules"]]
        self._stories = load(f"{folder}/alerts.test.yml")["tests"]

    def assert_each_is_quiet_and_then_fires(self):
        promtool("check", "config", self._folder / "prometheus.yml")
        promtool("test", "rules", self._folder / "alerts.test.yml")
        checks = [check for story in self._stories for check in story["alert_rule_test"]]
        seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
        assert seen == {(rule["alert"], fires) for rule in self._rules for fires in (False, True)}

    def assert_series_are_real(self, scraped, folder):
        """The rules select series that exist, and were tested on series with the real labels."""
        selectors = [found for rule in self._rules for found in SELECTOR.findall(rule["expr"])]
        assert_each_finds_series(selectors, scraped, folder)
        given = [item["series"] for story in self._stories for item in story["input_series"]]
        imagined = samples("".join(f"{series} 0\n" for series in given if series.startswith("belfry_")))
        assert imagined and shapes(imagined) - shapes(scraped) == set()


def shapes(series):
    """Prometheus itself adds the label `instance`."""
    return {(sample.name, *sorted(sample.labels.keys() - {"instance"})) for sample in series}
