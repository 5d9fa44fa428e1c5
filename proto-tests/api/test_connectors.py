"""What operators see of connectors, and do to them."""

import re

import pytest

from harness import wait_until

from .forwarding import Connected


@pytest.fixture
def site(start_broker, tmp_path):
    return Connected(start_broker, tmp_path)


def names(api, path, **query):
    return [connector["name"] for connector in api.items(path, **query)]


def test_each_kind_is_listed_in_its_own_virtual_host(site):
    api = site.api
    listed = {one["name"]: (one["kind"], one["queue"], one["active"]) for one in api.items("/connectors", limit=1)}
    assert listed == {
        "erp": ("forwarder", "orders", True),
        "drop": ("file_source", "rows", True),
        "pager": ("alert", None, False),
    }
    assert names(api, "/connectors", search="INBOX") == ["drop"]
    assert names(api, "/connectors", vhost="staging") == ["trial"]
    assert "virtual host 'staging'" in api.error(404, "POST", "/connectors/trial/deactivate")
    assert api.get("/connectors/trial", vhost="staging")["active"]
    assert "no connector 'none'" in api.error(404, "GET", "/connectors/none")


def test_the_routes_of_forwarders_reach_no_other_kind(site):
    api = site.api
    assert names(api, "/forwarders") == ["erp"]
    assert "another kind" in api.error(404, "POST", "/forwarders/drop/deactivate")
    assert api.expect(200, "POST", "/forwarders/erp/deactivate").json == api.get("/forwarders/erp")
    assert (api.get("/connectors/erp")["active"], api.get("/connectors/drop")["active"]) == (False, True)


def test_a_stopped_forwarder_says_why_and_goes_on_once_activated(site):
    api, before = site.api, site.api.get("/overview")
    stopped = site.fail()
    assert "404" in stopped["reason"] and "404" in stopped["last_error"]
    assert before["now"] <= stopped["last_error_at"] <= api.get("/overview")["now"]
    assert stopped["counters"] == {"messages": 0, "failures": 4, "given_up": 0, "files": 0}
    assert (before["stopped_connectors"], api.get("/overview")["stopped_connectors"]) == (0, 1)
    assert api.get("/overview", vhost="staging")["stopped_connectors"] == 0
    queue = api.get("/queues/orders")
    assert queue["why_stalled"] == f"forwarder erp is stopped: {stopped['reason']}"
    assert queue["waits_for_forwarder"] == "erp"

    site.mend()
    assert api.expect(200, "POST", "/connectors/erp/activate").json["active"]
    site.wait_for_delivery()
    api.wait_for_none("orders")
    assert (api.get("/overview")["stopped_connectors"], api.get("/queues/orders")["why_stalled"]) == (0, None)


def test_a_change_is_logged_with_who_made_it_and_outlives_a_crash(site):
    api = site.api
    reason = api.expect(200, "POST", "/connectors/erp/deactivate").json["reason"]
    who = re.fullmatch(r"deactivated by (http 127\.0\.0\.1:\d+)", reason)[1]
    assert f'connector deactivated who="{who}" vhost="/" target="erp"' in site.broker.log
    api.expect(200, "POST", "/connectors/pager/activate")
    assert re.search(r'connector activated who="http .*target="pager"', site.broker.log)
    site.broker.restart(kill=True)
    assert (api.get("/connectors/erp")["reason"], api.get("/connectors/pager")["active"]) == (reason, True)


@pytest.mark.parametrize(
    ("keys", "state", "why"),
    [
        ({"active": False}, "inactive", "forwarder erp is inactive: the configuration says active = false"),
        ({"retry_interval": "1h"}, "retrying", "forwarder erp is retrying: .*404.*"),
        ({"cron": "0 0 0 1 1 ? 2099"}, "waiting", "forwarder erp: waiting for its next run"),
        ({"selector": "n = 1"}, "waiting", "no consumer's selector matches a ready message"),
    ],
)
def test_a_queue_names_the_forwarder_that_it_waits_for(start_broker, tmp_path, keys, state, why):
    site = Connected(start_broker, tmp_path, **keys)
    site.fail(until=state)
    wait_until(lambda: re.fullmatch(why, site.api.get("/queues/orders")["why_stalled"] or ""), why)


def test_a_forwarder_that_keeps_its_pace_is_no_stall(start_broker, tmp_path):
    site = Connected(start_broker, tmp_path, interval="1h")
    site.mend()
    site.api.send("orders", "first")
    site.api.send("orders", "second")
    site.wait_for_delivery()
    assert site.api.get("/queues/orders")["why_stalled"] is None


def test_the_metrics_follow_the_state_and_the_counters(site):
    broker = site.broker
    site.fail()
    states = broker.samples("belfry_connector_state", vhost="/", kind="forwarder", connector="erp")
    assert {sample.labels["state"]: sample.value for sample in states} == {
        "running": 0,
        "waiting": 0,
        "retrying": 0,
        "inactive": 0,
        "stopped": 1,
    }
    assert broker.metric("belfry_connector_failures_total", connector="erp") == 4
    assert broker.metric("belfry_connector_failures_total", vhost="staging", connector="trial") == 0

    for name, text in [("good.jsonl", "1\n2\n3\n"), ("fine.jsonl", "4\n"), ("bad.jsonl", "{oops\n")]:
        site.drop(name, text)
    for counter, value in [("messages", 4), ("files", 2), ("given_up", 1)]:
        broker.wait_for_metric(f"belfry_connector_{counter}_total", value, kind="file_source")
