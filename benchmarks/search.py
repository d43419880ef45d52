"""The search page's first hits, against `grep -ri` on the unpacked logs.

python -m benchmarks.search [FOLDER]     without a folder, on generated Claude Code logs

The archive holds each session ten times, in copies that share no row, and grep reads ten copies of each log. With
TEST_POSTGRES_URL, the archive is in a new database on that server, which must run on Linux.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.importing import generate
from foldctl import boot
from tests.released import empty_store

ROUNDS = 5
COPIES = 10
QUERIES = (
    "zebracrossing", "deadlock", "test", "error", "retry backoff timeout", "the file is not a test",
    '"no such file or directory"', "git push failed", "找不到的斑马线", "中文", "的",
)  # fmt: skip


class Milliseconds(NamedTuple):
    cpu: float
    wall: float


def server_seconds() -> float:
    """The processor time of PostgreSQL's process for this connection."""
    from sessions.services import database

    if database.SQLITE:
        return 0
    (times,) = database.fetch("SELECT pg_read_file('/proc/self/schedstat')") or ("0",)
    return int(times.split()[0]) / 1e9


def best(work: Callable[[], object], rounds: int = ROUNDS) -> Milliseconds:
    def clocks() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime + server_seconds(), time.perf_counter()

    times = []
    for _ in range(rounds):
        before = clocks()
        work()
        times.append([1000 * (end - start) for start, end in zip(before, clocks(), strict=True)])
    return Milliseconds(*map(min, zip(*times, strict=True)))


def load(user: Any, logs: Path, raw: Path) -> None:
    """Import the logs, and unpack them for grep."""
    from sessions.agents.base.compression import unpacked
    from sessions.services.transfer import imports

    report = imports.ImportReport()
    files = imports.find([logs], report)
    imports.import_files(user.pk, files, report, lambda done, total: None)
    raw.mkdir(parents=True)
    for number, file in enumerate(files):
        with file.path.open("rb") as packed, unpacked(packed, file.size) as (stream, _):
            (raw / str(number)).write_bytes(stream.read())


def multiply(user: Any, raw: Path) -> None:
    """Only the rows that the search page reads. A new digest makes each copy's content its own."""
    from sessions.models import Message, Session
    from sessions.services import database
    from sessions.services.archive import contents

    for session in list(user.agent_sessions.all()):
        rows = list(session.messages.values("seq", "role", "shape"))
        stored = contents.stored_rows(session.pk, [row["seq"] for row in rows])
        originals = [stored[row["seq"]].content for row in rows]
        for number in range(1, COPIES):
            packed = [each._replace(digest=each.digest[:-1] + bytes([each.digest[-1] ^ number])) for each in originals]
            with database.writing():
                copy = Session.objects.create(owner=user, active_at=session.active_at)
                copied = zip(rows, contents.store_many(user.pk, packed), strict=True)
                database.insert_many(Message, [row | {"session_id": copy.pk, "content_id": pk} for row, pk in copied])
    for number in range(1, COPIES):
        shutil.copytree(raw, raw.with_name(str(number)))


def make_filters() -> None:
    from sessions.services.archive import search_filters

    for run in search_filters.missing():
        search_filters.make(*run)


def compare(user: Any, raw: Path) -> None:
    from django.test import Client
    from django.urls import reverse

    from sessions.models import Message
    from sessions.services.archive import disk

    client = Client(headers={"host": "localhost"})
    client.force_login(user)

    def search(query: str) -> int:
        return client.get(reverse("search", query={"q": query})).text.count('class="hit ')

    def grep(query: str) -> None:
        """Counting spares it the printing of long lines."""
        command = ["grep", "-ric", query.strip('"'), raw]
        subprocess.run(command, env=os.environ | {"LC_ALL": "C.UTF-8"}, capture_output=True)

    def size() -> float:
        disk.rebuild()
        return disk.disk().database / 1e6

    before = size()
    unindexed = best(partial(search, QUERIES[4]), 1)
    making = best(make_filters, 1)
    logs = sum(path.stat().st_size for path in raw.rglob("*") if path.is_file())
    print(f"\n{Message.objects.count():,} messages, from {logs / 1e6:.0f} MB of logs.")
    print(f"The database takes {before:.1f} MB, and {size():.1f} MB after {making.cpu / 1000:.1f} s of indexing.")
    print(f"Until then, a search for three words takes {unindexed.cpu:.0f} ms.\n")
    print("| Search | Hits | foldctl, ms | grep -ri, ms | Ratio | Ratio, wall clock |\n|---" + "|--:" * 5 + "|")
    for query in QUERIES:
        ours = best(partial(search, query))
        theirs = best(partial(grep, query))
        ratios = f"{ours.cpu / theirs.cpu:.2f} | {ours.wall / theirs.wall:.2f}"
        print(f"| `{query}` | {search(query)} | {ours.cpu:.0f} | {theirs.cpu:.0f} | {ratios} |", flush=True)


def main(scratch: Path) -> None:
    os.environ |= {"FOLDCTL_HOME": str(scratch / "home"), "REDIS_URL": ""} | empty_store()
    boot.open_store()

    from sessions.services.accounts import callers

    user = callers.local_user()
    raw = scratch / "raw"
    load(user, Path(sys.argv[1]) if sys.argv[1:] else generate(scratch / "logs", 21), raw / "0")
    multiply(user, raw / "0")
    compare(user, raw)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
