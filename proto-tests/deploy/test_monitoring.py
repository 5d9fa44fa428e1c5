"""The alerts and the dashboard, against promtool and the series of a real broker."""

import json
import re

import pytest

from api.forwarding import Connected

from .monitoring import Alerts, assert_each_finds_series, samples
from .shipped import DEPLOY

DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())


@pytest.fixture
def scraped(start_broker, tmp_path):
    """From a broker that has a series of every kind."""
    broker = Connected(start_broker, tmp_path).broker
    broker.stomp().send("/queue/work")
    return samples(broker.http("/metrics")[1])


@pytest.mark.parametrize("folder", ["prometheus", "two-nodes"])
def test_every_alert_fires_when_it_should_and_not_before(folder):
    Alerts(folder).assert_each_is_quiet_and_then_fires()


@pytest.mark.rocksdb("some of the series are of the data folder's disk")
def test_the_alerts_are_about_series_that_exist(scraped, tmp_path):
    Alerts("prometheus").assert_series_are_real(scraped, tmp_path)


@pytest.mark.rocksdb("some of the series are of the data folder's disk")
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
