"""Looking for a text in everything that is stored."""

import json

import zstandard
from django.apps import apps
from django.conf import settings
from django.db import connection

ZSTD = b"\x28\xb5\x2f\xfd"


def remains_of(text):
    """The columns and files that hold it, in any case and under any compression."""
    wanted, found = text.casefold().encode(), set()
    for model in apps.get_models():
        for row in model.objects.values():
            found |= {f"{model.__name__}.{name}" for name, value in row.items() if wanted in _plain(value).lower()}
    for path in settings.FOLDCTL_HOME.rglob("*"):
        # Closing any descriptor of a database drops this process's locks on it, so SQLite must have none.
        connection.close()
        if path.is_file() and wanted in path.read_bytes().lower():
            found.add(path.name)
    return found


def _plain(value):
    if isinstance(value, bytes | memoryview):
        return zstandard.decompress(value) if bytes(value[:4]) == ZSTD else bytes(value)
    return (json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)).encode()
