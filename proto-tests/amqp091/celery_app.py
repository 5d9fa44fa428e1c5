"""The application that test_celery.py gives to a real worker."""

import os
import signal
import time

from celery import Celery
from kombu import Exchange, Queue


def make_app(port, queue, quorum):
    app = Celery("cases", broker=f"amqp://127.0.0.1:{port}//", backend="rpc://", set_as_current=False)
    app.conf.update(task_default_queue=queue, control_exchange=queue, worker_send_task_events=True)
    if quorum:
        # With these, Celery makes RabbitMQ hold countdowns in a chain of queues.
        app.conf.update(
            task_queues=[Queue(queue, Exchange(queue, "topic"), queue, queue_arguments={"x-queue-type": "quorum"})],
            task_default_exchange_type="topic",
            task_default_queue_type="quorum",
            broker_transport_options={"confirm_publish": True},
        )

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="now", shared=False)
    def now():
        return time.time()

    @app.task(name="stubborn", bind=True, shared=False)
    def stubborn(self):
        if self.request.retries < 2:
            raise self.retry(countdown=1)
        return self.request.retries

    @app.task(name="fatal", bind=True, acks_late=True, shared=False)
    def fatal(self):
        if not self.request.delivery_info["redelivered"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return "second time lucky"

    return app


if __name__ == "__main__":
    port, queue, quorum = os.environ["CASE"].split()
    make_app(port, queue, quorum == "True").worker_main(["worker", "--pool=solo", "--concurrency=1", "--loglevel=INFO"])
