import re

from api.forwarding import Connected

from .program import NOT_FOUND, Program


def test_a_stopped_forwarder_is_found_and_activated(start_broker, tmp_path):
    site = Connected(start_broker, tmp_path)
    belfry = Program(site.broker.http_port)
    site.fail()
    rows = {row["CONNECTOR"]: row for row in belfry("connectors").rows}
    assert [rows["erp"][title] for title in ("KIND", "STATE", "FAILURES")] == ["forwarder", "stopped", "4"]
    assert (set(rows), rows["pager"]["STATE"]) == ({"erp", "drop", "pager"}, "inactive")
    shown = belfry("connectors", "show", "erp").text
    assert re.search(r"(?m)^From +orders$", shown) and re.search(r"(?m)^Last error +.*404", shown)
    assert re.search(r"Not moving +forwarder erp is stopped", belfry("queues", "show", "orders").text)

    site.mend()
    assert belfry("connectors", "activate", "erp").text == "Activated erp.\n"
    site.wait_for_delivery()
    assert belfry.json("connectors", "deactivate", "erp")["state"] == "inactive"
    assert "staging" in belfry("connectors", "show", "trial", status=NOT_FOUND).error
    assert belfry.json("connectors", "show", "trial", "--vhost", "staging")["vhost"] == "staging"
