"""The server behind `foldctl run`: found or started, and started again if it dies."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import msgspec
from filelock import Timeout

from foldctl import home
from sessions.errors import Refused
from sessions.services.policy.network import bundles, trust

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from sessions.services.reports.reachability import Report

FOLDCTL = (sys.executable, "-P", "-m", "foldctl")  # -P keeps the user's project off the import path
START_SECONDS = 60
STOP_SECONDS = 15
WATCH_SECONDS = 0.5
REPORT_SECONDS = 20
RESTART = "After `foldctl stop`, the next `foldctl run` starts it with that shell's settings."


def is_ours_to_start() -> bool:
    """A team's server is started by its operator."""
    return not (os.environ.get("FOLDCTL_URL") or os.environ.get("REDIS_URL"))


def is_running() -> bool:
    """Whether a server holds this data folder. Something else may be listening at its last address."""
    try:
        with home.lock("serve", timeout=0):
            return False
    except Timeout:
        return True


def status_of(url: str, timeout: float = 5) -> int | None:
    return _get(url, {}, timeout)[0]


def network_report(user: "User", probe: bool) -> "Report | None":
    """None from a server that is away, or was started before an upgrade."""
    from sessions.services.reports import reachability

    url = f"{home.address()}/healthz/network{'?probe' if probe else ''}"
    _, body = _get(url, {"authorization": f"Bearer {reachability.pass_for(user)}"}, REPORT_SECONDS)
    try:
        return msgspec.json.decode(body, type=reachability.Report)
    except msgspec.DecodeError:
        return None


def _get(url: str, headers: Mapping[str, str], timeout: float) -> tuple[int | None, bytes]:
    """Without any proxy, since the request carries a token."""
    parts = urlsplit(url)
    target = parts._replace(scheme="", netloc="").geturl()
    try:
        with closing(_connection(parts, timeout)) as connection:
            connection.request("GET", target, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return None, b""


def _connection(parts: SplitResult, timeout: float) -> http.client.HTTPConnection:
    if parts.scheme == "https":
        return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=trust().context)
    return http.client.HTTPConnection(parts.netloc, timeout=timeout)


def takes_token(url: str) -> bool:
    """Asks for an upstream that cannot exist, so that no provider is called."""
    return status_of(url.rpartition("/")[0] + "/-/") != 401


def log_path() -> Path:
    return home.folder() / "server.log"


def ensure(network: Mapping[str, str], port: int | None = None) -> int | None:
    """Returns the process id, if it had to start one. The server outlives the run: other runs and pages use it."""
    with home.lock("start"):
        started = _start(network, port) if is_ours_to_start() and not is_running() else None
        deadline = time.monotonic() + (START_SECONDS if is_ours_to_start() else 0)
        while (status := _has_listened(started) and status_of(f"{home.address()}/healthz")) != 200:
            if started and started.poll() is not None:
                last = log_path().read_text(errors="replace").strip().rpartition("\n")[2]
                raise Refused(f"The server did not start: {last.removeprefix('foldctl: ')} (see {log_path()})")
            if status or time.monotonic() > deadline:
                raise Refused(f"The server at {home.address()} is not ready. `foldctl doctor` may tell why.")
            time.sleep(0.05)
    return started.pid if started else None


def stop() -> bool:
    """Returns whether it has ended; if not, it is letting its streams finish."""
    if not is_ours_to_start():
        raise Refused("A team's server is stopped by whatever started it, such as `docker compose stop`.")
    with home.lock("start"):
        if not is_running() or not status_of(f"{home.address()}/healthz"):  # or the id may be an earlier server's
            raise Refused(f"No server is listening for {home.folder()}.")
        os.kill(home.server_pid(), signal.SIGTERM)
    try:
        with home.lock("serve", timeout=STOP_SECONDS):
            return True
    except Timeout:
        return False


def _has_listened(started: "subprocess.Popen[bytes] | None") -> bool:
    """Until a new server has said where it listens, the address is the last one's."""
    return started is None or b"foldctl is at" in log_path().read_bytes()


def _start(network: Mapping[str, str], port: int | None) -> "subprocess.Popen[bytes]":
    if log_path().exists():
        log_path().replace(log_path().with_suffix(".old.log"))
    log_path().touch(mode=0o600)
    env = {**os.environ, **network}
    paths = {variable: str(path) for variable, path in bundles(env).items()}  # the server runs in another folder
    with log_path().open("ab") as log:
        process = subprocess.Popen(
            [*FOLDCTL, "serve", "--port", str(port or _free_port())],
            env={**env, **paths, "FOLDCTL_HOME": str(home.folder())},
            cwd=home.folder(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # out of reach of the agent's Ctrl-C
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _free_port() -> int:
    """The last one, which agents may still be using, or else any."""
    port = urlsplit(home.address()).port or home.DEFAULT_PORT
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return port
    return 0


@contextmanager
def kept_alive(network: Mapping[str, str]) -> Iterator[None]:
    """A new server must come up on the same port, since the agent has been given it."""
    port = urlsplit(home.address()).port
    over = threading.Event()

    def watch() -> None:
        while is_ours_to_start() and not over.wait(WATCH_SECONDS):
            with home.lock("start"):
                running = is_running()
            if not running:
                with suppress(Refused):  # the agent owns the terminal; the log has the reason
                    ensure(network, port)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
