"""The login service's process. It starts a server whenever there is none, in the same way on every system."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from foldctl import home, server
from foldctl.always_on import environment, records

WATCH_SECONDS = 0.2
SETTLED_SECONDS = 30  # a server that lived this long did not fail to start
LONGEST_PAUSE = 10


class Supervisor:
    def __init__(self, record: Path, service: records.Service) -> None:
        self.record = record
        self.service = service
        self.child: subprocess.Popen[bytes] | None = None
        self.signalled = False

    def end(self, _number: int, _frame: object) -> None:
        self.signalled = True
        if self.child:
            self.child.terminate()

    def is_over(self) -> bool:
        return self.signalled or home.is_stopped() or not self.record.exists()

    def keep_running(self) -> None:
        pause = 0.0
        next_start = 0.0
        while not self.is_over():
            if time.monotonic() < next_start or home.is_running():
                time.sleep(WATCH_SECONDS)
                continue
            lived = self._serve()
            pause = 0 if lived > SETTLED_SECONDS else min(2 * pause + WATCH_SECONDS, LONGEST_PAUSE)
            next_start = time.monotonic() + pause

    def _serve(self) -> float:
        began = time.monotonic()
        self.child = server.spawn(environment.for_server(self.service, os.environ), self.service.port)
        if self.signalled:
            self.child.terminate()
        self.child.wait()
        return time.monotonic() - began


def run(record: Path) -> None:
    """Returns, for an exit status of 0, when the service manager is not to start it again."""
    if not (service := records.load(record, records.Service)):
        return
    os.environ["FOLDCTL_HOME"] = str(service.folder)
    supervisor = Supervisor(record, service)
    signal.signal(signal.SIGTERM, supervisor.end)
    signal.signal(signal.SIGINT, supervisor.end)
    home.set_stopped(False)
    while not supervisor.is_over():  # a second one stands by
        with suppress(Timeout), home.lock("service", timeout=WATCH_SECONDS):
            supervisor.keep_running()
