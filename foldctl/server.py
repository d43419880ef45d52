"""The server on this machine: found or started, started again if it dies during a run, and stopped."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

import msgspec

from foldctl import home
from foldctl.always_on import managers, records
from sessions.errors import Refused
from sessions.services.upstreams.network import bundles, trust

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from sessions.services.reports.activity.reachability import NetworkReport

FOLDCTL = (sys.executable, "-P", "-m", "foldctl")  # -P keeps the user's project off the import path
START_SECONDS = 60
MANAGER_SECONDS = 5  # for the system's service manager to start the login service
STOP_SECONDS = 15
WATCH_SECONDS = 0.5
REPORT_SECONDS = 20
RETRY_SECONDS = 10  # the supervisor's longest pause between two starts
NO_SERVER = 502  # what /healthz answers while requests pass through
OLD_LOG = ".old.log"
RESTART = (
    "`foldctl enable` gives the login service this shell's settings. Without that service, `foldctl stop` is enough:"
    " the next `foldctl run` starts a server with its shell's."
)
if sys.platform == "win32":
    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    APART: dict[str, Any] = {"start_new_session": True}  # out of reach of the agent's Ctrl-C


def status_of(url: str, timeout: float = 5) -> int | None:
    return fetch(url, {}, timeout)[0]


def network_report(user: "User", probe: bool) -> "NetworkReport | None":
    """Returns the running server's report, or None if it is away or too old to make one."""
    from sessions.services.reports.activity import reachability

    url = f"{home.address()}/healthz/network{'?probe' if probe else ''}"
    _, body = fetch(url, {"authorization": f"Bearer {reachability.pass_for(user)}"}, REPORT_SECONDS)
    try:
        return msgspec.json.decode(body, type=reachability.NetworkReport)
    except msgspec.DecodeError:
        return None


def fetch(url: str, headers: Mapping[str, str], timeout: float, body: bytes | None = None) -> tuple[int | None, bytes]:
    """Returns the status and body of a GET, or with a body a POST. No proxy is used, since it carries a token."""
    parts = urlsplit(url)
    target = parts._replace(scheme="", netloc="").geturl()
    try:
        with closing(_connection(parts, timeout)) as connection:
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return None, b""


def _connection(parts: SplitResult, timeout: float) -> http.client.HTTPConnection:
    if parts.scheme == "https":
        return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=trust().context)
    return http.client.HTTPConnection(parts.netloc, timeout=timeout)


def takes_token(url: str) -> bool:
    """Whether the gateway accepts this URL's token. It names no real upstream, so no provider is called."""
    return status_of(url.rpartition("/")[0] + "/-/") != 401


def log_path() -> Path:
    return home.folder() / "server.log"


def ensure(network: Mapping[str, str], port: int | None = None) -> int | None:
    """Wait for a server, and return its process id if it had to be started. It outlives this process."""
    with home.lock("start"):
        if not home.is_ours_to_start() or home.is_running():
            _wait_until_ready()
            return None
        home.set_stopped(False)
        if service := records.service_here():  # whose settings count, since enabled agents send their keys there
            if not home.is_supervised():
                check_free(service.port)
            start_service(service)
            return home.server_pid()
        started = spawn({**os.environ, **network}, port or free_port())
        threading.Thread(target=started.wait, daemon=True).start()
        _soon(lambda: _has_listened() or started.poll() is not None, START_SECONDS)
        _wait_until_ready(lambda: started.poll() is not None)
        return started.pid


def start_service(service: records.Service) -> bool:
    """Returns False if the system's service manager did not start it, and its command was run from here instead."""
    home.set_stopped(False)
    if not home.is_running():
        home.set_address(service.address)
    managed = home.is_supervised() or (managers.for_system().start() and _soon(home.is_supervised, MANAGER_SECONDS))
    if not managed:
        quiet = subprocess.DEVNULL
        subprocess.Popen(service_command(), cwd=home.folder(), stdin=quiet, stdout=quiet, stderr=quiet, **APART)
    # The supervisor takes the lock for an instant too, to see whether it is free. Only a server keeps it.
    patience = RETRY_SECONDS + MANAGER_SECONDS if home.is_passing_through() else START_SECONDS
    _soon(lambda: home.is_supervised() and home.is_locked("serve", patience=0.5), patience)
    _wait_until_ready(lambda: not home.is_running())
    return managed


def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def service_command() -> list[str]:
    return [*FOLDCTL, "service", str(home.service_record())]


def _wait_until_ready(has_ended: Callable[[], bool] = lambda: False) -> None:
    deadline = time.monotonic() + (START_SECONDS if home.is_ours_to_start() else 0)
    while not has_ended():
        status = status_of(f"{home.address()}/healthz")
        if status == 200:
            return
        if status == NO_SERVER and home.is_ours_to_start() and not home.is_running():
            break
        if status not in (None, NO_SERVER) or time.monotonic() > deadline:
            raise Refused(f"The server at {home.address()} is not ready. `foldctl doctor` may tell why.")
        time.sleep(0.05)
    raise Refused(f"The server did not start: {last_words()}")


def last_words() -> str:
    """Returns the log's last line and its path. Between two tries at starting, that is the earlier log's."""
    for path in (log_path(), log_path().with_suffix(OLD_LOG)):
        with suppress(OSError, IndexError):
            last = path.read_text(errors="replace").strip().splitlines()[-1]
            return f"{last.removeprefix('foldctl: ')} (see {path})"
        if not home.is_passing_through():
            break
    return f"it said nothing (see {log_path()})"


def stop() -> bool:
    """Stop the server, and return whether it has ended. If not, it is letting its streams finish."""
    if not home.is_ours_to_start():
        raise Refused("A team's server is stopped by whatever started it, such as `docker compose stop`.")
    with home.lock("start"):
        if not home.is_running() and not home.is_supervised():
            raise Refused(f"No server is listening for {home.folder()}.")
        home.set_stopped(True)
        # Earlier versions do not look for that file. Until a server answers, the id may be the one before's.
        if (
            sys.platform != "win32"
            and home.is_running()
            and status_of(f"{home.address()}/healthz") not in (None, NO_SERVER)
        ):
            with suppress(ProcessLookupError):
                os.kill(home.server_pid(), signal.SIGTERM)
    return not (home.is_locked("serve", STOP_SECONDS) or home.is_locked("service", STOP_SECONDS))


def makes_way() -> bool:
    """Whether an earlier version's server ends by itself, as the login service's does once it is idle."""
    earlier = home.server_pid()
    return home.is_supervised() and _soon(lambda: not home.is_running() or home.server_pid() != earlier, STOP_SECONDS)


def _has_listened() -> bool:
    """Whether the new server has stored its address. Until then, `home.address` is the last server's."""
    return b"foldctl is at" in log_path().read_bytes()


def spawn(env: Mapping[str, str], port: int, listener: socket.socket | None = None) -> "subprocess.Popen[bytes]":
    with suppress(FileNotFoundError, PermissionError):  # Windows will not move a file that someone is reading
        log_path().replace(log_path().with_suffix(OLD_LOG))
    log_path().touch(mode=0o600)
    paths = {variable: str(path) for variable, path in bundles(env).items()}  # the server runs in another folder
    command = [*FOLDCTL, "serve", "--port", str(port)]
    if listener:
        listener.set_inheritable(True)
        command += ["--listener", str(listener.fileno())]
    with log_path().open("wb") as log:
        return subprocess.Popen(
            command,
            close_fds=listener is None,  # Windows has no `pass_fds`
            env={**env, **paths, "FOLDCTL_HOME": str(home.folder())},
            cwd=home.folder(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **APART,
        )


def last_port() -> int:
    return urlsplit(home.address()).port or home.DEFAULT_PORT


def free_port() -> int:
    """Returns the last port if it is free, since agents may still be using it, and otherwise any free one."""
    with suppress(OSError), socket.create_server(("127.0.0.1", last_port())):
        return last_port()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        advice = "Free it, or give the login service another with `foldctl enable --port`."
        raise Refused(f"Port {port} cannot be used: {error.strerror}. {advice}") from None


@contextmanager
def kept_alive(network: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile, start the server again if it dies, on the port that the agent has been given."""
    port = last_port()
    over = threading.Event()

    def watch() -> None:
        while home.is_ours_to_start() and not over.wait(WATCH_SECONDS):
            with home.lock("start"):
                has_died = not home.is_running() and not home.is_stopped()
            if has_died:
                with suppress(Refused):  # the agent owns the terminal; the log has the reason
                    ensure(network, port)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
