"""Telling a file's format from its content, and reading its sessions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from sessions.logs import claude, codex, dsh, history_fold, lists, opencode, pi
from sessions.logs.finishing import finished
from sessions.logs.log import Log
from sessions.logs.source import NOT_AS_EXPECTED, Record, Source, explain
from sessions.logs.unpacking import Unreadable, unpacked
from sessions.pacing import paced
from sessions.protocols.jsonbytes import Json, dumps

LOOK_AHEAD = 2_000  # records; Claude Code may start with hundreds of lines of bookkeeping
KNOWN = "Claude Code, Codex, pi, opencode, DSH, SWE-agent or history-fold, a list of messages, or foldctl's export"


class Reader(Protocol):
    def ends_before(self, record: Json) -> bool:
        """Whether this record starts another session."""

    def take(self, record: Json, line: int) -> None:
        """May raise any of NOT_AS_EXPECTED, and the record then counts as damaged."""

    def finish(self) -> Log: ...


FORMATS: list[tuple[Callable[[Json], bool], Callable[[Source], Reader]]] = [
    (module.claims, module.Reader) for module in (claude, codex, dsh, pi, opencode, history_fold, lists)
]


class NotALog(Unreadable):
    """A file that is something else, or that holds no message."""


@contextmanager
def opened(path: Path, uploaded_as: str = "") -> Iterator[Source]:
    """An upload may not refer to other files of this machine."""
    try:
        with unpacked(path) as (stream, broken):
            source = Source(
                stream, uploaded_as or path.name, path.stat().st_mtime, None if uploaded_as else path.resolve().parent
            )
            if broken:
                source.report(0, broken, b"")
            yield source
    except OSError as error:
        raise Unreadable(f"{error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        raise NotALog("It is not text: {detail}.", detail=error) from None
    except MemoryError:
        raise Unreadable("There is not enough memory to read it.") from None


def read_logs(source: Source, records: Iterator[Record]) -> Iterator[Log]:
    make, seen = _recognise(source, records)
    reader, found = make(source), False
    for line, record in paced(chain(seen, records)):
        try:
            over = reader.ends_before(record)
        except NOT_AS_EXPECTED:
            over = False
        if over:
            for log in finished(reader.finish(), source):
                found = True
                yield log
            reader = make(source)
        try:
            reader.take(record, line)
        except NOT_AS_EXPECTED as error:
            source.report(line, explain(error), dumps(record))
    last = finished(reader.finish(), source)
    if not last and not found:
        raise _refusal(source, "It holds no messages.")
    yield from last


def _recognise(source: Source, records: Iterator[Record]) -> tuple[Callable[[Source], Reader], list[Record]]:
    seen = []
    for line, record in islice(records, LOOK_AHEAD):
        seen.append((line, record))
        for claims, make in FORMATS:
            if claims(record):
                return make, seen
    raise _refusal(source, f"It is not a log of {KNOWN}." if seen or source.damage else "It is empty.")


def _refusal(source: Source, reason: str) -> Unreadable:
    if not source.damage:
        return NotALog(reason)
    first = source.damage[0]
    where = f"Line {first.line}: " if first.line else ""
    return Unreadable(f"{reason} {where}{first.reason}")
