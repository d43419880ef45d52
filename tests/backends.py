"""A private PostgreSQL and Redis, on free loopback ports.

`python -m tests.backends make test` runs a command with TEST_POSTGRES_URL and TEST_REDIS_URL naming them.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.server import until

DEBIAN = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
PATH = os.pathsep.join([*map(str, reversed(DEBIAN)), os.environ["PATH"]])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    found = shutil.which(name, path=PATH)
    assert found, f"{name} is not installed (Debian: postgresql, redis-server)."
    return found


class Backend:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="foldctl-backend-"))
        self.port = free_port()
        self.password = secrets.token_hex(16)
        self.prepare()
        return self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder, **self.account)
        until(self.answers, 60)
        return self

    def stop(self):
        """As a crash would."""
        self.process.send_signal(self.CRASH)
        self.process.wait()

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Backend):
    CRASH = signal.SIGQUIT  # no checkpoint is made, so the next start recovers from the log

    def prepare(self):
        self.account = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        (self.folder / "password").write_text(self.password)
        if self.account:
            shutil.chown(self.folder, "nobody")
        options = "-D data -U foldctl --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync"
        subprocess.run(
            [program("initdb"), *options.split()], cwd=self.folder, check=True, capture_output=True, **self.account
        )
        self.command = [
            program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-N",
            "300",
        ]
        self.url = f"postgres://foldctl:{self.password}@127.0.0.1:{self.port}"

    def answers(self):
        try:
            psycopg.connect(f"{self.url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Backend):
    CRASH = signal.SIGKILL

    def prepare(self):
        self.account = {}
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass {self.password} --databases 64 --save"
        self.command = [program("redis-server"), *options.split(), ""]
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}"

    def answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


def new_database(server_url):
    """The URL of an empty database on that server."""
    name = f"foldctl_{secrets.token_hex(6)}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with Postgres() as postgres, Redis() as broker:
        urls = {"TEST_POSTGRES_URL": postgres.url, "TEST_REDIS_URL": broker.url}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | urls))
