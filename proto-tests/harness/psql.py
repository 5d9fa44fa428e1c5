"""PostgreSQL's programs."""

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
    done = subprocess.run([program("psql"), "-XAtc", statement, url], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def end_lease(url: str, name: str = "default") -> None:
    """As if its time had passed."""
    ask(url, f"UPDATE belfry_{name}.lease SET expires = now()")
