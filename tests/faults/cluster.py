"""foldctl's processes, under a supervisor that starts again whatever has died."""

import os
import signal
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.backends import free_port
from tests.server import until


class Process:
    def __init__(self, folder, *arguments):
        self.log = folder / f"{arguments[0]}-{id(self):x}.log"
        self.arguments = arguments
        self.process = None

    def revive(self):
        if self.process is None or self.process.poll() is not None:
            self.end()
            with self.log.open("a") as log:
                command = [sys.executable, "-m", "foldctl", *self.arguments]
                self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, start_new_session=True)

    def end(self):
        """`kill -9` for it and its children."""
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def children(self):
        try:
            return list(
                map(int, Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split())
            )
        except OSError:
            return []


class Web(Process):
    def __init__(self, folder):
        port = free_port()
        super().__init__(folder, "serve", "--port", str(port))
        self.url = f"http://127.0.0.1:{port}"

    def ready(self):
        try:
            return urllib.request.urlopen(f"{self.url}/healthz", timeout=30).status == 200
        except OSError:
            return False


class Cluster:
    """The commands are those of compose.yaml, and take their settings from this process's environment."""

    def __init__(self, folder, team):
        self.webs = [Web(folder) for _ in range(2 if team else 1)]
        self.workers = [Process(folder, "worker", "--no-scheduler") for _ in range(2 * team)]
        self.scheduler = Process(folder, "scheduler") if team else None
        self.processes = [*self.webs, *self.workers, *filter(None, [self.scheduler])]
        self.lock = threading.Lock()
        self.stopping = threading.Event()

    def kill(self, process):
        with self.lock:
            process.end()

    def wait_until_ready(self):
        until(lambda: all(web.ready() for web in self.webs) and all(worker.children for worker in self.workers), 180)

    def __enter__(self):
        self.supervisor = threading.Thread(target=self._supervise)
        self._revive()  # all at once, on an empty database, so that they race to migrate
        self.supervisor.start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.supervisor.join()
        for process in self.processes:
            process.end()

    def _supervise(self):
        while not self.stopping.wait(0.1):
            self._revive()

    def _revive(self):
        with self.lock:
            for process in self.processes:
                process.revive()
