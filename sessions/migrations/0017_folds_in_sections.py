from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import zstandard
from django.db import migrations
from more_itertools import chunked

from sessions import old_formats

APP = "agent_sessions"


def split_folds(apps: Any, editor: object) -> None:
    """A fold's text is in its revision until that applies, and then in the revision's ledger entry."""
    rewrite(apps.get_model(APP, "Revision").objects, old_formats.upgrade_change)
    rewrite(apps.get_model(APP, "Entry").objects, old_formats.upgrade_entry)


def rewrite(rows: Any, upgrade: Callable[[Any], Any]) -> None:
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    for batch in chunked(list(rows.values_list("pk", flat=True)), 500):
        for pk, packed in rows.filter(pk__in=batch).values_list("pk", "packed"):
            # A damaged one must not stop the upgrade; `verify` reports it.
            with suppress(zstandard.ZstdError, msgspec.DecodeError):
                old = msgspec.msgpack.decode(zstandard.decompress(packed))
                if (new := upgrade(old)) != old:
                    rows.filter(pk=pk).update(packed=compressor.compress(msgspec.msgpack.encode(new)))


class Migration(migrations.Migration):
    dependencies = [(APP, "0016_staged_sessions")]

    operations = [migrations.RunPython(split_folds)]
