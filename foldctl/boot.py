"""Making the store ready, for a command or the server."""

import os
import warnings

from foldctl import home


def open_store() -> None:
    """Set Django up and migrate. Import models and services only after this."""
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
    warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume")  # WhiteNoise under ASGI
    with home.lock("migrate"):
        django.setup()
        _migrate()
    import foldctl.celery  # noqa: F401


def _migrate() -> None:
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", verbosity=0, skip_checks=True)
