"""Local transactions, frame by frame."""

import pytest
from proton import Described, symbol

from harness import policy

from .raw import ACCEPTED, make, payload, seen


def transactional_state(txn_id, outcome=None):
    return make("transactional", txn_id=txn_id, outcome=outcome)


@pytest.fixture
def control(peer):
    return peer.coordinator()


def test_two_transactions_can_overlap(peer, control):
    sender, receiver = peer.sender("q"), peer.receiver("q", 0)
    first, second = control.declare(), control.declare()
    state = sender.send(payload("a"), state=transactional_state(first))
    assert (state.kind, state.txn_id, state.outcome.kind) == ("transactional", first, "accepted")
    sender.send(payload("b"), state=transactional_state(second))
    assert receiver.drain() == []
    assert control.discharge(second).kind == "accepted"
    assert control.discharge(first, fail=True).kind == "accepted"
    assert seen(receiver.drain()) == [("b", 0)]


def test_a_commit_outlives_a_crash(peer, control, broker, join):
    peer.sender("in").send(payload("a", durable=True))
    txn_id = control.declare()
    peer.settle(peer.receiver("in").receive(), transactional_state(txn_id, ACCEPTED))
    peer.sender("out").post(payload("b", durable=True), state=transactional_state(txn_id))
    assert control.discharge(txn_id).kind == "accepted"
    broker.restart(kill=True)
    peer = join()
    assert [body for body, _ in seen(peer.receiver("in", 0).drain() + peer.receiver("out", 0).drain())] == ["b"]


def test_an_unsettled_delivery_stays_with_its_consumer_after_a_rollback(peer, control):
    peer.sender("q").send_texts("a")
    receiver = peer.receiver("q", 0)
    [a] = receiver.drain()
    txn_id = control.declare()
    peer.settle(a, transactional_state(txn_id, ACCEPTED), settled=False)
    control.discharge(txn_id, fail=True)
    assert receiver.drain() == []

    txn_id = control.declare()
    peer.settle(a, transactional_state(txn_id, ACCEPTED), settled=False)
    control.discharge(txn_id)
    settled = peer.expect("disposition", lambda frame: not frame.role)
    assert (settled.first, settled.settled) == (a.delivery_id, True)
    receiver.detach()
    assert peer.receiver("q", 0).drain() == []


def test_a_delivery_settled_after_its_outcome_returns_on_a_rollback(peer, control):
    peer.sender("q").send_texts("a")
    receiver = peer.receiver("q", 0)
    [a] = receiver.drain()
    txn_id = control.declare()
    peer.settle(a, transactional_state(txn_id, ACCEPTED), settled=False)
    peer.settle(a, None)
    control.discharge(txn_id, fail=True)
    assert seen(receiver.drain()) == [("a", 1)]


def test_any_outcome_waits_for_the_commit(peer, control):
    peer.sender("q").send_texts("a", "b")
    receiver, dead = peer.receiver("q", 0), peer.receiver("DLQ.q", 0)
    a, b = receiver.drain()
    txn_id = control.declare()
    peer.settle(a, transactional_state(txn_id, make("released")))
    peer.settle(b, transactional_state(txn_id, make("rejected")))
    assert receiver.drain() == dead.drain() == []
    control.discharge(txn_id)
    assert seen(receiver.drain()) == [("a", 0)]
    dead.grant(1)
    assert seen([dead.receive()])[0][0] == "b"


def test_a_transaction_serves_every_session_of_its_connection(peer, control):
    txn_id = control.declare()
    peer.post("begin", channel=1, next_outgoing_id=0, incoming_window=10, outgoing_window=10)
    target = make("target", address="q")
    peer.post("attach", channel=1, name="out", handle=0, role=False, target=target, initial_delivery_count=0)
    transfer = {
        "handle": 0,
        "delivery_id": 0,
        "delivery_tag": b"",
        "settled": True,
        "state": transactional_state(txn_id),
    }
    peer.expect("flow", lambda flow: flow.channel != control.reply.channel)
    peer.write(peer.frame("transfer", channel=1, payload=payload("a"), **transfer))
    control.discharge(txn_id)
    assert seen(peer.receiver("q", 0).drain()) == [("a", 0)]


def test_losing_the_coordinator_rolls_back(peer, control):
    sender = peer.sender("q")
    sender.send_texts("a")
    receiver = peer.receiver("q", 0)
    txn_id = control.declare()
    peer.settle(receiver.drain()[0], transactional_state(txn_id, ACCEPTED))
    sender.send(payload("b"), state=transactional_state(txn_id))
    control.detach()
    assert seen(receiver.drain()) == [("a", 1)]
    assert sender.send(payload("c"), state=transactional_state(txn_id)).error.condition == "amqp:transaction:unknown-id"


def test_descriptors_may_be_symbols(control):
    txn_id = control.send(payload(Described(symbol("amqp:declare:list"), [None]))).txn_id
    assert control.send(payload(Described(symbol("amqp:discharge:list"), [txn_id, False]))).kind == "accepted"


def test_an_unknown_id_is_rejected_or_ends_a_link_that_takes_no_rejections(peer, control):
    assert control.discharge(b"unknown").error.condition == "amqp:transaction:unknown-id"
    strict = peer.coordinator(source=make("source", outcomes=symbol("amqp:accepted:list")))
    strict.post(payload(make("discharge", txn_id=b"unknown")))
    assert strict.ended().condition == "amqp:transaction:unknown-id"


def test_settling_in_an_unknown_transaction_ends_the_link_and_loses_nothing(peer):
    peer.sender("q").send_texts("a")
    receiver = peer.receiver("q", 1)
    peer.settle(receiver.receive(), transactional_state(b"unknown", ACCEPTED))
    assert receiver.ended().condition == "amqp:transaction:unknown-id"
    assert [body for body, _ in seen(peer.receiver("q", 0).drain())] == ["a"]


def test_a_message_that_cannot_be_decoded_fails_the_commit(peer, control):
    sender, txn_id = peer.sender("q"), control.declare()
    sender.send(payload("a"), state=transactional_state(txn_id))
    assert sender.send(b"junk", state=transactional_state(txn_id)).outcome.error.condition == "amqp:decode-error"
    assert control.discharge(txn_id).kind == "rejected"
    assert peer.receiver("q", 0).drain() == []


def test_what_is_not_supported_is_refused(peer, control):
    assert control.send(payload(make("declare", global_id=b"xa"))).error.condition == "amqp:not-implemented"
    assert control.send(payload("hello")).error.condition == "amqp:decode-error"
    receiver = peer.receiver("q", 0)
    receiver.grant(1, properties={symbol("txn-id"): control.declare()})
    assert receiver.ended().condition == "amqp:not-implemented"


@pytest.mark.parametrize("config", [policy("q", transaction_timeout="200ms")])
def test_a_transaction_that_holds_work_too_long_times_out(peer, control):
    peer.sender("q").send_texts("a")
    receiver, txn_id = peer.receiver("q"), control.declare()
    peer.settle(receiver.receive(), transactional_state(txn_id, ACCEPTED))
    assert seen([receiver.receive()]) == [("a", 1)]
    assert control.discharge(txn_id).error.condition == "amqp:transaction:timeout"


@pytest.mark.parametrize("config", ['[limits]\nmax_message_size = "4KiB"'])
@pytest.mark.parametrize("trouble", ["too large", "link closed", "link left", "unfinished"])
def test_a_message_that_does_not_arrive_whole_fails_the_commit(peer, control, trouble):
    sender, txn_id = peer.sender("q"), control.declare()
    sender.send(payload("a"), state=transactional_state(txn_id))
    if trouble in ("too large", "link closed"):
        sender.post(payload("x" * 5000), state=transactional_state(txn_id) if trouble == "too large" else None)
        assert sender.ended().condition == "amqp:link:message-size-exceeded"
    if trouble != "too large":
        sender.post(payload("b")[:3], state=transactional_state(txn_id), more=True)
    if trouble == "link left":
        sender.detach()
    assert "did not arrive whole" in control.discharge(txn_id).error.description
    assert peer.receiver("q", 0).drain() == []


def test_an_aborted_message_and_one_in_several_frames_let_the_rest_commit(peer, control):
    sender, txn_id, data = peer.sender("q"), control.declare(), payload("a")
    sender.post(data[:3], state=transactional_state(txn_id), more=True)
    sender.more(b"", aborted=True)
    sender.post(data[:3], state=transactional_state(txn_id), more=True)
    sender.more(data[3:], state=transactional_state(txn_id))
    assert control.discharge(txn_id).kind == "accepted"
    assert seen(peer.receiver("q", 0).drain()) == [("a", 0)]


def test_accepting_a_delivery_of_a_closed_link_fails_the_commit(peer, control):
    peer.sender("in").send_texts("a")
    receiver, txn_id = peer.receiver("in", 0), control.declare()
    [a] = receiver.drain()
    receiver.detach()
    peer.settle(a, transactional_state(txn_id, ACCEPTED))
    peer.sender("out").send(payload("b"), state=transactional_state(txn_id))
    assert "went back" in control.discharge(txn_id).error.description
    assert seen(peer.receiver("in", 0).drain() + peer.receiver("out", 0).drain()) == [("a", 1)]


@pytest.mark.parametrize("config", [policy("q", max_delivery_attempts=1)])
def test_a_rollback_costs_an_attempt_also_after_the_consumer_has_left(peer, control):
    peer.sender("q").send_texts("a")
    receiver, txn_id = peer.receiver("q", 0), control.declare()
    peer.settle(receiver.drain()[0], transactional_state(txn_id, ACCEPTED))
    receiver.detach()
    control.discharge(txn_id, fail=True)
    assert seen([peer.receiver("DLQ.q").receive()])[0][0] == "a"
