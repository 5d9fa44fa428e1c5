"""Scheduled jobs through Qpid Proton."""

import uuid

from proton import Message

MANAGEMENT = "ActiveMQ.Scheduler.Management"
DAY = 86_400_000


def test_replies_to_browse_carry_its_correlation_id(proton):
    delay, sender = {"AMQ_SCHEDULED_DELAY": DAY}, proton.create_sender("q")
    sender.send(Message({"a": 1}, correlation_id="own", subject="kept", properties=delay))
    sender.send(Message("text", properties=delay))
    receiver, asked = proton.create_receiver("replies", credit=3), uuid.uuid4()
    browse = {"AMQ_SCHEDULER_ACTION": "BROWSE", "BELFRY_END_MARKER": True}
    proton.create_sender(MANAGEMENT).send(Message(reply_to="replies", correlation_id=asked, properties=browse))
    first = receiver.receive()
    assert (first.body, first.subject, first.correlation_id) == ({"a": 1}, "kept", asked)
    second, end = receiver.receive(), receiver.receive()
    assert (second.body, second.correlation_id) == ("text", asked)
    assert (end.correlation_id, end.properties["BELFRY_BROWSE_END"]) == (asked, 2)


def test_a_copy_sent_on_with_a_delay_becomes_a_new_job(broker, proton):
    sender, receiver = proton.create_sender("q"), proton.create_receiver("q")
    sender.send(Message("a", properties={"AMQ_SCHEDULED_DELAY": 1}))
    copy = receiver.receive()
    copy.properties["AMQ_SCHEDULED_DELAY"] = DAY
    sender.send(copy)
    assert broker.metric("belfry_scheduled_jobs") == 1
