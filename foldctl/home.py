"""The data folder. Importing this is cheap: it needs no Django."""

import os
import secrets
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

DEFAULT_PORT = 8750


def folder() -> Path:
    """Private to its user: it holds every transcript."""
    path = Path(os.environ.get("FOLDCTL_HOME") or user_data_path("foldctl", appauthor=False)).expanduser().absolute()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def lock(name: str, timeout: float = -1) -> FileLock:
    return FileLock(folder() / f"{name}.lock", timeout=timeout, mode=0o600)


def secret_key() -> str:
    path = folder() / "secret-key"
    if not path.exists():
        with lock("secret-key"):
            if not path.exists():
                set_secret_key(secrets.token_urlsafe(50))
    return path.read_text().strip()


def set_secret_key(key: str) -> None:
    _write(folder() / "secret-key", key)


def address() -> str:
    """Where people and agents reach the server: FOLDCTL_URL, or else where `foldctl serve` last listened."""
    path = folder() / "address"
    last = path.read_text().strip() if path.exists() else f"http://127.0.0.1:{DEFAULT_PORT}"
    return (os.environ.get("FOLDCTL_URL") or last).rstrip("/")


def set_address(url: str) -> None:
    _write(folder() / "address", url)


def server_pid() -> int:
    """It stands for a running server only while the lock `serve` is held."""
    return int((folder() / "server.pid").read_text())


def set_server_pid() -> None:
    _write(folder() / "server.pid", str(os.getpid()))


def _write(path: Path, text: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text + "\n")
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
