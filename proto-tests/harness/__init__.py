"""Runs the real `belfry` binary and talks to it with code that shares nothing with it."""

from .broker import BINARY, ROOT, Broker, policy, run_belfry
from .clock import Clock, epoch_ms, now_ms
from .stomp_py import StompPy
from .waiting import DEADLINE, wait_until
from .wire import Closed, Frame, Refused, StompClient

__all__ = [
    "BINARY",
    "DEADLINE",
    "ROOT",
    "Broker",
    "Clock",
    "Closed",
    "Frame",
    "Refused",
    "StompClient",
    "StompPy",
    "epoch_ms",
    "now_ms",
    "policy",
    "run_belfry",
    "wait_until",
]
