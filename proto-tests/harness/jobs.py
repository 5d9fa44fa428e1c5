"""Watching and managing scheduled jobs over STOMP."""

import uuid

from .broker import Broker
from .clock import Clock, epoch_ms
from .wire import Frame, StompClient

MANAGEMENT = "/topic/ActiveMQ.Scheduler.Management"


def manage(client: StompClient, action: str, job: str | None = None, **headers: object) -> None:
    """Sends an action to the scheduler's management destination."""
    client.send(MANAGEMENT, "", {"AMQ_SCHEDULER_ACTION": action, "scheduledJobId": job, **headers})


def browse_jobs(broker: Broker, count: int | None = None, **window: object) -> list[Frame]:
    """Sends BROWSE without an end marker, and waits for `count` replies, by default one for each job."""
    if count is None:
        count = int(broker.metric("belfry_scheduled_jobs") or 0)
    replies = f"/queue/jobs.{uuid.uuid4().hex}"
    client = broker.consumer(replies)
    client.send(MANAGEMENT, headers={"AMQ_SCHEDULER_ACTION": "BROWSE", "reply-to": replies, **window})
    jobs = client.take(count) + client.drain(replies)
    client.disconnect()
    return jobs


class Timeline:
    """A broker on the simulated clock, with a consumer on one queue. Offsets are milliseconds from `start`."""

    QUEUE = "/queue/timeline"

    def __init__(self, broker: Broker, clock: Clock) -> None:
        self.broker = broker
        self.clock = clock
        self.start = clock.now
        self.client = broker.consumer(self.QUEUE)

    def schedule(self, body: str = "job", **headers: object) -> str:
        """Returns the job's id."""
        return self.client.send(self.QUEUE, body, headers)["scheduledJobId"]

    def moment(self, when: int | str) -> int:
        return epoch_ms(when) if isinstance(when, str) else self.start + when

    def at(self, when: int | str, copies: int) -> list[Frame]:
        """Moves the clock to an offset or an RFC 3339 time, and expects exactly that many deliveries."""
        self.clock.set(self.moment(when))
        # The marker is itself a job, so it follows whatever the scheduler thinks is due.
        arrived = self.client.drain(self.QUEUE, AMQ_SCHEDULED_DELAY=0)
        if len(arrived) < copies:
            arrived += self.client.take(copies - len(arrived))
            arrived += self.client.drain(self.QUEUE, AMQ_SCHEDULED_DELAY=0)
        assert len(arrived) == copies, f"at {when}, expected {copies} and got {[frame.headers for frame in arrived]}"
        return arrived

    def fires_at(self, *moments: int | str) -> list[Frame]:
        """Expects one delivery at each of these moments, and none a millisecond before."""
        copies = []
        for when in moments:
            offset = self.moment(when) - self.start
            self.at(offset - 1, 0)
            [copy] = self.at(offset, 1)
            assert int(copy["BELFRY_DUE_TIME"]) == self.moment(when)
            copies.append(copy)
        return copies

    def down_until(self, when: int | str, *, kill: bool = False, config: str | None = None) -> None:
        """Moves the clock while the broker is not running."""
        self.client.disconnect()
        self.broker.wait_for_metric("belfry_queue_messages", 0, queue="timeline", state="in-flight")
        # An acknowledgement is sure to be on disk only once a later write is.
        self.broker.stomp().send("/queue/sync")
        (self.broker.kill if kill else self.broker.stop)()
        self.clock.set(self.moment(when))
        if config is not None:
            self.broker.config_file.write_text(config)
        self.broker.start()
        self.client = self.broker.consumer(self.QUEUE)
