"""The checker finds each kind of fault, and lets pass what at-least-once delivery allows."""

from types import SimpleNamespace

import pytest

from .checker import Ledger, body_of


def judge(story, waiting, moved=""):
    """Messages 0 to 3 are sent, and all but 3 confirmed. `*` is the redelivered mark, and `~` a changed body."""

    def frames(words):
        return [
            SimpleNamespace(text=body_of(int(word[0])) + "~" * ("~" in word), redelivered="*" in word)
            for word in words.split()
        ]

    ledger = Ledger()
    for _ in range(3):
        ledger.confirm(ledger.send())
    ledger.send()
    for verb, _, words in (step.strip().partition(" ") for step in filter(None, story.split(";"))):
        if verb == "connect":
            ledger.connect()
        for frame in frames(words):
            if verb == "deliver":
                ledger.deliver(frame.text, frame.redelivered)
            else:
                getattr(ledger, verb)(ledger.identify(frame.text))
    return {name: len(found) for name, found in ledger.verdict(frames(waiting), frames(moved)).faults.items()}


@pytest.mark.parametrize(
    ("story", "waiting", "moved", "faults"),
    [
        ("", "0 1 2", "", {}),
        ("", "0 1 2 3", "", {}),
        ("deliver 0 1; finishing 0", "1* 2", "", {}),
        ("deliver 0 1; finishing 0; connect; deliver 0*", "0* 1* 2*", "", {}),
        ("finished 0", "1 2", "0", {}),
        ("", "0 2", "", {"lost": 1}),
        ("deliver 0", "1 2", "", {"lost": 1}),
        ("deliver 0 1 2 3", "0* 1* 2*", "", {"lost": 1}),
        ("", "0 1 2 4", "", {"phantom": 1}),
        ("", "0 1~ 2", "", {"lost": 1, "phantom": 1}),
        ("", "0 1 1* 2", "", {"repeated": 1}),
        ("deliver 0", "0 1 2", "", {"repeated": 1}),
        ("deliver 0; finishing 0; finished 0", "0* 1 2", "", {"repeated": 1}),
        ("", "0* 1 2", "0", {"repeated": 1}),
        ("", "2", "0", {"lost": 1}),
        ("", "0 2 1", "", {"reordered": 1}),
        ("deliver 1; finishing 1", "0 2", "", {"reordered": 1}),
        ("deliver 0 1", "1* 0* 2", "", {"reordered": 1}),
    ],
)
def test_verdict(story, waiting, moved, faults):
    assert judge(story, waiting, moved) == faults
