"""Builds the first release, which every later one is compared with."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from brokers import CACHE, ROOT, BenchError

COMMIT = "406a370"
# It names the prebuilt RocksDB. Without it, both builds compile RocksDB from source.
CARGO_CONFIG = Path(".cargo/config.toml")


def location() -> Path:
    """Where the program is kept. Another compiler, RocksDB or set of flags gives another place."""
    compiler = subprocess.run(["rustc", "--version"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    config = (ROOT / CARGO_CONFIG).read_text() if (ROOT / CARGO_CONFIG).exists() else ""
    prefixes = ("RUSTFLAGS", "CARGO_PROFILE_", "ROCKSDB_")
    flags = sorted(variable for variable in os.environ.items() if variable[0].startswith(prefixes))
    digest = hashlib.sha256(repr((compiler, config, flags)).encode()).hexdigest()
    return CACHE / f"baseline-{COMMIT}-{digest[:8]}" / "belfry"


def build(program: Path) -> None:
    """Runs the same command as for the working tree, unless the program is there already."""
    if program.exists():
        return
    source = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if source.returncode != 0:
        raise BenchError(
            f"the first release is commit {COMMIT}, which this checkout lacks. Fetch the whole history, name a "
            "program with --baseline, or leave baseline out of --brokers"
        )
    print(f"==> Building the first release, commit {COMMIT}, into {program}", file=sys.stderr)
    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=program.parent) as name:
        tree = Path(name)
        subprocess.run(["tar", "--extract"], input=source.stdout, cwd=tree, check=True)
        if (ROOT / CARGO_CONFIG).exists():
            (tree / CARGO_CONFIG).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / CARGO_CONFIG, tree / CARGO_CONFIG)
        command = ["cargo", "build", "--release", "--locked", "--bin=belfry", "--target-dir=target"]
        subprocess.run(command, cwd=tree, stdout=sys.stderr, check=True)
        (tree / "target/release/belfry").replace(program)
