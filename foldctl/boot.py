"""Making the store ready, for a command or the server."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from foldctl import home
from sessions.errors import Refused

MIGRATION_LOCK = 0x666F6C64  # "fold", among PostgreSQL's advisory locks


def open_store(check_key: bool = True) -> None:
    """Set Django up and migrate. Import models and services only after this."""
    import django
    from django.db import OperationalError

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
    warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume")  # WhiteNoise under ASGI
    django.setup()
    logging.captureWarnings(True)

    from sessions.services.users import installation

    try:
        with _alone():
            _migrate()
            if check_key:
                installation.check_key()
    except OperationalError as error:
        raise Refused(f"The database cannot be opened: {str(error).splitlines()[0]}") from None
    import foldctl.celery  # noqa: F401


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
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", verbosity=0, skip_checks=True)
