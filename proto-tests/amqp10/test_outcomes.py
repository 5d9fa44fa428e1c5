"""What each outcome, and each way of leaving, does to a message."""

import pytest
from proton import symbol

from harness import now_ms, policy, wait_until

from .raw import Peer, make, message, payload, seen

FAILED = make("modified", delivery_failed=True)


@pytest.fixture
def config():
    return policy(">", retry_delays=["0s"])


@pytest.fixture
def holding(peer):
    """A receiver without credit, and the deliveries of "a", "b" and "c" that it has not settled."""
    peer.sender("q").send_texts("a", "b", "c")
    receiver = peer.receiver("q", 0, {"default_outcome": FAILED})
    return receiver, *receiver.drain()


@pytest.mark.parametrize(
    ("state", "count"), [(make("released"), 0), (make("modified"), 0), (FAILED, 1), (None, 1)], ids=str
)
def test_a_returned_message_takes_its_old_place(peer, holding, state, count):
    receiver, a, b, _ = holding
    peer.sender("q").send_texts("d")
    peer.settle(b, state)
    peer.settle(a, state)
    assert seen(receiver.drain()) == [("a", count), ("b", count), ("d", 0)]


def test_without_a_default_outcome_settling_with_no_state_is_a_failed_attempt(peer):
    peer.sender("q").send_texts("a")
    receiver = peer.receiver("q", 1)
    peer.settle(receiver.receive(), None)
    assert seen(receiver.drain()) == [("a", 1)]


@pytest.mark.parametrize("config", [policy("q", sequential=True)])
def test_an_undeliverable_message_whose_time_is_up_has_expired(start_broker, config, clock):
    peer = Peer(start_broker(config, clock).amqp_port)
    peer.open()
    peer.begin()
    sender = peer.sender("q")
    sender.send(payload("stale", ttl=60))
    sender.send_texts("fresh")
    receiver = peer.receiver("q", 1)
    stale = receiver.receive()
    clock.set(clock.now + 61_000)
    peer.settle(stale, make("modified", delivery_failed=True, undeliverable_here=True))
    assert seen(receiver.drain()) == [("fresh", 0)]
    peer.drop()


@pytest.mark.parametrize("config", [policy("q", ack_timeout="4s")])
def test_the_state_received_starts_the_ack_timeout_again(peer, join):
    peer.sender("q").send_texts("slow", "timer")
    slow = peer.receiver("q", 1).receive()
    # A later delivery is never answered, so its return shows that more than the timeout has passed.
    other = join().receiver("q", 1)
    other.receive()

    def has_timer_returned():
        peer.settle(slow, make("received", section_number=0, section_offset=0), settled=False)
        return seen(peer.receiver("q", 0, {"distribution_mode": "copy"}).drain())

    assert [body for body, _ in wait_until(has_timer_returned, "the ack timeout")] == ["timer"]


@pytest.mark.parametrize(
    ("state", "error"),
    [
        (make("rejected", error=make("error", condition="app:broken", description="no such order")), "no such order"),
        (make("modified", delivery_failed=True, undeliverable_here=True), ""),
    ],
    ids=["rejected", "undeliverable"],
)
def test_a_refused_message_is_dead_lettered_at_once(peer, holding, state, error):
    receiver, a, *_ = holding
    peer.settle(a, state)
    dead = message(peer.receiver("DLQ.q").receive())
    assert (dead.body, dead.properties["BELFRY_DEAD_REASON"]) == ("a", "rejected")
    assert error in dead.properties.get("BELFRY_LAST_ERROR", "")
    assert receiver.drain() == []


@pytest.mark.parametrize("failed", [False, True])
def test_modified_merges_annotations(peer, holding, failed):
    receiver, a, *_ = holding
    peer.settle(a, make("modified", delivery_failed=failed, message_annotations={symbol("x-opt-why"): "busy"}))
    [again] = receiver.drain()
    assert message(again).annotations == {"x-opt-why": "busy"}


@pytest.mark.parametrize("failed", [False, True])
def test_modified_can_set_the_retry_delay(peer, holding, failed):
    receiver, a, *_ = holding
    before = now_ms()
    peer.settle(a, make("modified", delivery_failed=failed, message_annotations={symbol("BELFRY_RETRY_DELAY"): 400}))
    receiver.grant(1)
    again = message(receiver.receive())
    assert now_ms() >= before + 400
    assert not again.annotations


def test_a_range_covers_several_links_and_ids_that_are_settled_or_unused(peer, holding):
    first, a, b, _ = holding
    peer.sender("other").send_texts("d")
    second = peer.receiver("other", 1)
    second.receive()
    peer.settle(b)
    peer.post("disposition", role=True, first=a.delivery_id, last=2**31 - 1, settled=True, state=make("released"))
    assert seen(first.drain() + second.drain()) == [("a", 0), ("c", 0), ("d", 0)]


def test_a_state_that_is_no_outcome_changes_nothing(peer, holding):
    receiver, a, *_ = holding
    peer.settle(a, make("received", section_number=0, section_offset=0), settled=False)
    peer.settle(a, None, settled=False)
    assert receiver.drain() == []
    peer.settle(a, make("released"))
    assert seen(receiver.drain()) == [("a", 0)]


def test_an_unsettled_outcome_is_applied_and_settled(peer, holding):
    receiver, a, b, _ = holding
    peer.settle(a, last=b, settled=False)
    reply = peer.expect("disposition", lambda frame: not frame.role)
    assert (reply.first, reply.last, reply.settled, reply.state.kind) == (
        a.delivery_id,
        b.delivery_id,
        True,
        "accepted",
    )
    receiver.detach()
    assert seen(peer.receiver("q", 0).drain()) == [("c", 1)]


def test_a_lost_connection_marks_all_that_it_held(peer, join, holding):
    peer.drop()
    receiver = join().receiver("q")
    assert seen(receiver.receive() for _ in range(3)) == [("a", 1), ("b", 1), ("c", 1)]


def test_a_presettled_delivery_does_not_come_back(peer, join):
    peer.sender("q").send_texts("a")
    assert peer.receiver("q", snd_settle_mode=1).receive().settled
    peer.close()
    assert join().receiver("q", 0).drain() == []


@pytest.mark.parametrize("settle_mode", [0, 1, 2])
def test_a_browser_keeps_its_place_between_grants(peer, settle_mode):
    peer.sender("q").send_texts("a", "b", "c")
    browser = peer.receiver("q", 0, {"distribution_mode": "copy"}, snd_settle_mode=settle_mode)
    copies = browser.drain(2)
    peer.settle(copies[0])
    assert seen(copies + browser.drain()) == [("a", 0), ("b", 0), ("c", 0)]
    assert browser.drain() == []
    assert len(peer.receiver("q", 0).drain()) == 3
