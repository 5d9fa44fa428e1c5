"""Records what clients sent and received, and compares that with what the broker holds at the end."""

import random
from dataclasses import dataclass, field


def body_of(n):
    """The body of message `n`. Every 97th is large enough to be stored separately."""
    size = 40_000 if n % 97 == 96 else 2_000 if n % 5 == 4 else 100
    return f"{n} {random.Random(n).randbytes(size).hex()}"


@dataclass
class Verdict:
    """The result of a check: the messages that broke at-least-once delivery, by kind of violation."""

    confirmed: int = 0
    lost: list = field(default_factory=list)
    """Confirmed, never acknowledged, and gone."""
    phantom: list = field(default_factory=list)
    """Never sent, or not with this body."""
    repeated: list = field(default_factory=list)
    """There twice, back after a confirmed acknowledgement, or back without the redelivered mark."""
    reordered: list = field(default_factory=list)

    def __add__(self, other):
        return Verdict(**{name: value + vars(other)[name] for name, value in vars(self).items()})

    @property
    def faults(self):
        return {name: found for name, found in vars(self).items() if name != "confirmed" and found}

    def __str__(self):
        counts = (f"{len(found)} {name}" for name, found in vars(self).items() if name != "confirmed")
        return f"{self.confirmed} confirmed, {', '.join(counts)}"


class Ledger:
    """The history of one producer's messages, numbered from 0, and of one consumer at a time."""

    def __init__(self, body=body_of):
        self.body = body
        self.sent = 0
        self.confirmed = set()
        self._maybe_finished = set()
        self._events = []

    def send(self):
        """Records a send, and returns the message's number."""
        self.sent += 1
        return self.sent - 1

    def confirm(self, n):
        self.confirmed.add(n)

    def connect(self):
        """A new consumer starts again from the head of the queue."""
        self._events.append(("connect", None, None))

    def deliver(self, body, redelivered):
        n = self.identify(body)
        self._events.append(("deliver", n, redelivered))
        return n

    def finishing(self, n):
        """An acknowledgement is on its way, so the message may go."""
        self._maybe_finished.add(n)

    def finished(self, n):
        """The acknowledgement was confirmed, so the message must not come back."""
        self._events.append(("finished", n, None))

    def so_far(self):
        """A snapshot, which is safe to take while the workers run."""
        copy = Ledger(self.body)
        copy.confirmed, copy._events = self.confirmed.copy(), self._events.copy()
        return copy

    def identify(self, body):
        """The message's number. For a body that was never sent, the start of that body instead."""
        word = body.partition(" ")[0]
        return int(word) if word.isdecimal() and int(word) < self.sent and body == self.body(int(word)) else body[:40]

    def verdict(self, waiting, moved=(), ordered=True):
        """Checks the history. `waiting` are the frames left in the queue, and `moved` those that went elsewhere."""
        verdict = Verdict(len(self.confirmed))
        moved = [("moved", self.identify(frame.text), False) for frame in moved]
        waiting = [("deliver", self.identify(frame.text), frame.redelivered) for frame in waiting]
        seen, finished, here = set(), set(), set()
        newest = latest = -1
        for event, n, redelivered in [*self._events, ("connect", None, None), *moved, *waiting]:
            if event == "connect":
                here, latest = set(), -1
            elif event == "finished":
                finished.add(n)
            elif isinstance(n, str):
                verdict.phantom.append(n)
            else:
                if n in here or (event == "deliver" and (n in finished or (n in seen and not redelivered))):
                    verdict.repeated.append(n)
                elif ordered and n < (latest if n in seen else newest):
                    verdict.reordered.append(n)
                seen.add(n)
                here.add(n)
                newest, latest = max(newest, n), max(latest, n)
        verdict.lost = sorted((self.confirmed | seen) - self._maybe_finished - here)
        return verdict
