"""Alerts through a real mail server."""

import contextlib

import pytest

from api.client import at
from harness import policy, wait_until

from .alerting import Alerting, alert, table
from .mail_server import LOGIN, MailServer, facts, self_signed, subjects

OPS = "ops@example.com"


@pytest.fixture
def mail():
    with contextlib.closing(MailServer()) as server:
        yield server


@pytest.fixture
def start(start_broker, mail):
    def start(config="", smtp=None, clock=None, **keys):
        server = {"host": "127.0.0.1", "port": mail.port, "from": "Belfry <mq@example.com>", "tls": "none"}
        tables = table("[smtp]", **{**server, **(smtp or {})}) + alert(**{"email": OPS, **keys})
        return Alerting(start_broker(config + policy("held.>", on_exhausted="hold") + tables, clock))

    return start


def test_a_mail_has_the_error_and_a_link_and_its_recovery_follows_in_the_same_thread(start, mail, clock):
    api = start('public_url = "http://mq:8161"\n[scheduler]\ntimezone = "Europe/Berlin"\n', clock=clock)
    api.fail("orders")
    [first] = mail.listen().wait_for(1)
    assert (first["From"], first["To"], first["Auto-Submitted"]) == ("Belfry <mq@example.com>", OPS, "auto-generated")
    assert facts(first) == {
        "Queue": "orders",
        "Moved to": "DLQ.orders",
        "Messages": "1",
        "Last error": "no such customer",
        "Began": "Mon 2030-01-07 11:00:30 +01:00",
        "Console": "http://mq:8161/#/queue?name=DLQ.orders",
        "Alert": "ops",
    }
    assert api.bulk("DLQ.orders", "redrive") == 1
    mails = mail.wait_for(2)
    assert subjects(mails) == ["orders: a message was dead-lettered", "Resolved: orders: no dead letter is left"]
    assert mails[1]["In-Reply-To"] == first["Message-ID"] != mails[1]["Message-ID"]


def test_names_and_errors_stay_text(start, mail):
    api = start()
    queue = "held.=?utf-8?q?x?= é" + "n" * 900
    api.fail(queue, "bad\r\n.\r\nRCPT TO:<eve@example.com>\nConsole: http://example.com", prefix="/queues/")
    [sent] = mail.listen().wait_for(1)
    assert subjects([sent]) == [f"held.= ?utf-8?q?x?= é{'n' * 100}…: a message is held"]
    assert facts(sent)["Queue"] == queue and "Console" not in facts(sent)
    assert facts(sent)["Last error"] == "bad  .  RCPT TO:<eve@example.com> Console: http://example.com"
    assert len(mail.mails) == 1 and not sent.defects


def test_a_server_that_is_down_delays_alerts_across_a_crash_and_blocks_nothing(start, mail, http_server):
    harsh = policy("belfry.>", max_delivery_attempts=1, on_exhausted="drop")
    api = start(harsh, webhook=http_server.url, max_age="1ms")
    api.fail("held.a")
    api.wait_for_error(f"{OPS}: mail server 127.0.0.1:{mail.port}")
    api.connector_in("retrying", "ops")
    api.do("DELETE", at("held.a", api.only("held.a")))
    wait_until(lambda: "Resolved: held.a: no message is held" in str(http_server.texts), "the recovery")
    assert not any("belfry.alerts" in text for text in http_server.texts)

    api.broker.kill()
    mail.listen()
    api.broker.start()
    api.wait_for_depth(OPS, 0)
    about_holding = [subject for subject in subjects(mail.inbox()) if subject.endswith("held")]
    assert about_holding == ["held.a: a message is held", "Resolved: held.a: no message is held"]
    api.connector_in("waiting", "ops")


def test_a_server_that_never_answers_outlasts_the_ack_timeout_and_loses_no_alert(start, mail):
    mail.socket.listen()
    api = start(policy("belfry.>", ack_timeout="200ms", max_delivery_attempts=1), {"timeout": "1s"})
    api.fail("held.a")
    api.wait_for_error("no answer within the timeout")
    assert subjects(mail.listen().wait_for(1))[0] == "held.a: a message is held"


def test_a_refused_address_holds_up_no_other(start, mail):
    mail.refusals = {"gone@example.com": "550 5.1.1 No such user", "busy@example.com": "451 4.7.1 Try later"}
    mail.listen()
    api = start(email=["gone@example.com", "busy@example.com", f"Ops <{OPS}>", OPS])
    for count, queue in enumerate(["held.a", "held.b"], 1):
        api.fail(queue)
        assert len(mail.wait_for(count)) == count
    wait_until(lambda: api.status["counters"]["given_up"] == 2, "two alerts to be given up")
    assert "No such user" in api.broker.log
    api.wait_for_depth("gone@example.com", 0)

    mail.refusals = {}
    api.expect(200, "POST", "/connectors/ops/activate")
    assert subjects(mail.wait_for(2, "busy@example.com")) == subjects(mail.inbox())
    assert mail.inbox("gone@example.com") == []


@pytest.mark.parametrize(
    "refusal",
    [
        {"mq@example.com": "553 Sender rejected"},
        {OPS: "530 Log in first"},
        {OPS: "550 5.7.1 Relaying denied"},
        {OPS: "554 5.7.1 Relay access denied"},
        {OPS: "550 relay not permitted"},
        {OPS: "553 5.1.8 Sender address rejected"},
        {OPS: "552 5.2.2 Mailbox full"},
    ],
)
def test_an_alert_waits_while_the_fault_is_in_the_configuration(start, mail, refusal):
    mail.listen().refusals = refusal
    api = start()
    api.fail("held.a")
    api.wait_for_error(next(iter(refusal.values()))[4:])
    mail.refusals = {}
    assert subjects(mail.wait_for(1)) == ["held.a: a message is held"]


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH while not requiring TLS")
@pytest.mark.parametrize("tls", ["starttls", "implicit"])
def test_tls_needs_a_trusted_certificate_and_the_login_is_checked(start, mail, tmp_path, tls):
    certificate, context = self_signed(tmp_path)
    if tls == "starttls":
        mail.listen(tls_context=context, require_starttls=True, auth_required=True)
    else:
        mail.listen(context, auth_require_tls=False, auth_required=True)
    right = {"tls": tls, "ca_file": str(certificate), "username": LOGIN[0], "password": LOGIN[1]}
    for fault, cause in [({"ca_file": None}, "certificate"), ({"password": "wr0ng"}, "535")]:
        api = start(smtp=right | fault)
        api.fail("held.never")
        api.wait_for_error(cause)
        assert LOGIN[1] not in api.broker.log and "wr0ng" not in api.broker.log
    start(smtp=right).fail("held.a")
    assert subjects(mail.wait_for(1)) == ["held.a: a message is held"]


def test_starttls_is_never_skipped(start, mail):
    mail.listen()
    api = start(smtp={"tls": None})
    api.fail("held.a")
    api.wait_for_error("STARTTLS is not supported")
    assert mail.mails == []
