"""Bringing an earlier version's backup up to date, by the same migrations as a data folder.

It is loaded into a scratch data folder with the tables of its own version, migrated there, and backed up again. That
takes a process of its own, since a migration acts on its process's database, data folder and secret key.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from foldctl import boot, home
from sessions.errors import Refused

if TYPE_CHECKING:
    from sessions.services.transfer.backups import Frame, Header

BACKUP = "backup"


@contextmanager
def migrated(header: "Header", frames: "Iterator[Frame]") -> "Iterator[Iterator[Frame]]":
    """The backup's frames as this version would have written them. The store is not touched."""
    from django.conf import settings

    from sessions.services.transfer import backups

    if backups.is_current(header):
        yield frames
        return
    with TemporaryDirectory(dir=home.folder(), prefix="upgrade-") as scratch:
        path = Path(scratch, BACKUP)
        try:
            with path.open("wb") as out:
                backups.write_frames(out, chain([header], frames))
        except OSError as error:
            raise Refused(f"Cannot write to {home.folder()}: {error.strerror}. Nothing was changed.") from None
        _migrate_apart(scratch, header.key or settings.SECRET_KEY)
        with path.open("rb") as source:
            yield backups.read(source)[1]


def _migrate_apart(scratch: str, key: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, scratch]
    env = os.environ | {"FOLDCTL_SECRET_KEY": key, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise Refused(f"The backup could not be upgraded, and nothing was changed: {reason}")


def _migrate(scratch: str) -> None:
    os.environ |= {"FOLDCTL_HOME": scratch, "DATABASE_URL": "", "REDIS_URL": ""}
    boot.set_up_django()

    from sessions.services.transfer import backups

    path = Path(scratch, BACKUP)
    with path.open("rb") as source:
        backups.load(*backups.read(source))
    boot.open_store(check_key=False)
    with path.open("wb") as out:
        backups.write(out, None)


if __name__ == "__main__":
    _migrate(sys.argv[1])
