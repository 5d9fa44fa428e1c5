"""The examples in the README and in docs/ do what their pages say."""

import re
import shlex
import subprocess
import sys

import pytest

from harness import DEADLINE, ROOT, run_belfry

from .pages import blocks, joined

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_python(broker, program):
    assert "61613" in program
    program = program.replace("61613", str(broker.stomp_port))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_first_example(broker):
    readme = blocks("README.md")
    first = [language for language, _ in readme].index("python")
    output = run_python(broker, readme[first][1])
    for language, shown in readme[first + 1 : first + 2]:
        assert language != "text" or output == shown
    broker.wait_for_metric("belfry_schedule_lateness_seconds_count", 1)
    broker.wait_for_metric("belfry_messages_delivered_total", 1)


def test_the_scheduling_examples_print_what_is_shown(broker):
    page = "docs/scheduling.md"
    assert run_python(broker, joined(page, "python")) == joined(page, "text")


def test_the_stomp_example_prints_what_is_shown(broker):
    page = "docs/stomp.md"
    assert run_python(broker, joined(page, "python")) == joined(page, "text")


def test_the_delivery_example_prints_what_is_shown_under_its_policy(start_broker):
    (_, policy), (_, program), (_, shown) = blocks("docs/delivery.md")[:3]
    assert run_python(start_broker(policy), program) == shown


def test_belfry_cron_prints_what_is_shown(clock):
    command, shown = joined("docs/scheduling.md", "console").split("\n", 1)
    clock.set("2027-03-15T12:00:00Z")
    assert run_belfry(*shlex.split(command.removeprefix("$ belfry")), env=clock.environment()) == (0, shown)


@pytest.mark.parametrize(
    ("theirs", "times"),
    [
        ("1-10/3 * * * *", ["01-07T10:03", "01-07T10:06", "01-07T10:09", "01-07T11:03"]),
        ("0 0 */2 * *", [*(f"01-{day:02}T00:00" for day in range(8, 31, 2)), "02-02T00:00"]),
        ("0 0 1 */3 *", ["03-01T00:00", "06-01T00:00", "09-01T00:00", "12-01T00:00"]),
    ],
)
def test_a_translated_cron_step_keeps_activemqs_times(timeline, theirs, times):
    [ours] = re.findall(rf"^\| `{re.escape(theirs)}` \| `(.*)` \|$", (ROOT / "docs/migrating.md").read_text(), re.M)
    timeline.schedule(AMQ_SCHEDULED_CRON=ours)
    timeline.fires_at(*(f"2030-{time}Z" for time in times))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.exists() and joined(page, "toml")], ids=lambda page: page.name
)
def test_configuration_examples_are_valid(tmp_path, page):
    for text in (text for language, text in blocks(page) if language == "toml"):
        (tmp_path / "example.toml").write_text(text)
        status, output = run_belfry("check-config", "--config", tmp_path / "example.toml")
        assert status == 0, output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
