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
    wanted = [text.encode() for text in texts]
    found = set()
    for model, rows in rows_of(user).items():
        values = ((name, _plain(value)) for row in rows for name, value in row.items())
        found |= {f"{model}.{name}" for name, data in values if any(text in data for text in wanted)}
    if connection.vendor == "postgresql":
        found |= {place for place, data in _statistics() if any(text in data for text in wanted)}
    connection.close()  # closing any descriptor of a database drops this process's locks on it
    for path in filter(lambda path: path.is_file(), settings.FOLDCTL_HOME.rglob("*")):
        data = path.read_bytes()
        found |= {path.name for piece in (data, *_frames(data)) for text in wanted if text in piece}
    return found


def analyze():
    """As PostgreSQL does by itself now and then. It keeps values that it samples, in rows of its own."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE")


def postgres_files_holding(text):
    """Those of this database's tables and indexes. The write-ahead log is not among them."""
    with connection.cursor() as cursor:
        cursor.execute("CHECKPOINT")
        cursor.execute(
            "SELECT name FROM pg_database, pg_ls_dir('base/' || oid) name WHERE datname = current_database()"
            " AND position(%s IN pg_read_binary_file('base/' || oid || '/' || name, 0, 1000000000, true)) > 0",
            [text.encode()],
        )
        return cursor.fetchall()


def _statistics():
    with connection.cursor() as cursor:
        columns = "tablename, attname, concat(most_common_vals, histogram_bounds)"
        cursor.execute(f"SELECT {columns} FROM pg_stats WHERE schemaname = 'public'")
        for table, column, values in cursor.fetchall():
            binary = map(bytes.fromhex, re.findall(r"\\x([0-9a-f]+)", values))
            yield from ((f"pg_stats.{table}.{column}", _plain(value)) for value in (values, *binary))


def _frames(data):
    for start in re.finditer(re.escape(ZSTD), data):
        with suppress(zstandard.ZstdError):  # SQLite has spread it over pages
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[start.start() : start.start() + 4096])


def _plain(value):
    if isinstance(value, bytes | memoryview):
        return zstandard.decompress(value) if bytes(value[:4]) == ZSTD else bytes(value)
    return (json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)).encode()


def containing(messages, text):
    """The seqs of those whose search text has this one."""
    stored = messages.values_list("seq", "content__searched")
    return [seq for seq, searched in stored if text.casefold().encode() in _plain(searched)]
