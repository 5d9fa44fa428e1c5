"""A reader follows docs/getting-started.md, with its steps in the console."""

import pytest
from playwright.sync_api import expect

from docs import tutorial

pytestmark = pytest.mark.interop


def test_the_job_is_found_and_the_failed_order_is_corrected_and_retried(broker, console, tmp_path):
    until_failure, after_retry = tutorial.steps()
    tutorial.run(broker, tmp_path, until_failure)
    sidebar = console.open().page.get_by_role("navigation", name="Sections")

    sidebar.get_by_role("link", name="Jobs").click()
    console.follow("daily-report")
    console.expect_text("Next firings")

    sidebar.get_by_role("link", name="Failures").click()
    expect(console.region("DLQ.orders")).to_contain_text("quantity must be positive")
    console.press("Edit")
    body = console.dialog.get_by_label("Body")
    body.fill(body.input_value().replace("-1", "3"))
    console.confirm("Save and retry")
    console.expect_text("Nothing is held or dead-lettered")

    tutorial.run(broker, tmp_path, after_retry)
