"""A real PostgreSQL server on loopback."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .broker import reserve_port
from .psql import program
from .waiting import DEADLINE, wait_until

PASSWORD = "secret-of-the-database"


def database_url(*ports: int, password: str = PASSWORD, **parameters: object) -> str:
    """A connection URL for the test database. A parameter that is `None` is left out."""
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    parameters = {"connect_timeout": round(DEADLINE), **parameters}
    query = "&".join(f"{name}={value}" for name, value in parameters.items() if value is not None)
    return f"postgres://belfry:{password}@{hosts}/belfry" + (query and f"?{query}")


class Postgres:
    """A PostgreSQL server with the database `belfry`, whose owner `belfry` has a password and no other rights."""

    def __init__(self) -> None:
        # PostgreSQL will not run as root, and another user cannot enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="belfry-postgres-"))
        self._as_owner: dict[str, Any] = {"cwd": self.folder}
        if os.geteuid() == 0:
            owner = pwd.getpwnam("nobody")
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
            self._as_owner |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        self._data = self.folder / "data"
        self._log_file = self.folder / "log"
        self._placeholder = reserve_port()
        self.port: int = self._placeholder.getsockname()[1]
        self.url = database_url(self.port)
        self._process: subprocess.Popen[bytes] | None = None

    def create(self, **settings: object) -> "Postgres":
        """Makes the database, and starts the server."""
        # SCRAM is slow in a debug build, so only `require_tls` asks for it.
        logins = ["--username=postgres", "--auth-local=trust", "--auth-host=password"]
        self._run("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *logins, self._data)
        self._set(listen_addresses="127.0.0.1", dynamic_shared_memory_type="mmap", **settings)
        self.start()
        self.sql(f"CREATE ROLE belfry LOGIN PASSWORD '{PASSWORD}'", "postgres")
        self.sql("CREATE DATABASE belfry OWNER belfry", "postgres")
        return self

    def copy(self, stopped: "Postgres", **settings: object) -> "Postgres":
        """Starts the server on a copy of another's files, which is far quicker than making the database."""
        subprocess.run(["cp", "--archive", stopped._data, self._data], check=True)
        self._set(**settings)
        self.start()
        return self

    def follow(self, primary: "Postgres", *, synchronous: bool = True) -> "Postgres":
        """Starts the server as a replica of another."""
        shutil.rmtree(self._data, ignore_errors=True)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", f"--pgdata={self._data}"]
        self._run("pg_basebackup", *primary._as_superuser, *options)
        self._set(synchronous_standby_names="")
        self.start()
        if synchronous:
            primary.configure(synchronous_standby_names="*")
        state = "SELECT state, sync_state FROM pg_stat_replication"
        wait_until(lambda: primary.sql(state) == f"streaming|{'sync' if synchronous else 'async'}", "the replica")
        return self

    def promote(self) -> None:
        assert self.sql(f"SELECT pg_promote(true, {DEADLINE:.0f})") == "t"

    def require_tls(self, certificate: Path, key: Path, clients: Path | None = None) -> None:
        """Makes the server require TLS. With the authority `clients`, it requires client certificates too."""
        owner = self.folder.stat()
        for name, source in [("server.crt", certificate), ("server.key", key)]:
            os.chown(shutil.copy(source, self._data / name), owner.st_uid, owner.st_gid)
        method = "scram-sha-256"
        if clients:
            self._set(ssl_ca_file=shutil.copy(clients, self._data / "root.crt"))
            method += " clientcert=verify-ca"
        (self._data / "pg_hba.conf").write_text(f"local all all trust\nhostssl all all 127.0.0.1/32 {method}\n")
        self._set(ssl="on")
        self.stop()
        self.start()

    def configure(self, **settings: object) -> None:
        """Changes settings of a running server."""
        self._set(**settings)
        self.sql("SELECT pg_reload_conf()")

    def _set(self, **settings: object) -> None:
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    # The process

    def start(self) -> None:
        assert self._process is None, "the database is running already"
        command = [str(program("postgres")), "-D", str(self._data), "-k", str(self.folder), "-p", str(self.port)]
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._as_owner
            )
        wait_until(self._is_ready, lambda: f"the database to be ready:\n{self.log[-2000:]}")

    def _is_ready(self) -> bool:
        assert self._process and self._process.poll() is None, f"the database did not start:\n{self.log}"
        return subprocess.run([program("pg_isready"), "--quiet", *self._as_superuser]).returncode == 0

    def stop(self) -> None:
        """An orderly stop, which breaks off all sessions."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """SIGKILL for each of its processes."""
        assert self._process, "the database is not running"
        pid = self._process.pid
        # While it is stopped, it neither starts nor reaps children, so their ids cannot be reused.
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED)
        children = [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if status(stat)[1] == str(pid)]
        for child in children:
            os.kill(child, signal.SIGKILL)
        wait_until(lambda: all(status(Path(f"/proc/{child}/stat"))[0] == "Z" for child in children), "its children")
        self._end(signal.SIGKILL)
        shared_memory = (self._data / "postmaster.pid").read_text().splitlines()[6].split()[1]
        subprocess.run(["ipcrm", "--shmem-id", shared_memory], check=True)

    def _end(self, how: signal.Signals) -> None:
        assert self._process, "the database is not running"
        self._process.send_signal(how)
        self._process.wait(DEADLINE)
        self._process = None

    def close(self) -> None:
        if self._process:
            self._end(signal.SIGQUIT)
        self._placeholder.close()
        shutil.rmtree(self.folder)

    # What its administrator sees

    def sql(self, statement: str, database: str = "belfry") -> str:
        options = ["--no-psqlrc", "--no-align", "--tuples-only", "--dbname", database]
        return self._run("psql", *self._as_superuser, *options, "--command", statement).strip()

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    @property
    def _as_superuser(self) -> list[str]:
        return [f"--host={self.folder}", f"--port={self.port}", "--username=postgres"]

    def _run(self, name: str, *arguments: str | Path) -> str:
        command = [program(name), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * DEADLINE, **self._as_owner)
        assert done.returncode == 0, f"{name} failed: {done.stderr}"
        return str(done.stdout)


@contextlib.contextmanager
def pgbouncer(database: Postgres, **settings: object) -> Iterator[int]:
    """A connection pooler in front of the database. Yields its port."""
    with reserve_port() as placeholder:
        port = placeholder.getsockname()[1]
        users, config, log = (database.folder / f"pgbouncer.{name}" for name in ("users", "ini", "log"))
        users.write_text(f'"belfry" "{PASSWORD}"\n')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": users}
        lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
        config.write_text(f"[databases]\nbelfry = host=127.0.0.1 port={database.port}\n[pgbouncer]\n{lines}")
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", str(config)]
        with log.open("wb") as output, subprocess.Popen(command, stderr=output, **database._as_owner) as process:
            try:
                wait_until(lambda: "process up" in log.read_text(), lambda: f"PgBouncer:\n{log.read_text()}")
                yield port
            finally:
                process.kill()


def status(stat: Path) -> list[str]:
    """A process's state and its parent's id."""
    with contextlib.suppress(OSError):
        return stat.read_text().rpartition(")")[2].split()[:2]
    return ["Z", ""]
