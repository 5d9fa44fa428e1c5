"""Runs the real `belfry` binary and talks to it with code that shares nothing with it."""

from .broker import BINARY, DATABASE_URL, ROOT, Broker, policy, run_belfry
from .clock import Clock, epoch_ms, now_ms
from .jobs import MANAGEMENT, Timeline, browse_jobs, manage
from .passwords import password
from .security import Authority, login, user
from .stomp_py import StompPy
from .stores import discard_data, stored_bytes
from .waiting import DEADLINE, wait_until
from .wire import Closed, Frame, Refused, StompClient, refused, texts

__all__ = [
    "BINARY",
    "DATABASE_URL",
    "DEADLINE",
    "MANAGEMENT",
    "ROOT",
    "Authority",
    "Broker",
    "Clock",
    "Closed",
    "Frame",
    "Refused",
    "StompClient",
    "StompPy",
    "Timeline",
    "browse_jobs",
    "discard_data",
    "epoch_ms",
    "login",
    "manage",
    "now_ms",
    "password",
    "policy",
    "refused",
    "run_belfry",
    "stored_bytes",
    "texts",
    "user",
    "wait_until",
]
