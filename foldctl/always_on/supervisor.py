"""The login service's process, which is the same on every system.

It holds the port and lends it to one server after another, so a connection made between two servers waits for the next.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import Timeout

from foldctl import boot, home, server
from foldctl.always_on import environment, records

if TYPE_CHECKING:
    from foldctl.always_on.standby import Standby

WATCH_SECONDS = 0.1
SETTLED_SECONDS = 30  # a server that lived this long is replaced without a pause
PATIENCE_SECONDS = 30  # how long requests wait for a server: passing through costs a folded session more than a wait
PROBE_SECONDS = 2
MOST_MISSES = 3  # of five seconds each. They are counted, not timed, since a laptop may sleep in between.
log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, record: Path, service: records.Service) -> None:
        self.record = record
        self.service = service
        self.listener: socket.socket | None = None
        self.standby: Standby | None = None
        self.child: subprocess.Popen[bytes] | None = None
        self.has_started = False  # whether that child has ever been ready
        self.last_ready = time.monotonic()
        self.misses = 0
        self.signalled = False

    def end(self, _number: int, _frame: object) -> None:
        self.signalled = True

    def is_over(self) -> bool:
        return self.signalled or not self.record.exists() or home.is_stopped()

    def keep_running(self) -> None:
        self.standby = _load_standby()
        threading.Thread(target=self._probe, daemon=True).start()
        pause = 0.0
        while not self.is_over() and home.is_supervised():  # its lock goes if the data folder is deleted
            began = time.monotonic()
            if not home.is_running():  # one that was started by hand is left alone
                self._serve()
                has_settled = time.monotonic() - began > SETTLED_SECONDS
                pause = 0 if has_settled else min(2 * pause + WATCH_SECONDS, server.RETRY_SECONDS)
            next_start = time.monotonic() + pause
            while self._watch() and time.monotonic() < next_start:
                pass
        self._wind_up()

    def _serve(self) -> None:
        """Returns when the server has ended, or is to end."""
        if not self.listener:
            with suppress(OSError):  # the server then tries for itself, and its log names the cause
                self.listener = socket.create_server(("127.0.0.1", self.service.port), backlog=socket.SOMAXCONN)
                self.last_ready = time.monotonic()
        self.has_started = False
        try:
            self.child = server.spawn(os.environ, self.service.port, self.listener)
        except OSError:
            log.exception("The server cannot be started")
            self._do_without_server()
            return
        while self.child.poll() is None:
            if not self._watch():
                return
        if not self.has_started and self.child.returncode >= 0:  # being killed says nothing about the next start
            self._do_without_server()

    def _watch(self) -> bool:
        """Looks at the server once, and returns whether to go on."""
        time.sleep(WATCH_SECONDS)
        if self.child and home.is_locked("ready"):
            if not self.has_started:
                self.has_started = True
                self.misses = 0
            self.last_ready = time.monotonic()
            if self.standby:
                self.standby.end()
            if self.misses >= MOST_MISSES:
                self.child.kill()
        elif self.child and time.monotonic() - self.last_ready > PATIENCE_SECONDS:
            self._do_without_server()
        return not self.is_over()

    def _probe(self) -> None:
        """Count unanswered probes. Their path needs no database, whose absence no restart would mend."""
        while not self.is_over():
            self.misses = 0 if server.status_of(f"{self.service.address}/g/") else self.misses + 1
            time.sleep(PROBE_SECONDS)

    def _do_without_server(self) -> None:
        if self.standby and self.listener:
            self.standby.begin(self.listener)
        else:
            self._release_port()  # a refusal is better than a wait with no end

    def _release_port(self) -> None:
        if self.listener:
            self.listener.close()
            self.listener = None

    def _wind_up(self) -> None:
        self._release_port()
        if self.standby:
            self.standby.end()
        if self.child:
            if not (self.has_started and home.is_stopped()):  # else it ends by itself, gently on Windows too
                self.child.terminate()
            self.child.wait()
        if self.standby:
            self.standby.wait()


def _load_standby() -> "Standby | None":
    """Load the standby gateway before it is needed, since an upgrade that breaks the server may break it too."""
    try:
        boot.set_up_django()

        from foldctl.always_on.standby import Standby

        return Standby()
    except Exception:
        log.exception("Requests cannot be passed on if the server does not start")
        return None


def run(record: Path) -> None:
    """Returns, for an exit status of 0, when the service manager is not to start it again."""
    if not (service := records.load(record, records.Service)):
        return
    env = environment.for_server(service, os.environ)
    os.environ.clear()
    os.environ.update(env)
    supervisor = Supervisor(record, service)
    signal.signal(signal.SIGTERM, supervisor.end)
    signal.signal(signal.SIGINT, supervisor.end)
    home.set_stopped(False)
    while not supervisor.is_over():  # a second one waits its turn
        with suppress(Timeout), home.lock("service", timeout=WATCH_SECONDS):
            supervisor.keep_running()
            if not supervisor.is_over():  # a new data folder has another secret key
                os.execv(sys.executable, server.service_command())
