"""Credit, windows, and messages of several frames."""

import random

import pytest

from .raw import make, message, payload, seen


def test_credit_is_absolute_and_settling_frees_none(peer):
    peer.sender("q").send_texts("a", "b", "c", "d")
    receiver = peer.receiver("q", 2)
    peer.settle(receiver.receive())
    peer.settle(receiver.receive())
    # As if the two deliveries had crossed these flows on the wire.
    receiver.grant(1, delivery_count=0)
    receiver.grant(3, delivery_count=None)
    assert seen([receiver.receive()]) == [("c", 0)]
    assert seen(peer.receiver("q", 0).drain()) == [("d", 0)]


def test_credit_can_be_taken_back(peer):
    receiver = peer.receiver("q", 10)
    receiver.grant(0, echo=True)
    flow = receiver.expect("flow")
    assert (flow.link_credit, flow.delivery_count, flow.echo) == (0, 0, None)
    peer.sender("q").send_texts("a")
    assert seen(peer.receiver("q", 0).drain()) == [("a", 0)]


def test_a_drain_uses_up_the_credit(peer):
    sender, receiver = peer.sender("q"), peer.receiver("q", 0)
    sender.send_texts("a", "b", "c")
    assert seen(receiver.drain(2)) == [("a", 0), ("b", 0)]
    assert seen(receiver.drain(2**31 - 1)) == [("c", 0)]
    sender.send_texts("d")
    # This one makes the delivery count wrap.
    assert seen(receiver.drain(2**31 - 1)) == [("d", 0)]
    sender.send_texts("e")
    assert seen(receiver.drain(2**32 - 1)) == [("e", 0)]


def test_the_window_holds_back_frames_and_the_end_of_a_drain(dial, peer):
    peer.sender("q").send_texts("x" * 1200, "y")
    narrow = dial()
    narrow.open(max_frame_size=512)
    narrow.begin(window=2)
    narrow.receiver("q", 0).grant(5, drain=True)
    frames = [narrow.read(), narrow.read()]
    narrow.flow(incoming_window=0, echo=True)
    assert narrow.read().kind == "flow"
    narrow.flow()
    frames += [narrow.read() for _ in range(3)]
    assert [frame.kind for frame in frames] == ["transfer"] * 4 + ["flow"]
    assert [bool(frame.more) for frame in frames[:4]] == [True, True, False, False]
    assert max(frame.size for frame in frames) == 512
    assert frames[3].delivery_id == frames[0].delivery_id + 1
    assert (frames[4].delivery_count, frames[4].link_credit, frames[4].next_outgoing_id) == (5, 0, 4)


def test_a_closed_window_does_not_block_other_consumers(dial, peer):
    sender = peer.sender("q")
    for number in range(900):
        last = sender.post(payload(str(number)))
    peer.outcome(last)
    shut = dial()
    shut.open()
    shut.begin(window=0)
    receiver = shut.receiver("q", 10_000)
    shut.sync()
    assert len(peer.receiver("q", 0).drain(10)) == 10
    receiver.detach()
    rest = seen(peer.receiver("q", 0).drain(1000))
    assert len(rest) == 890
    assert {count for _, count in rest} == {0}


@pytest.mark.parametrize("terminus", [{}, {"distribution_mode": "copy"}], ids=["consumer", "browser"])
def test_a_narrow_window_neither_skips_nor_reorders(dial, peer, terminus):
    texts = [str(number) for number in range(40)]
    peer.sender("q").send_texts(*texts)
    narrow = dial()
    narrow.open()
    narrow.begin(window=3)
    receiver, deliveries = narrow.receiver("q", 100, terminus), []
    for _ in texts:
        deliveries.append(receiver.receive())
        narrow.flow()
    assert seen(deliveries) == [(text, 0) for text in texts]


def test_a_large_message_is_cut_to_the_smallest_frames(join, peer):
    body = random.Random(2).randbytes(3_000_000)
    data, sender = payload(body, inferred=True), peer.sender("q")
    sender.post(b"", more=True)
    for start in range(0, len(data), 100_000):
        sender.more(data[start : start + 100_000], more=start + 100_000 < len(data))
    sender.send_texts("next")
    receiver = join(max_frame_size=512).receiver("q")
    assert bytes(message(receiver.receive()).body) == body
    assert seen([receiver.receive()]) == [("next", 0)]


def test_a_drain_and_a_new_browser_see_what_their_connection_has_just_sent(peer):
    sender, receiver = peer.sender("q"), peer.receiver("q", 0)
    for text in "abcde":
        sender.post(payload(text, durable=True), settled=True)
        assert seen(receiver.drain()) == [(text, 0)]
    sender.post(payload("f", durable=True), settled=True)
    assert seen(peer.receiver("q", 0, {"distribution_mode": "copy"}).drain()) == [("f", 0)]


def test_ids_and_counts_may_start_anywhere_and_wrap(dial):
    peer = dial()
    peer.open()
    peer.begin(first_id=2**32 - 2)
    sender = peer.sender("q", initial_delivery_count=2**32 - 3)
    ids = [sender.post(payload(str(number))) for number in range(5)]
    assert [peer.outcome(delivery_id).kind for delivery_id in ids] == ["accepted"] * 5
    assert peer.sync().next_incoming_id == 3
    peer.flow(handle=sender.handle, delivery_count=2, link_credit=0, echo=True)
    assert sender.expect("flow").delivery_count == 2


def test_links_may_interleave_their_frames(peer):
    first, second = peer.sender("one"), peer.sender("two")
    a, b = payload("a" * 100), payload("b" * 100)
    ids = [first.post(a[:1], more=True), second.post(b[:50], more=True)]
    first.more(b"", more=True)
    second.more(b[50:])
    first.more(a[1:])
    assert [peer.outcome(delivery_id).kind for delivery_id in ids] == ["accepted"] * 2
    assert seen(peer.receiver("one", 0).drain() + peer.receiver("two", 0).drain()) == [("a" * 100, 0), ("b" * 100, 0)]


def test_an_aborted_delivery_leaves_nothing(peer):
    sender = peer.sender("q")
    aborted = sender.post(payload("a"), more=True)
    sender.more(b"", aborted=True, settled=True)
    sender.send_texts("b")
    assert all(frame.first > aborted for frame in peer.inbox if frame.kind == "disposition")
    assert seen(peer.receiver("q", 0).drain()) == [("b", 0)]


def test_a_message_of_many_more_frames_than_usual_arrives_whole(peer):
    body = random.Random(1).randbytes(1_000_000)
    data, sender = payload(body, inferred=True), peer.sender("q")
    delivery_id = sender.post(b"", more=True)
    for start in range(0, len(data), 400):
        sender.more(data[start : start + 400], more=start + 400 < len(data))
    assert peer.outcome(delivery_id).kind == "accepted"
    assert bytes(message(peer.receiver("q").receive()).body) == body


@pytest.mark.parametrize("config", ['[limits]\nmax_message_size = "64KiB"'])
def test_a_message_past_the_limit_ends_its_link_before_it_is_complete(peer):
    sender = peer.sender("q")
    assert sender.reply.max_message_size == 65536
    sender.post(bytes(40_000), more=True)
    sender.more(bytes(40_000), more=True)
    assert sender.ended().condition == "amqp:link:message-size-exceeded"
    sender.more(bytes(40_000))
    peer.sender("q").send_texts("a")


def test_a_message_too_large_for_a_receiver_ends_the_link_and_stays_in_the_queue(peer):
    peer.sender("q").send_texts("x" * 2000)
    assert peer.receiver("q", max_message_size=1000).ended().condition == "amqp:link:message-size-exceeded"
    assert seen(peer.receiver("q", 0).drain()) == [("x" * 2000, 0)]


def test_sessions_have_their_own_handles_and_delivery_ids(peer):
    peer.sender("q").send_texts("a", "b")
    assert peer.receiver("q", 1, handle=0).receive().delivery_id == 0
    window = {"next_outgoing_id": 0, "incoming_window": 10, "outgoing_window": 10}
    peer.post("begin", channel=9, **window)
    channel = peer.expect("begin").channel
    peer.post("attach", channel=9, name="second", handle=0, role=True, source=make("source", address="q"))
    peer.post("flow", channel=9, handle=0, link_credit=1, **window)
    transfer = peer.expect("transfer")
    assert (transfer.channel, transfer.delivery_id, seen([transfer])) == (channel, 0, [("b", 0)])
