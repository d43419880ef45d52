"""Looking for a text in everything that is stored."""

import json
import re
from contextlib import suppress

import zstandard
from django.apps import apps
from django.conf import settings
from django.db import connection

ZSTD = b"\x28\xb5\x2f\xfd"


def rows_of(user):
    """By model, the rows that belong to the user or to their sessions."""
    found = {}
    for model in apps.get_app_config("agent_sessions").get_models():
        links = {field.name for field in model._meta.fields if field.is_relation}
        for link, path in (("session", "session__owner"), ("owner", "owner"), ("user", "user")):
            if link in links:
                found[model.__name__] = list(model.objects.filter(**{path: user}).order_by("pk").values())
    return found


def remains_of(user, *texts):
    """The user's columns, and all files, that hold one of these lower-case texts; under zstd too."""
    wanted, found = [text.encode() for text in texts], set()
    for model, rows in rows_of(user).items():
        values = ((name, _plain(value)) for row in rows for name, value in row.items())
        found |= {f"{model}.{name}" for name, data in values if any(text in data for text in wanted)}
    connection.close()  # closing any descriptor of a database drops this process's locks on it
    for path in filter(lambda path: path.is_file(), settings.FOLDCTL_HOME.rglob("*")):
        data = path.read_bytes()
        found |= {path.name for piece in (data, *_frames(data)) for text in wanted if text in piece}
    return found


def _frames(data):
    for start in re.finditer(re.escape(ZSTD), data):
        with suppress(zstandard.ZstdError):  # SQLite has spread it over pages
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[start.start() : start.start() + 4096])


def _plain(value):
    if isinstance(value, bytes | memoryview):
        return zstandard.decompress(value) if bytes(value[:4]) == ZSTD else bytes(value)
    return (json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)).encode()
