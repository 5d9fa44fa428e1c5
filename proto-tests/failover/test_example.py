"""deploy/two-nodes. No container is run: real nodes are given its configuration, and its files must agree."""

import tomllib
from urllib.parse import urlsplit

import pytest

from deploy.monitoring import Alerts, samples
from deploy.shipped import DEPLOY, load
from deploy.test_containers import DOCKERFILE, assert_prometheus_has_a_login, hashes, ports
from harness import login, texts
from harness.broker import LONG_LEASE
from harness.postgres import PASSWORD

pytestmark = pytest.mark.interop

CONFIG = (DEPLOY / "two-nodes/belfry.toml").read_text()
SERVICES = load("two-nodes/compose.yaml")["services"]
URL = urlsplit(tomllib.loads(CONFIG)["store"]["url"])


def test_its_nodes_hand_over_and_have_the_series_that_its_alerts_use(node, postgres, tmp_path):
    values = {"DATABASE_PASSWORD": PASSWORD, **hashes()}
    here = postgres.url.replace(f":{PASSWORD}@", "@")
    config = CONFIG.replace(f'"{URL.geturl()}"', f'"{here}"\nlease = "{LONG_LEASE}"')
    assert here in config
    a, b = (node(name, None, config, env={key: values[key] for key in SERVICES[name]["environment"]}) for name in "ab")
    a.start().stomp(login("admin")).send("/queue/q", "kept")
    b.join()
    health_check = urlsplit(SERVICES["b"]["healthcheck"]["test"][-1])
    assert (health_check.port, b.http(health_check.path)[0]) == (ports(CONFIG)["http"], 200)
    Alerts("two-nodes").assert_series_are_real(samples(b.http("/metrics")[1]), tmp_path)
    a.stop()
    assert texts(b.wait_for_role("active").stomp(login("admin")).browse("/queue/q")) == ["kept"]


def test_its_files_agree():
    listening, database = ports(CONFIG), SERVICES[URL.hostname]["environment"]
    assert (database["POSTGRES_USER"], f"/{database['POSTGRES_DB']}") == (URL.username, URL.path)
    published = [port.rsplit(":", 1)[0] for service in SERVICES.values() for port in service.get("ports", [])]
    assert len(set(published)) == len(published)
    for service in (SERVICES["a"], SERVICES["b"]):
        assert service["environment"]["DATABASE_PASSWORD"] == database["POSTGRES_PASSWORD"]
        assert [int(port.split(":")[2]) for port in service["ports"]] == list(listening.values())
        assert f"\nENV BELFRY_CONFIG={service['volumes'][0].split(':')[1]}\n" in DOCKERFILE
    assert_prometheus_has_a_login(CONFIG, "two-nodes/compose.yaml", "two-nodes/prometheus.yml")
    [job] = load("two-nodes/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"{name}:{listening['http']}" for name in "ab"]}]
