"""Making a backup fit to restore: migrated as a data folder would be, and rid of what has been purged since.

It is loaded into a scratch data folder with the tables of its own version, changed there, and backed up again. So
purged text never reaches the real database. Each step takes a process of its own, since it acts on its process's
database, data folder and secret key.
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

import msgspec

from foldctl import boot, home
from sessions.errors import Refused

if TYPE_CHECKING:
    from sessions.services.transfer.backups import Frame, Header
    from sessions.services.transfer.restrictions import Present

BACKUP = "backup"
RULES = "rules"


@contextmanager
def prepared(header: "Header", frames: "Iterator[Frame]", present: "Present") -> "Iterator[Iterator[Frame]]":
    """The backup's frames as this version would have written them after those purges. The store is not touched."""
    from django.conf import settings

    from sessions.services.transfer import backups

    backups_key = header.key or settings.SECRET_KEY
    # The data folder may have lost the key that its database was made with.
    rules_key = backups_key if present.key_fingerprint == header.key_fingerprint else settings.SECRET_KEY
    with TemporaryDirectory(dir=home.folder(), prefix="restore-") as scratch:
        path = Path(scratch, BACKUP)
        try:
            Path(scratch, RULES).write_bytes(msgspec.msgpack.encode(present.rules))
            with path.open("wb") as out:
                backups.write_frames(out, chain([header], frames))
        except OSError as error:
            raise Refused(f"Cannot write to {home.folder()}: {error.strerror}. Nothing was changed.") from None
        _run_apart("upgraded", scratch, backups_key)
        _run_apart("purged", scratch, rules_key)
        with path.open("rb") as source:
            yield backups.read(source)[1]


def _run_apart(step: str, scratch: str, key: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, step, scratch]
    env = os.environ | {"FOLDCTL_SECRET_KEY": key, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise Refused(f"The backup could not be {step}, and nothing was changed: {reason}")


def _upgrade(scratch: Path) -> None:
    from sessions.services.transfer import backups

    with (scratch / BACKUP).open("rb") as source:
        backups.load(*backups.read(source))
    boot.open_store(check_key=False)


def _purge(scratch: Path) -> None:
    from sessions.services.retention import purges
    from sessions.services.transfer import backups, restrictions

    purges.repeat(msgspec.msgpack.decode((scratch / RULES).read_bytes(), type=list[restrictions.PurgeRule]))
    with (scratch / BACKUP).open("wb") as out:
        backups.write(out, None)


def _main(step: str, scratch: str) -> None:
    os.environ |= {"FOLDCTL_HOME": scratch, "DATABASE_URL": "", "REDIS_URL": ""}
    boot.set_up_django()
    {"upgraded": _upgrade, "purged": _purge}[step](Path(scratch))


if __name__ == "__main__":
    _main(*sys.argv[1:])
