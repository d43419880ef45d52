"""Making the store ready, for a command or the server."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from foldctl import home
from sessions.errors import Refused

if TYPE_CHECKING:
    from django.contrib.auth.models import User

MIGRATION_LOCK = 0x666F6C64  # "fold", among PostgreSQL's advisory locks


def set_up_django() -> None:
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
    warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume")  # WhiteNoise under ASGI
    django.setup()
    logging.captureWarnings(True)


def open_store(check_key: bool = True) -> None:
    """Set Django up and migrate. Import models and services only after this."""
    set_up_django()

    from django.db import OperationalError

    from sessions.services.accounts import installation

    try:
        with _alone():
            _migrate()
            if check_key:
                installation.check_key()
    except OperationalError as error:
        raise Refused(f"The database cannot be opened: {str(error).splitlines()[0]}") from None
    import foldctl.celery  # noqa: F401


def open_as(name: str | None) -> "User":
    """Open the store, and return the user that a command acts for: the one named, or else the first admin."""
    open_store()
    from sessions.services.accounts import callers

    return callers.local_user(name)


@contextmanager
def _alone() -> Iterator[None]:
    """Processes that start together, on one machine or on many, migrate one after another."""
    from django.db import connection

    if connection.vendor == "sqlite":
        with home.lock("migrate"):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
    try:
        yield
    finally:
        connection.close()  # which frees the lock, and leaves no socket for a forked worker to share


def _migrate() -> None:
    from django.core.management import call_command

    from sessions.services.archive import disk
    from sessions.services.transfer import schema

    applied = schema.applied()
    if applied == schema.known():
        return
    # A shell in a project often has that project's DATABASE_URL.
    if not any(name.startswith("agent_sessions.") for name in applied) and (tables := schema.foreign_tables()):
        raise Refused(
            f"The database holds another program's tables, such as {tables[0]}, so foldctl has left it alone. "
            "Unset DATABASE_URL, or point it at an empty database."
        )
    if schema.is_later(applied):
        raise Refused("A later version of foldctl has used this database. Upgrade foldctl.")
    if applied and _is_being_served():
        raise Refused("The server is still running an earlier version of foldctl. Run `foldctl stop`, then try again.")
    call_command("migrate", verbosity=0, skip_checks=True)
    disk.stop_sampling()


def _is_being_served() -> bool:
    """Whether an earlier version's server runs. One of this version would still be waiting to migrate."""
    from foldctl import server

    if not home.is_running() or home.server_pid() == os.getpid():
        return False
    return server.status_of(f"{home.address()}/healthz", timeout=2) == 200 and not server.makes_way()
