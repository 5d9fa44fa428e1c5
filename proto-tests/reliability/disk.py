"""A disk that can lose power, fill up or fail its syncs, by way of disk.c."""

import contextlib
import os
import subprocess
from pathlib import Path


class Disk:
    """A simulated disk. It assumes that files only grow, except `last-sync`, and that folders are always synced."""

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
    def fault(self, name):
        """Injects a fault during the block: `full`, `failing-sync` or `ignored-sync`."""
        (self._control / name).touch()
        try:
            yield
        finally:
            (self._control / name).unlink()

    def settle(self):
        """Treats everything that has been written as synced."""
        (self._control / "events").write_text("")
        self._sizes = {path: path.stat().st_size for path in self._files()}
        self._sync_markers = {path: path.read_bytes() for path in self._sizes if path.name == "last-sync"}

    def cut_power(self, rng=None):
        """Call this after a kill. Each file loses what was not synced or, with `rng`, a random part of that."""
        synced, has_lost_log = self._synced_sizes(), False
        for path in self._files():
            if path.name == "last-sync":
                if not rng or rng.random() < 0.5:
                    path.write_bytes(self._sync_markers.get(path, b""))
                continue
            size = path.stat().st_size
            kept = min(synced.get(path, 0), size)
            # The older log's pages have been dirty for longer, so they are written first.
            if rng and not (path.suffix == ".log" and has_lost_log):
                kept = rng.choice([kept, rng.randint(kept, size), size])
            has_lost_log |= path.suffix == ".log" and kept < size
            self.discarded_bytes += size - kept
            os.truncate(path, kept)
        self.settle()

    def _synced_sizes(self):
        sizes, failed = dict(self._sizes), set()
        # The kill may have cut the last line short.
        for line in (self._control / "events").read_text().split("\n")[:-1]:
            event, path, detail = line.split("\t")
            if event == "renamed":
                sizes[Path(detail)] = sizes.get(Path(path), 0)
            elif event == "failed":
                # Linux drops the pages that it could not write, and a later sync does not bring them back.
                failed.add(path)
            elif path not in failed:
                sizes[Path(path)] = max(int(detail), sizes.get(Path(path), 0))
        return sizes

    def _files(self):
        """The store's files, without a snapshot's hard links to them."""
        return sorted(path for path in self.root.glob("store/**/*") if path.is_file() and "snapshot" not in path.parts)


def size_of(folder):
    """The total size of a folder whose files may be deleted meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total
