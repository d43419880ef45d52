"""Importing logs: one file after another, so that memory holds two logs at most and a bad file costs no other."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from sessions.agents.base.compression import Unreadable
from sessions.agents.base.log import Log
from sessions.agents.log_files import NotALog, opened, read_logs
from sessions.engine.history.messages import clean, label
from sessions.errors import Refused
from sessions.models import Branch, DamagedLine, Session
from sessions.services.archive import store, tombstones
from sessions.services.transfer import export_import
from sessions.services.transfer.log_storage import Progress, Stored, store_log
from sessions.vocab import NoMeter
from sessions.vocab.ahead import count_ahead

logger = logging.getLogger(__name__)
SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj", ".xz", ".gz", ".zst", ".zstd"}
POLL_SECONDS = 1.0


class Imported(Struct, kw_only=True):
    """A session as it stands after an import, and what that added to it."""

    session: int
    key: str
    title: str
    format: str
    model_calls: int
    tool_calls: int
    tokens: int
    skipped: int  # damaged lines, which are kept raw
    added_messages: int
    added_calls: int


class Problem(Struct, omit_defaults=True):
    file: str
    line: int  # 0 if it is about the whole file
    reason: str
    reason_source: dict[str, Any] | None = None  # its message and parameters, for a page to translate

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


class Report(Struct):
    sessions: dict[int, Imported] = field(default_factory=dict)
    failed: list[Problem] = field(default_factory=list)
    damaged: list[Problem] = field(default_factory=list)
    passed_over: int = 0  # files in a folder that are not logs

    def add(self, imported: Imported) -> None:
        if earlier := self.sessions.get(imported.session):
            imported.added_messages += earlier.added_messages
            imported.added_calls += earlier.added_calls
        self.sessions[imported.session] = imported


class File(Struct, frozen=True):
    path: Path
    size: int
    changed: int
    named: bool  # by the user, who then wants to hear why it is not a log
    uploaded_as: str = ""

    @property
    def name(self) -> str:
        return clean(self.uploaded_as or str(self.path))


def find(paths: Iterable[Path], report: Report) -> list[File]:
    """The files named and those below the folders named. By name, which puts most parents before their forks."""

    def unreadable(error: OSError) -> None:
        report.failed.append(Problem(str(error.filename), 0, f"{error.strerror}."))

    files = []
    for root in paths:
        named = not root.is_dir()
        below = (Path(folder, name) for folder, _, names in os.walk(root, onerror=unreadable) for name in names)
        for path in [root] if named else sorted((p for p in below if p.suffix.lower() in SUFFIXES), key=_order):
            try:
                if (facts := path.stat()) and path.is_file():
                    files.append(File(path, facts.st_size, facts.st_mtime_ns, named))
                elif named:
                    report.failed.append(Problem(str(path), 0, "It is not a regular file. Save it as one first."))
            except OSError as error:
                unreadable(error)
    return files


def _order(path: Path) -> tuple[int, Path]:
    return len(path.parts), path  # sub-agents lie below their session


def import_files(owner_id: int, files: list[File], report: Report, progress: Callable[[int, int], None]) -> None:
    """`progress` is called with the bytes done and their total."""
    done = 0
    total = sum(file.size for file in files)
    progress(done, total)
    run = Run(owner_id, report)
    for file in files:

        def tick(share: float, start: int = done, size: int = file.size) -> None:
            progress(start + int(size * share), total)

        with run.reporting(file):
            run.read(file, tick)
        if not run.waiting:
            tick(1)
        done += file.size
    run.store_waiting()
    progress(total, total)


class Run:
    """Stores each log once the next has been read, so that the tokens of one are counted while the other is written."""

    def __init__(self, owner_id: int, report: Report) -> None:
        self.owner_id = owner_id
        self.report = report
        self.waiting: tuple[File, Log, Future[dict[str, int]] | None, Progress] | None = None

    def read(self, file: File, progress: Progress) -> None:
        with opened(file.path, file.uploaded_as) as source:
            records = source.records()
            first = list(islice(records, 1))
            if first and export_import.is_export(first[0][1]):
                self.store_waiting()
                for stored in export_import.restore(self.owner_id, source, chain(first, records), progress):
                    self.report.add(_standing(stored, "foldctl"))
                return
            for log in read_logs(source, chain(first, records)):
                # Naming its file brings a deleted session back; scanning its folder does not.
                if file.named or not tombstones.was_deleted(self.owner_id, label(log.session)):
                    counting = self._count(log)
                    self.store_waiting()
                    self.waiting = file, log, counting, progress

    def _count(self, log: Log) -> Future[dict[str, int]] | None:
        """Not for a conversation that is here already, since little of it will be new."""
        if Branch.objects.filter(thread=label(log.branches[0].thread), session__owner_id=self.owner_id).exists():
            return None
        parsed = (entry.parsed for branch in log.branches for entry in branch.entries if entry.parsed)
        with suppress(NoMeter):
            return count_ahead(text for each in parsed for block in each.blocks for text in (block.text, block.tool))
        return None

    def store_waiting(self) -> None:
        if not self.waiting:
            return
        (file, log, counting, progress) = self.waiting
        self.waiting = None
        with self.reporting(file):
            stored = store_log(self.owner_id, log, file.name, counting.result() if counting else {}, progress)
            self.report.add(_standing(stored, log.format))
            self.report.damaged += [Problem(file.name, damage.line, clean(damage.reason)) for damage in log.damage]
        progress(1)

    @contextmanager
    def reporting(self, file: File) -> Iterator[None]:
        try:
            yield
        except (Unreadable, Refused) as error:
            if isinstance(error, NotALog) and not file.named:
                self.report.passed_over += 1
            else:
                self.report.failed.append(Problem(file.name, 0, clean(str(error)), error.text.as_json()))
        except Exception as error:
            logger.exception("Importing %s failed", file.name)
            self.report.failed.append(Problem(file.name, 0, f"foldctl failed on it ({type(error).__name__})."))


def _standing(stored: Stored, format_: str) -> Imported:
    session_id = stored.session_id
    with store.reading(session_id) as state:
        messages = {message.slot: message for message in state.messages}.values()
    store.forget(session_id)
    session = Session.objects.get(pk=session_id)
    return Imported(
        session=session_id,
        key=session.key,
        title=session.title,
        format=format_,
        model_calls=session.calls + stored.inherited_calls,
        tool_calls=sum(part.kind == "call" for message in messages for part in message.parts),
        tokens=sum(message.tokens for message in messages),
        skipped=DamagedLine.objects.filter(session=session_id).count(),
        added_messages=stored.messages,
        added_calls=stored.calls,
    )


def watch(owner_id: int, paths: Callable[[], Iterable[Path]], files: list[File], report: Report) -> Iterator[Report]:
    """Goes on from an import of `files` that gave `report`. Each later report holds only what is new."""
    told = set[str]()
    while True:
        told.update(map(str, report.failed + report.damaged))
        time.sleep(POLL_SECONDS)
        seen = set(files)
        report = Report()
        files = find(paths(), report)
        import_files(owner_id, [file for file in files if file not in seen], report, lambda *_: None)
        report.sessions = {pk: each for pk, each in report.sessions.items() if each.added_messages or each.added_calls}
        report.failed = [problem for problem in report.failed if str(problem) not in told]
        report.damaged = [problem for problem in report.damaged if str(problem) not in told]
        yield report
