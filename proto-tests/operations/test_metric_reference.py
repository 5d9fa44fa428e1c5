import re

from harness import ROOT


def test_the_reference_lists_exactly_the_metrics_that_exist(broker, client):
    client.send("/queue/a")
    documented = re.findall(r"(?m)^\| `(belfry_\w+)` \|", (ROOT / "docs/configuration.md").read_text())
    assert sorted(documented) == sorted(re.findall(r"(?m)^# TYPE (belfry_\w+)", broker.http("/metrics")[1]))
