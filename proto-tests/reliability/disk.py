"""A disk that can lose power, fill up or fail its syncs, by way of disk.c."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest


class Disk:
    """A simulated disk. It assumes that folders are always synced, and that only `last-sync` is written at random."""

    def __init__(self, root, control):
        control.mkdir()
        self.root, self._control = root.resolve(), control
        library = control / "disk.so"
        source = Path(__file__).with_name("disk.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source, "-ldl"], check=True)
        self.environment = {"LD_PRELOAD": str(library), "DISK_ROOT": str(self.root), "DISK_CONTROL": str(control)}
        self.discarded_bytes = 0
        self.settle()

    @contextlib.contextmanager
    def fault(self, name, detail=""):
        """Injects a fault during the block: `full`, `failing-sync` or `ignored-sync`."""
        (self._control / name).write_text(detail)
        try:
            yield
        finally:
            (self._control / name).unlink()

    def kill_at(self, step, count):
        """During the block, the broker dies before the `count`th step whose line contains `step`.

        A line is `sync`, `rename` or `remove`, a path from the data folder or a file's name, and a newline.
        """
        return self.fault("kill-at", f"{count} {step}")

    def settle(self):
        """Treats everything that has been written as synced."""
        (self._control / "events").write_text("")
        self._sizes = {path: path.stat().st_size for path in self._files()}
        self._sync_markers = {path: path.read_bytes() for path in self._sizes if path.name == "last-sync"}

    def cut_power(self, rng=None):
        """Call this after a kill. Each file loses what was not synced or, with `rng`, a random part of that."""
        synced = self._synced_sizes()
        for path in self._files():
            if path.name == "last-sync":
                if not rng or rng.random() < 0.5:
                    path.write_bytes(self._sync_markers.get(path, b""))
                continue
            size = path.stat().st_size
            kept = min(synced.get(path, 0), size)
            if rng:
                kept = rng.choice([kept, rng.randint(kept, size), size])
            self.discarded_bytes += size - kept
            if rng and path.suffix == ".log" and rng.random() < 0.7:
                _lose_pages(path, kept, rng.choice([size, rng.randint(kept, size)]), rng)
            else:
                os.truncate(path, kept)
        self.settle()

    def _synced_sizes(self):
        sizes, failed = dict(self._sizes), set()
        # The kill may have cut the last line short.
        for line in (self._control / "events").read_text().split("\n")[:-1]:
            event, path, detail = line.split("\t")
            if event == "renamed":
                # A log is renamed to be written again from its start.
                sizes[Path(detail)] = 0 if path.endswith(".log") else sizes.get(Path(path), 0)
                moved = [file for file in sizes if Path(path) in file.parents]
                sizes |= {Path(detail) / file.relative_to(path): sizes[file] for file in moved}
            elif event == "failed":
                # Linux drops the pages that it could not write, and a later sync does not bring them back.
                failed.add(path)
            elif path not in failed:
                sizes[Path(path)] = max(int(detail), sizes.get(Path(path), 0))
        return sizes

    def _files(self):
        """The store's files, without a snapshot's hard links to them."""
        return sorted(
            path for path in self.root.glob("**/store/**/*") if path.is_file() and "snapshot" not in path.parts
        )


def _lose_pages(log, start, end, rng):
    """A log keeps its length, and the lost part reads as zeros or as what the file held before it was recycled."""
    with log.open("r+b") as file:
        file.seek(start)
        file.write(rng.choice([bytes, rng.randbytes])(end - start))


@contextlib.contextmanager
def mounted(path, *arguments):
    """Mounts something at `path` in a mount namespace of its own, and yields the way there from outside."""
    command = ["unshare", "-rm", "sh", "-c", 'mount "$@" && echo mounted && cat', "sh", *arguments, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        if not owner.stdout.readline():
            pytest.skip("this user may not make a mount namespace")
        yield Path(f"/proc/{owner.pid}/root{path}")


def size_of(folder):
    """The total size of a folder whose files may be deleted meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total
