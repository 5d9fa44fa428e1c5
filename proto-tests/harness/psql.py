"""Runs PostgreSQL's command-line programs."""

import shutil
import subprocess
from pathlib import Path


def program(name: str) -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb:
        raise RuntimeError("PostgreSQL is not installed: `make interop` installs it")
    return Path(initdb).resolve().with_name(name)


def ask(url: str, statement: str) -> str:
    """Runs SQL through psql, and returns its output."""
    done = subprocess.run([program("psql"), "-XAtc", statement, url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def end_lease(url: str, name: str = "default") -> None:
    """Makes a node's lease expire at once."""
    ask(url, f"UPDATE belfry_{name}.lease SET expires = now()")
