"""What `foldctl enable` did."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct

from foldctl import home
from sessions.errors import Refused

T = TypeVar("T")


class Service(Struct):
    port: int
    env: dict[str, str]  # FOLDCTL_HOME among them, and no provider's key
    keys: dict[str, str]  # the hash of each key that was set beside them

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def folder(self) -> Path:
        return Path(self.env["FOLDCTL_HOME"])


def folder() -> Path:
    return home.service_record().parent


def move_out_of_data_folder() -> None:
    """All are copied before any is removed, so that one folder has them all at every moment."""
    earlier = folder()
    if earlier != home.state_folder():
        home.state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        found = [earlier / name for name in home.RECORDS if (earlier / name).exists()]
        for path in found:
            home.replace(home.state_folder() / path.name, path.read_bytes())
        for path in found:
            path.unlink()


def lock() -> FileLock:
    """Held while the agents' files are changed."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(folder() / "agents.lock", mode=0o600)


def service() -> Service | None:
    return load(home.service_record(), Service)


def service_here() -> Service | None:
    """The login service, if it serves this command's data folder."""
    found = service()
    return found if found and found.folder.resolve() == home.folder().resolve() else None


def load(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"{path}, which records what `foldctl enable` did, cannot be read: {error}") from None


def save(path: Path, record: object) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.replace(path, msgspec.json.format(msgspec.json.encode(record)) + os.linesep.encode())
