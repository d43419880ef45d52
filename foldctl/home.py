"""The data folder. Importing this is cheap: it needs no Django."""

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from platformdirs import user_data_path, user_state_path

if TYPE_CHECKING:
    from filelock import FileLock

DEFAULT_PORT = 8750
RECORDS = ("service.json", "agents.json", "task.xml")  # of what `foldctl enable` did
SHARED = ("DATABASE_URL", "FOLDCTL_SECRET_KEY", "FOLDCTL_UPSTREAM_")


def folder() -> Path:
    """Returns the data folder, made private to its user, since it holds every transcript."""
    path = Path(os.environ.get("FOLDCTL_HOME") or user_data_path("foldctl", appauthor=False)).expanduser().absolute()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def service_record() -> Path:
    """Returns the path of the login service's record. One that 0.2.0 made stays put until the next `enable`."""
    earlier = user_state_path("foldctl", appauthor=False)
    is_in_use = any((earlier / name).exists() for name in RECORDS)
    return (earlier if is_in_use else state_folder()) / "service.json"


def state_folder() -> Path:
    """Returns the folder of `enable`'s records. It is never the data folder, which `disable` must do without."""
    path = user_state_path("foldctl", appauthor=False)
    return path.with_name("foldctl-state") if path == user_data_path("foldctl", appauthor=False) else path


def service_settings() -> dict[str, str]:
    """Returns the login service's database, key and upstream settings, which a command on its folder shares."""
    try:
        kept: dict[str, str] = json.loads(service_record().read_bytes())["env"]
        is_here = Path(kept["FOLDCTL_HOME"]).resolve() == folder().resolve()
    except (OSError, ValueError, LookupError, TypeError):  # `doctor` reports a damaged record
        return {}
    return {name: value for name, value in kept.items() if is_here and name.startswith(SHARED)}


def lock(name: str, timeout: float = -1) -> "FileLock":
    from filelock import FileLock

    return FileLock(folder() / f"{name}.lock", timeout=timeout, mode=0o600)


def is_locked(name: str, patience: float = 0) -> bool:
    from filelock import Timeout

    try:
        with lock(name, patience):
            return False
    except Timeout:
        return True


def is_ours_to_start() -> bool:
    """A team's server is started by its operator."""
    return not (os.environ.get("FOLDCTL_URL") or os.environ.get("REDIS_URL"))


def is_running() -> bool:
    """Whether a server holds this data folder. Something else may be listening at its last address."""
    return is_locked("serve")


def is_supervised() -> bool:
    """Whether the login service is there to start the next server."""
    return is_locked("service")


def is_passing_through() -> bool:
    """Whether the login service, for want of a server, sends requests on as they come."""
    return is_locked("standby", patience=0.1)  # another command may be looking too


def is_stopped() -> bool:
    """Whether the server is to end and stay down. A file says so, since Windows has no gentle signal."""
    return (folder() / "stopped").exists()


def set_stopped(stopped: bool) -> None:
    if stopped:
        (folder() / "stopped").touch()
    else:
        (folder() / "stopped").unlink(missing_ok=True)


def secret_key() -> str:
    path = folder() / "secret-key"
    if not path.exists():
        with lock("secret-key"):
            if not path.exists():
                set_secret_key(secrets.token_urlsafe(50))
    return path.read_text().strip()


def set_secret_key(key: str) -> None:
    replace(folder() / "secret-key", f"{key}\n".encode())


def address() -> str:
    """Where people and agents reach the server: FOLDCTL_URL, or else where `foldctl serve` last listened."""
    path = folder() / "address"
    last = path.read_text().strip() if path.exists() else f"http://127.0.0.1:{DEFAULT_PORT}"
    return (os.environ.get("FOLDCTL_URL") or last).rstrip("/")


def set_address(url: str) -> None:
    replace(folder() / "address", f"{url}\n".encode())


def server_pid() -> int:
    """Returns the last server's process id, which is a running server's only while `is_running`."""
    return int((folder() / "server.pid").read_text())


def has_server_pid() -> bool:
    return (folder() / "server.pid").exists()


def set_server_pid() -> None:
    replace(folder() / "server.pid", f"{os.getpid()}\n".encode())


def replace(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all, through any link. A new one is private; an old one keeps its owner and mode."""
    path = path.resolve()
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        draft = Path(file.name)
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            if path.exists():
                _copy_access(path.stat(), draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, path: Path) -> None:
    if (path.stat().st_uid, path.stat().st_gid) != (old.st_uid, old.st_gid):
        os.chown(path, old.st_uid, old.st_gid)
    path.chmod(old.st_mode)
