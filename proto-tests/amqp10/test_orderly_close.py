"""What an orderly detach, end or close does to the deliveries that it leaves unsettled."""

import pytest
from proton import symbol

from harness import policy

from .raw import make, message, seen

FAILED = make("modified", delivery_failed=True)
CLOSING_FRAMES = ["detach", "end", "close"]


@pytest.fixture
def config():
    return policy(">", max_delivery_attempts=3, retry_delays=["1h"])


def take(peer, count, default_outcome):
    receiver = peer.receiver("q", 0, {"default_outcome": default_outcome})
    receiver.grant(count)
    return receiver, [receiver.receive() for _ in range(count)]


def leave(peer, receiver, closing_frame):
    peer.post(closing_frame, **({"handle": receiver.handle} if closing_frame == "detach" else {}))
    assert peer.expect(closing_frame).error is None


@pytest.mark.parametrize("closing_frame", CLOSING_FRAMES)
@pytest.mark.parametrize(
    ("default_outcome", "counts"),
    [(FAILED, [1, 1]), (make("released"), [0, 0]), (None, [1, 1]), (make("accepted"), [0, 0])],
    ids=["failed", "released", "none", "accepted"],
)
def test_the_default_outcome_decides_what_is_marked(peer, join, closing_frame, default_outcome, counts):
    peer.sender("q").send_texts("a", "b")
    leave(peer, take(peer, 2, default_outcome)[0], closing_frame)
    assert seen(take(join(), 2, None)[1]) == [("a", counts[0]), ("b", counts[1])]


@pytest.mark.parametrize("closing_frame", CLOSING_FRAMES)
@pytest.mark.parametrize("default_outcome", [FAILED, None], ids=["failed", "none"])
def test_a_message_that_makes_each_consumer_leave_is_dead_lettered_alone(peer, join, closing_frame, default_outcome):
    peer.sender("q").send_texts("poison", "prefetched")
    for attempt in range(3):
        consumer = join()
        receiver, deliveries = take(consumer, 2, default_outcome)
        assert seen(deliveries)[0] == ("poison", attempt)
        leave(consumer, receiver, closing_frame)
    dead = message(peer.receiver("DLQ.q").receive())
    assert (dead.body, dead.properties["BELFRY_LAST_ERROR"]) == ("poison", "the consumer left without an answer")
    assert message(peer.receiver("q").receive()).body == "prefetched"


@pytest.mark.parametrize("closing_frame", CLOSING_FRAMES)
def test_without_a_default_outcome_a_consumer_that_has_settled_since_costs_no_attempt(peer, join, closing_frame):
    peer.sender("q").send_texts("kept", "1", "2", "3")
    for _ in range(3):
        consumer = join()
        receiver, (_, later) = take(consumer, 2, None)
        consumer.settle(later)
        leave(consumer, receiver, closing_frame)
    # Three failed attempts would have made it a dead letter.
    assert seen(peer.receiver("q", 0).drain()) == [("kept", 3)]


@pytest.mark.parametrize("closing_frame", CLOSING_FRAMES)
def test_qpid_jms_without_a_default_outcome_leaves_messages_unmarked(peer, join, closing_frame):
    peer.sender("q").send_texts("a")
    jms = join(properties={symbol("product"): "QpidJMS"})
    leave(jms, take(jms, 1, None)[0], closing_frame)
    assert seen(take(peer, 1, None)[1]) == [("a", 0)]


def test_a_default_outcome_of_rejected_dead_letters(peer):
    peer.sender("q").send_texts("a")
    leave(peer, take(peer, 1, make("rejected"))[0], "end")
    peer.begin()
    assert message(peer.receiver("DLQ.q").receive()).properties["BELFRY_DEAD_REASON"] == "rejected"


def test_qpid_jms_fails_only_messages_older_than_one_it_has_settled(peer, join):
    peer.sender("q").send_texts("passed over", "done", "prefetched")
    jms = join(properties={symbol("product"): "QpidJMS"})
    jms.settle(take(jms, 3, FAILED)[1][1])
    jms.close()
    assert seen(take(peer, 2, None)[1]) == [("passed over", 1), ("prefetched", 0)]


def test_what_is_released_right_after_the_detach_costs_nothing(peer):
    peer.sender("q").send_texts("seen", "b", "c")
    receiver, (_, b, c) = take(peer, 3, FAILED)
    # In one write, so that no pause of the test uses up the second that is allowed for a release.
    release = {"role": True, "first": b.delivery_id, "last": c.delivery_id, "settled": True, "state": make("released")}
    peer.write(peer.frame("detach", handle=receiver.handle, closed=True) + peer.frame("disposition", **release))
    receiver.expect("detach")
    assert seen(peer.receiver("q", 0).drain()) == [("seen", 1), ("b", 0), ("c", 0)]


def test_qpid_jms_may_release_its_prefetch_at_any_time_after_the_detach(peer, join):
    peer.sender("q").send_texts("a", "b")
    jms = join(properties={symbol("product"): "QpidJMS"})
    take(jms, 2, FAILED)[0].detach()
    assert seen(take(peer, 2, None)[1]) == [("a", 0), ("b", 0)]
