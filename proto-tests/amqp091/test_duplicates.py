"""A duplicate id is remembered only together with a stored message."""

import pytest
from pika.exceptions import NackError, UnroutableError

from .client import texts

pytestmark = pytest.mark.usefixtures("belfry")

ID = {"headers": {"BELFRY_DEDUP_ID": "1"}}


@pytest.mark.parametrize("others", [0, 1])
def test_a_publish_that_a_full_queue_refused_can_be_repeated_and_reaches_each_queue_once(channel, others):
    exchange = channel.exchange("fanout")
    full = channel.queue(max_length=1, overflow="reject-publish")
    channel.publish(full, "filler")
    channel.queue_bind(full, exchange)
    queues = [full] + [channel.bound_queue(exchange) for _ in range(others)]
    with pytest.raises(NackError):
        channel.publish("", "a", exchange=exchange, **ID)
    channel.queue_purge(full)
    channel.publish("", "a", exchange=exchange, **ID)
    assert [texts(channel.drain(queue)) for queue in queues] == [["a"]] * len(queues)


def test_a_returned_publish_can_be_repeated(channel):
    exchange = channel.exchange("fanout")
    with pytest.raises(UnroutableError):
        channel.publish("", "a", exchange=exchange, mandatory=True, **ID)
    queue = channel.bound_queue(exchange)
    channel.publish("", "a", "a", exchange=exchange, mandatory=True, **ID)
    assert texts(channel.drain(queue)) == ["a"]
