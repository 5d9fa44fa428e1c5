"""File sources in a running broker."""

import json
import os
import shutil

import pytest

from api.client import Api
from harness import epoch_ms, policy, texts, wait_until
from reliability.disk import Disk

from .test_file_formats import encoded, source

QUEUE = "/queue/q"


def table(count, word="row"):
    return "n,word\n" + "".join(f"{number},{word}\n" for number in range(1, count + 1))


def numbered(count, word="row"):
    return [(str(number), {"n": str(number), "word": word}) for number in range(1, count + 1)]


class Inbox:
    """A folder, and the broker that loads it."""

    def __init__(self, folder, start_broker):
        self.folder, self.start_broker = folder, start_broker
        folder.mkdir()

    def config(self, before="", **keys):
        return before + source(**{"directory": str(self.folder), "interval": "50ms", "stable_for": "0s", **keys})

    def start(self, before="", clock=None, env=None, **keys):
        self.broker = self.start_broker(self.config(before, **keys), clock, env)
        self.api = Api(self.broker)

    def drop(self, name, content, modified=None):
        """Puts a file into the folder atomically."""
        hidden = self.folder / ".incoming"
        hidden.write_bytes(encoded(content))
        if modified:
            os.utime(hidden, (modified, modified))
        return hidden.rename(self.folder / name)

    def names(self, shelf=""):
        return sorted(path.name for path in (self.folder / shelf).iterdir() if path.is_file())

    def status(self):
        return self.api.get("/connectors/in")

    def control(self, verb):
        return self.api.expect(200, "POST", f"/connectors/in/{verb}").json

    def wait_for(self, reason="", **counters):
        def reached():
            status = self.status()
            return status if reason in status["reason"] and counters.items() <= status["counters"].items() else None

        return wait_until(reached, lambda: f"{reason!r} and {counters} in {self.status()}")

    def take(self):
        consumer = self.broker.consumer(QUEUE)
        messages = consumer.drain(QUEUE)
        consumer.disconnect()
        return messages

    def records(self):
        return [(message["record_number"], json.loads(message.body)) for message in self.take()]


@pytest.fixture
def inbox(tmp_path, start_broker):
    return Inbox(tmp_path / "inbox", start_broker)


def test_files_are_loaded_oldest_first_and_put_in_done(inbox):
    inbox.drop("a new\n:one.CSV", table(1, "new"), modified=2000)
    inbox.drop("b.csv", table(2, "old"), modified=1000)
    inbox.start(pattern="*.csv", external_system="ERP")
    status = inbox.wait_for("waiting for files", files=2, messages=3, failures=0)
    assert (status["kind"], status["source"], status["queue"]) == ("file_source", f"{inbox.folder}/*.csv", "q")
    inbox.broker.restart(kill=True)
    messages = inbox.take()
    assert [(message["file_name"], message["record_number"], message.text) for message in messages] == [
        ("b.csv", "1", '{"n":"1","word":"old"}'),
        ("b.csv", "2", '{"n":"2","word":"old"}'),
        ("a new\n:one.CSV", "1", '{"n":"1","word":"new"}'),
    ]
    assert (messages[0]["external_system"], messages[0]["content-type"]) == ("ERP", "application/json")
    assert (inbox.names(), inbox.names("done")) == ([], ["a new\n:one.CSV", "b.csv"])


def test_a_whole_file_keeps_its_bytes(inbox):
    inbox.start(format="whole", content_type="application/pdf")
    inbox.drop("scan", content := b"\xef\xbb\xbf\r\n" + bytes(range(256)))
    inbox.wait_for(files=1)
    [message] = inbox.take()
    assert (message.body, message["content-type"]) == (content, "application/pdf")


def test_only_plain_files_that_are_meant_for_it_are_taken(inbox, tmp_path):
    others = [".hidden", "~$book.csv", "a.csv.part", "b.TMP", "c.csv~", "Thumbs.db"]
    for name in others:
        inbox.drop(name, "ignored", modified=1000)
    (tmp_path / "outside").write_text("ignored")
    (inbox.folder / "link").symlink_to(tmp_path / "outside")
    (inbox.folder / "folder").mkdir()
    os.mkfifo(inbox.folder / "pipe")
    inbox.drop("real", "taken")
    inbox.start(format="whole")
    inbox.wait_for("waiting for files", files=1, failures=0)
    assert texts(inbox.take()) == ["taken"]
    assert inbox.names() == sorted([*others, "link"])


def test_a_file_waits_until_it_has_stopped_growing(inbox):
    file = inbox.drop("t.csv", table(2)[:-3], modified=1000)
    inbox.start(stable_for="1h")
    inbox.wait_for('"t.csv" has stopped growing', messages=0)
    file.write_text(table(3))
    inbox.broker.restart(config=inbox.config(stable_for="200ms"))
    inbox.wait_for(files=1)
    assert inbox.records() == numbered(3)


def test_a_file_that_grows_while_it_is_loaded_gives_each_record_once(inbox):
    file = inbox.drop("t.csv", table(6))
    inbox.start(policy(max_length=4))
    inbox.wait_for("is full", messages=4)
    with file.open("a") as writer:
        writer.write("7,row\n")
    consumer = inbox.broker.consumer(QUEUE)
    assert [json.loads(message.body) for message in consumer.take(7)] == [row for _, row in numbered(7)]
    inbox.wait_for(files=1, messages=7)


def test_a_bad_file_goes_to_error_with_a_note_and_the_next_is_loaded(inbox):
    inbox.drop("bad.csv", bad := table(2) + "3\n4,row\n", modified=1000)
    inbox.drop("good.csv", table(1, "good"))
    inbox.start()
    status = inbox.wait_for(files=1, given_up=1, failures=1, messages=1)
    assert status["last_error"].startswith('"bad.csv" was moved to error/ with none of its records sent: line 4: ')
    assert inbox.records() == numbered(1, "good")
    assert (inbox.folder / "error/bad.csv").read_text() == bad
    _, fault, sent, _ = (inbox.folder / "error/bad.csv.error.txt").read_text().splitlines()
    assert fault.startswith("line 4: the row has 1 value where the header on line 1 has 2")
    assert sent == "records sent: 0"


@pytest.mark.parametrize(
    ("format", "start", "record", "fault", "end"),
    [
        ("csv", "n,word\n", "1,a\n", "2\n", ""),
        ("flat", "S,V,,EN\nn,word\n", "1,a\n", "2\n", ""),
        ("jsonl", "", "{}\n", "{\n", ""),
        ("xml", "<s>", "<a/>\n", "<a>", "</s>"),
    ],
    ids=["csv", "flat", "jsonl", "xml"],
)
def test_a_file_with_a_late_error_sends_nothing_until_it_is_fixed(inbox, format, start, record, fault, end):
    inbox.start(format=format)
    inbox.drop("t", start + record * 5000 + fault + end)
    assert inbox.wait_for(given_up=1)["counters"]["messages"] == 0
    inbox.drop("t", start + record * 5001 + end)
    inbox.wait_for(files=1, messages=5001)
    assert inbox.broker.metric("belfry_queue_messages", queue="q") == 5001


def test_an_error_that_is_added_while_a_file_is_loaded_ends_it_there(inbox):
    file = inbox.drop("t.csv", table(6))
    inbox.start(policy(max_length=4))
    inbox.wait_for("is full", messages=4)
    inbox.broker.stop()
    with file.open("a") as writer:
        writer.write("bad\n")
    inbox.broker.start()
    inbox.wait_for(given_up=1, messages=0)
    assert "records sent: 4" in (inbox.folder / "error/t.csv.error.txt").read_text()
    assert inbox.records() == numbered(4)


@pytest.mark.parametrize("name", ["t.csv", "é" * 125 + ".csv"], ids=["short", "long"])
def test_a_name_that_comes_again_is_loaded_anew_and_overwrites_nothing(inbox, name):
    inbox.start()
    for count in range(1, 4):
        inbox.drop(name, table(2), modified=1_800_000_000)
        inbox.wait_for(files=count)
        inbox.drop(name, "", modified=1_800_000_000)
        inbox.wait_for(given_up=count)
    assert inbox.records() == numbered(2) * 3
    done = inbox.names("done")
    assert len(done) == 3
    assert inbox.names("error") == sorted(done + [f"{kept}.error.txt" for kept in done])
    assert name != "t.csv" or done == ["t.20270115T080000Z-2.csv", "t.20270115T080000Z.csv", "t.csv"]


def test_sigkill_while_a_file_is_loading_neither_loses_nor_repeats(inbox):
    """Small transactions keep it busy, and the queue's limit keeps it from finishing before the kill."""
    limits, count = '[limits]\nmax_transaction_size = "16KiB"\n', 9000
    file = inbox.drop("t.csv", table(count))
    inbox.start(limits + policy(max_length=count - 1))
    for _ in range(4):
        wait_until(lambda: (status := inbox.status())["counters"]["messages"] or "is full" in status["reason"], "work")
        inbox.broker.restart(kill=True)
        assert file.exists()
    inbox.broker.restart(kill=True, config=inbox.config())
    inbox.wait_for(files=1)
    assert inbox.records() == numbered(count)


@pytest.mark.parametrize(
    ("format", "content", "body"),
    [
        ("jsonl", "".join(f"[{number}]\r\n" for number in range(9)), "[{}]"),
        ("xml", '<s xmlns="u">' + "".join(f"<a>{number}</a>" for number in range(9)) + "</s>", '<a xmlns="u">{}</a>'),
        ("flat", ("S,V,,EN\nn\n" + "\n".join(map(str, range(9)))).encode("utf-16"), '{{"n":"{}"}}'),
    ],
    ids=["jsonl", "xml", "flat"],
)
def test_each_format_resumes(inbox, format, content, body):
    inbox.drop("t", content)
    inbox.start(policy(max_length=4), format=format)
    inbox.wait_for("is full", messages=4)
    inbox.broker.restart(kill=True, config=inbox.config(format=format))
    inbox.wait_for(files=1, messages=5)
    assert texts(inbox.take()) == [body.format(number) for number in range(9)]


def restore(inbox, file):
    shutil.copy2(file, inbox.folder / ".copy").rename(file)


@pytest.mark.parametrize(
    ("change", "rest"),
    [
        (lambda inbox, _: inbox.drop("older.csv", table(1, "old"), 1000), numbered(6)[4:] + numbered(1, "old")),
        (lambda _, file: file.write_text(table(8)), numbered(8)[4:]),
        (lambda _, file: file.rename(file.with_name("u.csv")), numbered(6)[4:]),
        (restore, numbered(6)[4:]),
        (lambda _, file: file.write_text(table(6, "new")), numbered(6, "new")),
        (lambda _, file: file.write_text(table(2)), numbered(2)),
        (lambda inbox, file: inbox.drop(file.name, table(7)), numbered(7)),
    ],
    ids=["an older file came", "grown", "renamed", "restored", "overwritten", "shortened", "replaced"],
)
def test_only_the_file_that_was_begun_resumes(inbox, change, rest):
    file = inbox.drop("t.csv", table(6))
    inbox.start(policy(max_length=4))
    inbox.wait_for("is full", messages=4)
    inbox.broker.kill()
    change(inbox, file)
    inbox.broker.config_file.write_text(inbox.config())
    inbox.broker.start()
    inbox.wait_for("waiting for files", messages=len(rest))
    assert inbox.records() == numbered(4) + rest


@pytest.mark.parametrize(("shelf", "ending", "sent"), [("done", "", 3), ("error", "bad\n", 0)])
def test_sigkill_between_the_last_commit_and_the_move(inbox, shelf, ending, sent):
    (inbox.folder / shelf).write_text("a file in the folder's place")
    inbox.drop("t.csv", table(3) + ending)
    inbox.start(pattern="*.csv")
    assert inbox.wait_for('"t.csv" cannot be moved', messages=sent, files=0, given_up=0)["state"] == "retrying"
    inbox.broker.restart(kill=True)
    inbox.wait_for("cannot be moved", messages=0)
    (inbox.folder / shelf).unlink()
    inbox.wait_for("waiting for files", messages=0)
    assert "t.csv" in inbox.names(shelf)
    assert inbox.records() == numbered(sent)
    assert not ending or "records sent: 0" in (inbox.folder / "error/t.csv.error.txt").read_text()

    if ending:
        (inbox.folder / shelf / "t.csv").write_text(table(3))
    (inbox.folder / shelf / "t.csv").rename(inbox.folder / "t.csv")
    inbox.wait_for(messages=3)


@pytest.mark.rocksdb("writes to the data folder are lost or fail")
def test_a_file_that_is_put_back_after_a_crash_during_its_move_is_loaded_again(inbox, tmp_path):
    """The crash comes after the file has left the folder, and before the store knows that."""
    disk = Disk(tmp_path / "broker0/data", tmp_path / "disk")
    (inbox.folder / "done").write_text("a file in the folder's place")
    file = inbox.drop("t.csv", table(3))
    os.link(file, same_file := tmp_path / "same")
    inbox.start(pattern="*.csv", env=disk.environment)
    inbox.wait_for('"t.csv" cannot be moved', messages=3)
    with disk.fault("failing-sync"):
        (inbox.folder / "done").unlink()
        wait_until(lambda: not file.exists(), "the file to leave the folder")
        inbox.broker.kill()
    disk.cut_power()
    same_file.rename(file)
    inbox.broker.start()
    inbox.wait_for("waiting for files", files=1)
    assert inbox.records() == numbered(3) * 2
    assert len(inbox.names("done")) == len(list((inbox.folder / "done").iterdir())) == 2


@pytest.mark.parametrize("on_full", ["block", "refuse"])
@pytest.mark.parametrize("limit", [{"max_length": 5}, {"max_bytes": "120B"}], ids=["length", "bytes"])
def test_a_full_queue_holds_a_file_up_and_is_not_its_fault(inbox, on_full, limit):
    inbox.drop("t.csv", table(12))
    inbox.start(policy(on_full=on_full, **limit))
    assert inbox.wait_for('queue "q" is full: 5 records of "t.csv" sent', messages=5)["state"] == "waiting"
    assert inbox.control("deactivate")["state"] == "inactive"
    inbox.control("activate")
    consumer = inbox.broker.consumer(QUEUE)
    assert [message["record_number"] for message in consumer.take(12)] == [str(number) for number in range(1, 13)]
    inbox.wait_for(files=1, messages=12, failures=0)


def test_a_record_that_fits_no_transaction_is_an_error(inbox):
    inbox.drop("t.csv", table(1) + f"2,{'x' * 2000}\n")
    inbox.start('[limits]\nmax_transaction_size = "1KiB"\n')
    error = inbox.wait_for(given_up=1, messages=0)["last_error"]
    assert "line 3" in error
    assert "max_transaction_size" in error


def test_a_missing_folder_is_shown_and_waited_for(inbox):
    inbox.folder.rmdir()
    inbox.start()
    assert inbox.wait_for("cannot be read: No such file or directory")["state"] == "retrying"
    assert not inbox.folder.exists()
    inbox.folder.mkdir()
    inbox.drop("t.csv", table(1))
    inbox.wait_for("waiting for files", files=1, given_up=0)


def test_an_inactive_source_waits_for_an_operator(inbox):
    inbox.drop("t.csv", table(1))
    inbox.start(active=False)
    assert (inbox.status()["state"], inbox.names()) == ("inactive", ["t.csv"])
    inbox.control("activate")
    inbox.wait_for(files=1)


def test_cron_loads_at_its_tick_and_finishes_a_run_after_a_crash(inbox, clock):
    keys = {"interval": None, "cron": "0 12 * * *", "timezone": "Europe/Berlin", "stable_for": "100ms"}
    inbox.drop("t.csv", table(3))
    inbox.start(policy(max_length=2), clock, **keys)
    assert inbox.wait_for("its next run", messages=0)["next_run_at"] == epoch_ms("2030-01-07T11:00:00Z")
    clock.set("2030-01-07T11:00:00Z")
    inbox.wait_for("is full", messages=2)
    inbox.broker.restart(kill=True, config=inbox.config(**keys))
    assert inbox.wait_for("its next run", files=1)["next_run_at"] == epoch_ms("2030-01-08T11:00:00Z")
    assert inbox.records() == numbered(3)
