"""A job that is published to the default exchange belongs to the queue that its key names."""

from api.client import Api


def test_it_is_counted_and_cancelled_with_its_queue(broker, connect_to):
    channel = connect_to(broker).channel()
    channel.publish(channel.queue("a"), "later", headers={"AMQ_SCHEDULED_DELAY": 3_600_000})
    broker.restart()
    api = Api(broker)
    assert broker.metric("belfry_queue_messages", queue="a", state="scheduled") == 1
    assert "pending jobs" in api.error(409, "DELETE", "/queues/a")
    assert api.expect(200, "DELETE", "/queues/a", jobs="cancel").json["cancelled_jobs"] == 1
    assert broker.metric("belfry_scheduled_jobs") == 0
