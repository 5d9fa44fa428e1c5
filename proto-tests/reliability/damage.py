"""A data folder with every kind of file, and what must hold once one of them is damaged."""

import re
import shutil

from api.client import Api
from harness import Refused, browse_jobs, run_belfry, wait_until

from .checker import Ledger

KINDS = ["*.log", "*.sst", "*.blob", "MANIFEST-*", "CURRENT", "OPTIONS-*", "IDENTITY", "LOCK", "LOG", "last-sync"]
HOLDS_MESSAGES = (".log", ".sst", ".blob")
JOBS = "jobs"


def flip(path, rng):
    content = bytearray(path.read_bytes() or b"\0")
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def lose(path, rng):
    path.unlink()


def shorten(path, rng):
    content = path.read_bytes()
    path.write_bytes(content[: rng.randrange(len(content) or 1)])


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


class Specimen:
    """A data folder to damage. Half of its messages are in table and blob files, and half in the log."""

    def __init__(self, new_broker):
        self.broker = new_broker().start()
        self.salvaged = new_broker("salvaged")
        self.ledgers = {"a": Ledger(), "b": Ledger(), JOBS: Ledger()}
        self._fill()
        self.broker.restart()
        self._fill()
        self.broker.kill()
        self._original = self.broker.data_dir.rename(self.broker.folder / "sound")

    def _fill(self):
        client = self.broker.stomp()
        for queue, ledger in self.ledgers.items():
            numbers = [ledger.send() for _ in range(100)]
            headers = {"AMQ_SCHEDULED_DELAY": 36_000_000} if queue == JOBS else {}
            client.send_many(f"/queue/{queue}", [(ledger.body(n), {"BELFRY_DEDUP_ID": n, **headers}) for n in numbers])
            ledger.confirmed.update(numbers)

    def files(self, kind):
        """The files that match a pattern, largest first."""
        found = sorted(self._original.rglob(kind), key=lambda path: -path.stat().st_size)
        assert found, kind
        return [path.relative_to(self._original) for path in found]

    def try_out(self, file, damage, rng):
        """Damages a copy of the file. Returns `intact` or `refused`, and how many messages salvage lost."""
        for broker in (self.broker, self.salvaged):
            shutil.rmtree(broker.data_dir, ignore_errors=True)
        shutil.copytree(self._original, self.broker.data_dir)
        damage(self.broker.data_dir / file, rng)
        outcome = self._serve()
        lost = self._salvage()
        assert not lost or (outcome == "refused" and file.suffix in HOLDS_MESSAGES), (file, outcome, lost)
        return outcome, lost

    def _serve(self):
        seen = len(self.broker.log)
        if not self.broker.start_or_refuse():
            return "refused"
        try:
            jobs = Api(self.broker).items("/jobs")
            if any("damaged" in (job.get("error") or "") for job in jobs):
                wait_until(lambda: "a job is set aside" in self.broker.log[seen:], "the damage to be logged")
                return "refused"
            client = self.broker.stomp()
            found = {queue: client.browse(f"/queue/{queue}") for queue in "ab"} | {JOBS: browse_jobs(self.broker, 200)}
        except (Refused, ConnectionError):
            assert "damaged" in self.broker.log[seen:]
            return "refused"
        finally:
            self.broker.end()
        assert [self.ledgers[queue].verdict(frames).faults for queue, frames in found.items()] == [{}] * 3
        return "intact"

    def _salvage(self):
        before = snapshot(self.broker.data_dir)
        status, report = run_belfry("salvage", self.broker.data_dir, self.salvaged.data_dir)
        assert status in (0, 9), report
        assert snapshot(self.broker.data_dir) == before
        api, client = Api(self.salvaged.start()), self.salvaged.stomp()
        found = {queue: [] for queue in "ab"} | {JOBS: browse_jobs(self.salvaged)}
        assert f"jobs: {len(found[JOBS])} recovered" in report
        for name, count in re.findall(r"queue (\S+): (\d+) recovered", report):
            frames = client.browse(f"/queue/{name}")
            assert len(frames) == int(count) == api.get(f"/queues/{name}")["messages"]["ready"], report
            for frame in frames:
                found[frame["destination"].removeprefix("/queue/")].append(frame)
        self.salvaged.stop()
        verdicts = [self.ledgers[queue].verdict(frames) for queue, frames in found.items()]
        assert all(verdict.faults.keys() <= {"lost"} for verdict in verdicts), report
        lost = sum(len(verdict.lost) for verdict in verdicts)
        assert not lost or (status == 9 and "damage: " in report), report
        return lost
