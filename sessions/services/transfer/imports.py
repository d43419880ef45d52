"""Importing logs: one file after another, so that memory holds two logs at most and a bad file costs no other."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any

from django.db import Error as DatabaseError
from django.db.models import Count
from more_itertools import sliced
from msgspec import Struct, field, structs

from sessions.agents.base.archives import FileArchive
from sessions.agents.base.compression import Unreadable
from sessions.agents.base.log import Log
from sessions.agents.base.source import NO_BASE, Record, Source
from sessions.agents.log_files import NamedPath, NotALog, opened, opened_member, read_logs
from sessions.engine.history.messages import clean, label
from sessions.errors import Refused, Stale
from sessions.models import Branch, DamagedLine, Session
from sessions.services.archive import store
from sessions.services.reports.costs import tallies
from sessions.services.transfer import export_reader, log_index
from sessions.services.transfer.log_index import FileOutcome, Reading
from sessions.services.transfer.log_storage import Progress, StoredLog, store_log
from sessions.vocab import NoMeter
from sessions.vocab.ahead import count_ahead

logger = logging.getLogger(__name__)
SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj", ".xz", ".gz", ".zst", ".zstd", ".bz2"}
ARCHIVES = {".zip", ".tar", ".tgz", ".txz", ".tbz2"}
FILES_AT_ONCE = 200
LONGEST_NAME = 500
MOST_TYPES = 20  # of unknown records, that are reported for one log
POLL_SECONDS = 1.0


class ImportedSession(Struct, kw_only=True):
    """A session as it stands after an import, and what that added to it."""

    session: int
    key: str
    title: str
    format: str
    model_calls: int
    tool_calls: int
    tokens: int
    skipped: int  # damaged lines, which are kept raw
    unknown_records: dict[str, int] = {}  # how many of each type its logs hold, which were passed over
    unbilled_calls: int = 0  # that its logs tell of without their usage
    added_messages: int = 0
    added_calls: int = 0


class Problem(Struct, omit_defaults=True):
    file: str
    line: int  # 0 if it is about the whole file
    reason: str
    reason_source: dict[str, Any] | None = None  # its message and parameters, for a page to translate

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


class ImportReport(Struct):
    sessions: dict[int, ImportedSession] = field(default_factory=dict)
    failed: list[Problem] = field(default_factory=list)
    damaged: list[Problem] = field(default_factory=list)
    passed_over: int = 0  # files in a folder that are not logs
    deleted: int = 0  # logs in a folder whose sessions had been deleted

    def add(self, imported: ImportedSession) -> None:
        if earlier := self.sessions.get(imported.session):
            imported.added_messages += earlier.added_messages
            imported.added_calls += earlier.added_calls
            imported.unknown_records = dict(Counter(imported.unknown_records) + Counter(earlier.unknown_records))
            imported.unbilled_calls += earlier.unbilled_calls
        self.sessions[imported.session] = imported

    @property
    def unknown_records(self) -> Counter[str]:
        return sum((Counter(each.unknown_records) for each in self.sessions.values()), Counter())

    @property
    def unbilled_calls(self) -> int:
        return sum(each.unbilled_calls for each in self.sessions.values())


class InputFile(Struct, frozen=True):
    path: Path
    size: int
    stamp: int
    named: bool  # by the user, who then wants to hear why it is not a log
    uploaded_as: str = ""

    @property
    def name(self) -> str:
        return clean(self.uploaded_as or str(self.path))


def find(paths: Iterable[Path], report: ImportReport) -> list[InputFile]:
    """The files named and those below the folders named. By name, which puts most parents before their forks."""

    def unreadable(error: OSError) -> None:
        report.failed.append(Problem(str(error.filename), 0, f"{error.strerror}."))

    files = []
    for root in paths:
        named = not root.is_dir()
        below = (Path(folder, name) for folder, _, names in os.walk(root, onerror=unreadable) for name in names)
        for path in [root] if named else sorted(filter(may_be_log, below), key=_order):
            try:
                if (facts := path.stat()) and path.is_file():
                    files.append(InputFile(path, facts.st_size, log_index.stamp(facts), named))
                elif named:
                    report.failed.append(Problem(str(path), 0, "It is not a regular file. Save it as one first."))
            except OSError as error:
                unreadable(error)
    return files


def may_be_log(path: PurePath) -> bool:
    """For a file in a folder or an archive. macOS keeps a file's attributes under its name after `._`."""
    suffix = path.suffix.lower()
    return (suffix in SUFFIXES or suffix in ARCHIVES) and not path.name.startswith("._")


def _order(path: PurePath) -> tuple[str, ...]:
    """A session's sub-agents lie in a folder of its file's name, and follow that file."""
    return *path.parent.parts, path.name.partition(".")[0], "", path.name


def changed(owner_id: int, files: list[InputFile]) -> tuple[list[InputFile], int]:
    """Those that no import has read as they are now, and how many of the others failed."""
    known = log_index.unchanged(owner_id, {file.path: file.stamp for file in files})
    return [file for file in files if file.path not in known], sum(outcome.failed for outcome in known.values())


def import_files(
    owner_id: int, files: list[InputFile], report: ImportReport, progress: Callable[[int, int], None]
) -> None:
    """`progress` is called with the bytes done and their total."""
    read_files(owner_id, report_unchanged(owner_id, files, report), report, progress)
    tally(report.sessions)


def tally(session_ids: Iterable[int]) -> None:
    """Store the cost report's figures, since there may be no worker to do it. The import stands without them."""
    try:
        tallies.store(session_ids)
    except Exception:
        logger.exception("Storing the cost report's figures failed")


def read_files(
    owner_id: int,
    files: list[InputFile],
    report: ImportReport,
    progress: Callable[[int, int], None] = lambda done, total: None,
    stored: Callable[[int], object] = lambda session_id: None,
) -> None:
    """Import these files, without the cost report's figures, which a growing log would outdate at once."""
    done = 0
    total = sum(file.size for file in files)
    together = [(file.path, file.uploaded_as) for file in files]
    progress(done, total)
    for some in sliced(files, FILES_AT_ONCE):
        run = Run(owner_id, report, stored)
        for file in some:

            def tick(share: float, start: int = done, size: int = file.size) -> None:
                progress(start + int(size * share), total)

            run.read(file, together, tick)
            if not run.waiting:
                tick(1)
            done += file.size
        run.finish()
    progress(total, total)


def report_unchanged(owner_id: int, files: list[InputFile], report: ImportReport) -> list[InputFile]:
    """Report the files that need not be read again, and return the others."""
    known = log_index.unchanged(owner_id, {file.path: file.stamp for file in files if not file.uploaded_as})
    settled = {file: known[file.path] for file in files if file.path in known and _stands(known[file.path], file)}
    readings = [reading for outcome in settled.values() for reading in outcome.readings.values()]
    names = {file.name for file in settled}
    for some in sliced(readings, FILES_AT_ONCE):
        for imported in _described(some):
            report.add(imported)
    for ids in sliced(list(dict.fromkeys(reading.session_id for reading in readings)), FILES_AT_ONCE):
        damaged = DamagedLine.objects.filter(session__in=ids).order_by("pk")
        report.damaged += [Problem(*row) for row in damaged.values_list("file", "line", "reason") if row[0] in names]
    report.passed_over += sum(outcome.passed_over for outcome in settled.values())
    report.deleted += sum(outcome.deleted for outcome in settled.values())
    return [file for file in files if file not in settled]


def _stands(outcome: FileOutcome, file: InputFile) -> bool:
    """Whether a file's last outcome still holds. Naming one asks why it is no log, or for its session back."""
    wanted = file.named and (outcome.deleted or not outcome.readings)
    return outcome.current and not outcome.failed and not wanted


class LogOrigin(Struct, frozen=True):
    """A file, or a member of an archive."""

    name: str
    named: bool
    outcome: FileOutcome  # the whole file's
    progress: Progress


class Run:
    """Stores each log once the next has been read, so that the tokens of one are counted while the other is written."""

    def __init__(self, owner_id: int, report: ImportReport, stored: Callable[[int], object]) -> None:
        """`stored` is given a session's id when the files go on to another."""
        self.owner_id = owner_id
        self.report = report
        self.stored = stored
        self.session_id: int | None = None
        self.outcomes: dict[Path, FileOutcome] = {}
        self.waiting: tuple[LogOrigin, Log, Future[dict[str, int]] | None] | None = None

    def read(self, file: InputFile, together: Sequence[NamedPath], progress: Progress) -> None:
        origin = LogOrigin(file.name, file.named, FileOutcome(file.stamp), progress)
        if not file.uploaded_as:
            self.outcomes[file.path] = origin.outcome
        with self._reporting(origin), opened(file.path, file.uploaded_as, together) as content:
            if isinstance(content, FileArchive):
                self._read_archive(content, origin)
            else:
                self._read_source(content, origin)

    def finish(self) -> None:
        self._store_waiting()
        self._go_on_to(None)
        if self.outcomes:
            log_index.remember(self.owner_id, self.outcomes)

    def _read_archive(self, archive: FileArchive, whole: LogOrigin) -> None:
        """Read an archive's members as the files of a folder are read."""
        members = [member for member in archive.members if may_be_log(member.path)]
        for n, member in enumerate(sorted(members, key=lambda member: _order(member.path))):

            def tick(share: float, done: int = n) -> None:
                whole.progress((done + share) / len(members))

            origin = LogOrigin(f"{whole.name}/{label(str(member.path), LONGEST_NAME)}", False, whole.outcome, tick)
            with self._reporting(origin), opened_member(archive, member) as source:
                self._read_source(source, origin)
            archive.spend(0)  # once a member has passed the limit, the rest are not tried
        if archive.broken:
            raise Unreadable(archive.broken)
        if whole.named and whole.outcome.passed_over == len(members):
            raise NotALog("The archive holds no logs.")

    def _read_source(self, source: Source, origin: LogOrigin) -> None:
        records = source.records()
        first = list(islice(records, 1))
        if first and export_reader.is_export(first[0][1]):
            self._read_export(source, chain(first, records), origin)
            return
        for log in read_logs(source, chain(first, records)):
            counting = self._count(log)
            self._store_waiting()
            self.waiting = origin, log, counting

    def _read_export(self, source: Source, records: Iterator[Record], origin: LogOrigin) -> None:
        """A session that cannot be imported costs no other."""
        self._store_waiting()
        for line, own in export_reader.sessions_in(records):
            with self._reporting(origin, line):
                export = export_reader.Export(self.owner_id, source, own)
                self._note(origin, export.restore(origin.named, origin.progress), Log(format="foldctl", agent=""))
        for damage in source.damage[:1]:  # outside the sessions, so it may be all that is left of one
            with self._reporting(origin, damage.line):
                raise Unreadable(damage.reason)

    def _count(self, log: Log) -> Future[dict[str, int]] | None:
        """Start counting a log's tokens, unless its conversation is here already and little will be new."""
        if Branch.objects.filter(thread=label(log.branches[0].thread), session__owner_id=self.owner_id).exists():
            return None
        parsed = (entry.parsed for branch in log.branches for entry in branch.entries if entry.parsed)
        with suppress(NoMeter):
            return count_ahead(text for each in parsed for block in each.blocks for text in (block.text, block.tool))
        return None

    def _store_waiting(self) -> None:
        if not self.waiting:
            return
        (origin, log, counting) = self.waiting
        self.waiting = None
        with self._reporting(origin):
            counts = counting.result() if counting else {}
            stored = store_log(self.owner_id, log, origin.name, origin.named, counts, origin.progress)
            self._note(origin, stored, log)
            origin.outcome.failed |= any(each.reason == NO_BASE for each in log.damage)  # so it is read again
            self.report.damaged += [Problem(origin.name, each.line, clean(each.reason)) for each in log.damage]
        origin.progress(1)

    def _note(self, origin: LogOrigin, stored: StoredLog, log: Log) -> None:
        self._go_on_to(stored.session_id)
        reading = _reading(stored, log)
        origin.outcome.add(reading)
        for imported in _described([reading]):
            self.report.add(structs.replace(imported, added_messages=stored.messages, added_calls=stored.calls))

    def _go_on_to(self, session_id: int | None) -> None:
        """A session stays in memory for its sub-agents' files, and for the gateway if that uses it."""
        if self.session_id and self.session_id != session_id:
            if not store.cached(self.session_id).live:
                store.forget(self.session_id)
            self.stored(self.session_id)
        self.session_id = session_id

    @contextmanager
    def _reporting(self, origin: LogOrigin, line: int = 0) -> Iterator[None]:
        """`line` is where the session starts, in a file of several."""
        try:
            yield
        except log_index.StaysDeleted:
            origin.outcome.deleted += 1
            self.report.deleted += 1
        except (Unreadable, Refused) as error:
            if isinstance(error, NotALog) and not origin.named:
                origin.outcome.passed_over += 1
                self.report.passed_over += 1
            else:
                origin.outcome.failed = True
                if isinstance(error, Stale):  # which passes, though the file stays as it is
                    origin.outcome.stamp = 0
                self.report.failed.append(Problem(origin.name, line, clean(str(error)), error.text.as_json()))
        except Exception as error:
            logger.exception("Importing %s failed", origin.name)
            origin.outcome.failed = True
            if isinstance(error, DatabaseError):  # which may pass, though the file stays as it is
                origin.outcome.stamp = 0
            self.report.failed.append(Problem(origin.name, line, f"foldctl failed on it ({type(error).__name__})."))


def _reading(stored: StoredLog, log: Log) -> Reading:
    with store.reading(stored.session_id) as state:
        messages = {message.slot: message for message in state.messages}.values()
        version = state.version
    return Reading(
        session_id=stored.session_id,
        format=log.format,
        inherited_calls=stored.inherited_calls,
        version=version,
        tool_calls=sum(part.kind == "call" for message in messages for part in message.parts),
        tokens=sum(message.tokens for message in messages),
        unknown_records={label(kind, 50): count for kind, count in log.unknown.most_common(MOST_TYPES)},
        unbilled_calls=log.unbilled,
    )


def _described(readings: Sequence[Reading]) -> Iterator[ImportedSession]:
    found = Session.objects.filter(pk__in=[reading.session_id for reading in readings])
    rows = found.values_list("pk", "key", "title", "calls").annotate(skipped=Count("damaged"))
    sessions = {row[0]: row for row in rows}
    for reading in (each for each in readings if each.session_id in sessions):
        pk, key, title, calls, skipped = sessions[reading.session_id]
        yield ImportedSession(
            session=pk,
            key=key,
            title=title,
            format=reading.format,
            model_calls=calls + reading.inherited_calls,
            tool_calls=reading.tool_calls,
            tokens=reading.tokens,
            skipped=skipped,
            unknown_records=reading.unknown_records,
            unbilled_calls=reading.unbilled_calls,
        )


def watch(
    owner_id: int, paths: Callable[[], Iterable[Path]], files: list[InputFile], report: ImportReport
) -> Iterator[ImportReport]:
    """Goes on from an import of `files` that gave `report`. Each later report holds only what is new."""
    told = set[str]()
    while True:
        told.update(map(str, report.failed + report.damaged))
        time.sleep(POLL_SECONDS)
        seen = set(files)
        report = ImportReport()
        files = find(paths(), report)
        # That a file has grown is no request to bring its session back.
        read_files(owner_id, [structs.replace(file, named=False) for file in files if file not in seen], report)
        report.sessions = {pk: each for pk, each in report.sessions.items() if each.added_messages or each.added_calls}
        report.failed = [problem for problem in report.failed if str(problem) not in told]
        report.damaged = [problem for problem in report.damaged if str(problem) not in told]
        yield report
