"""Which version's tables a database or a backup has, told by the names of its migrations."""

from collections.abc import Collection

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model


def applied() -> list[str]:
    return sorted(_name(*key) for key in MigrationRecorder(connection).applied_migrations())


def known() -> list[str]:
    """Returns this version's migrations. Never remove or rename a released one, since backups name it."""
    return sorted(_name(*key) for key in MigrationLoader(None).disk_migrations)


def is_later(migrations: Collection[str]) -> bool:
    return not set(migrations) <= set(known())


def foreign_tables() -> list[str]:
    """Returns the tables that are not foldctl's."""
    ours = connection.introspection.django_table_names()
    return sorted(set(connection.introspection.table_names()) - {*ours, MigrationRecorder.Migration._meta.db_table})


def create(migrations: Collection[str]) -> list[type[Model]]:
    """Give an empty database the tables that these migrations make. Returns the models as they were then."""
    executor = MigrationExecutor(connection)
    newest = executor.loader.graph.leaf_nodes()
    plan = [step for step in executor.migration_plan(newest) if _name(step[0].app_label, step[0].name) in migrations]
    return list(executor.migrate(newest, plan).apps.get_models(include_auto_created=True))


def _name(app: str, migration: str) -> str:
    return f"{app}.{migration}"
