"""Reading a log file: telling its format from its content, and finishing the sessions that its reader gives."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from more_itertools import map_reduce

from sessions.agents import history_fold, message_lists, speakers
from sessions.agents.base import archives
from sessions.agents.base.archives import ArchiveMember, FileArchive
from sessions.agents.base.compression import Unreadable, unpacked
from sessions.agents.base.log import MADE, Log, LogBranch, LogEntry, made_id
from sessions.agents.base.source import NOT_AS_EXPECTED, Record, Source, explain
from sessions.agents.claude import log as claude
from sessions.agents.codex import log as codex
from sessions.agents.dsh import log as dsh
from sessions.agents.opencode import log as opencode
from sessions.agents.pi import log as pi
from sessions.engine.conditions.meter import HOUR
from sessions.pacing import paced
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, Malformed, dumps, join_object
from sessions.protocols.wire import Envelope

LOOK_AHEAD = 2_000  # records; Claude Code may start with hundreds of lines of bookkeeping
KNOWN = "Claude Code, Codex, pi, opencode, DSH, SWE-agent or history-fold, a list of messages, or foldctl's export"
MAX_MESSAGES = 200_000
NamedPath = tuple[Path, str]  # with the name that it was uploaded as, if it was


class LogReader(Protocol):
    def ends_before(self, record: Json) -> bool:
        """Whether this record starts another session."""

    def take(self, record: Json, line: int) -> None:
        """May raise any of NOT_AS_EXPECTED, and the record then counts as damaged."""

    def finish(self) -> Log: ...


FORMATS: list[tuple[Callable[[Json], bool], Callable[[Source], LogReader]]] = [
    (claude.claims, claude.ClaudeReader),
    (codex.claims, codex.CodexReader),
    (dsh.claims, dsh.DshReader),
    (pi.claims, pi.PiReader),
    (opencode.claims, opencode.OpencodeReader),
    (history_fold.claims, history_fold.HistoryFoldReader),
    (message_lists.claims, message_lists.MessageListReader),
]


class NotALog(Unreadable):
    """A file that is something else, or that holds no message."""


@contextmanager
def opened(path: Path, uploaded_as: str = "", together: Sequence[NamedPath] = ()) -> Iterator[Source | FileArchive]:
    """Open a log or an archive. It may refer to the files imported `together`, and unless uploaded, to its folder."""
    with _explained(), path.open("rb") as file:
        facts = os.fstat(file.fileno())
        with unpacked(file, facts.st_size) as (stream, broken):
            if archives.is_archive(stream):
                yield FileArchive(stream, facts.st_size, broken)
            else:
                folder = None if uploaded_as else path.resolve().parent
                others = partial(_other_files, folder, together)
                yield Source(stream, broken, uploaded_as or path.name, facts.st_mtime, folder, others)


def _other_files(folder: Path | None, together: Sequence[NamedPath], pattern: str) -> Iterator[Source]:
    """Yields the matching logs in the log's own folder, or else in the import, or else in Codex's other folders."""
    found = [(path, "") for path in sorted(folder.glob(pattern))] if folder else []
    found = found or [(path, name) for path, name in together if fnmatchcase(name or path.name, pattern)]
    if folder and not found:
        found = [(path, "") for path in codex.rollouts(folder, pattern)]
    for path, name in found:
        if path.is_file():
            with suppress(Unreadable), opened(path, name) as content:  # its own import says what is wrong with it
                if isinstance(content, Source):
                    yield content


def _other_members(archive: FileArchive, pattern: str) -> Iterator[Source]:
    for member in archive.members:
        if fnmatchcase(member.path.name, pattern):
            with suppress(Unreadable), opened_member(archive, member) as source:
                yield source


@contextmanager
def opened_member(archive: FileArchive, member: ArchiveMember) -> Iterator[Source]:
    with _explained(), archives.opened(member) as file, unpacked(file, member.size, archive.spend) as (stream, broken):
        if archives.is_archive(stream):
            raise Unreadable("It is an archive inside an archive. Import it by itself.")
        yield Source(stream, broken, member.path.name, member.modified, None, partial(_other_members, archive))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreadable(f"{error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        raise NotALog("It is not text: {detail}.", detail=error) from None
    except MemoryError:
        raise Unreadable("There is not enough memory to read it.") from None


def read_logs(source: Source, records: Iterator[Record]) -> Iterator[Log]:
    make, seen = _recognise(source, records)
    reader = make(source)
    found = False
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


def _recognise(source: Source, records: Iterator[Record]) -> tuple[Callable[[Source], LogReader], list[Record]]:
    seen = []
    for line, record in islice(records, LOOK_AHEAD):
        seen.append((line, record))
        for claims, make in FORMATS:
            if claims(record):
                return make, seen
    raise _refusal(source, f"It is not a log of {KNOWN}." if seen or source.damage else "It is empty.")


def _refusal(source: Source, reason: str) -> Unreadable:
    # Where no line even starts as JSON does, what is wrong with the first would mislead.
    if not any(damage.line == 0 or damage.raw.lstrip().startswith((b"{", b"[")) for damage in source.damage):
        return NotALog(reason)
    first = source.damage[0]
    where = f"Line {first.line}: " if first.line else ""
    return Unreadable(f"{reason} {where}{first.reason}")


def finished(log: Log, source: Source) -> list[Log]:
    """Encode and name what a reader gave. Returns the log in a list, which is empty if it has no message."""
    entries = list(dict.fromkeys(entry for branch in log.branches for entry in branch.entries))
    if len(entries) > MAX_MESSAGES:
        raise Unreadable("It has a session of more than {limit:,} messages, the limit.", limit=MAX_MESSAGES)
    _separate_namesakes(log, entries)
    at = next((entry.at for entry in entries if entry.at), source.modified)
    for entry in entries:
        at = entry.at = entry.at or at
        _encode(entry, log.protocol, source)
    if not log.session or any(entry.call and not entry.call.id for entry in entries):
        _name_by_content(log, entries)
    for branch in log.branches:
        if not branch.thread:
            branch.thread = log.thread or log.session
            branch.parent_thread = log.parent_thread
        _lay_out(branch, log)
    log.branches = [branch for branch in log.branches if branch.entries]
    if not log.branches:
        return []
    log.damage = sorted(source.damage, key=lambda damage: damage.line)
    source.damage = []
    return [log]


def _separate_namesakes(log: Log, entries: list[LogEntry]) -> None:
    """Some relays give every reply the same id. Such calls are known by their times and sizes instead."""
    times = {entry.call: entry.at for entry in reversed(entries) if entry.call}
    for name, calls in map_reduce(times, lambda call: call.id).items():
        if len(calls) == 1 or not name or name.startswith(MADE):
            continue
        names = [made_id(name, times[call], call.usage.prompt) for call in calls]
        if len(set(names)) > 1:
            log.false_calls.append(name)
            for call, own in zip(calls, names, strict=True):
                call.id = own


def _encode(entry: LogEntry, protocol: str, source: Source) -> None:
    message = entry.message
    entry.message = None
    if message is None or (message.get("content") == [] and protocol == "anthropic"):
        return
    entry.raw = dumps(message)
    try:
        entry.parsed = speakers.annotated(WIRES[protocol].parse(entry.raw), entry.injected)
    except Malformed as error:
        source.report(entry.line, str(error), entry.raw)


def _name_by_content(log: Log, entries: list[LogEntry]) -> None:
    """Give each call with no id a hash of all that was said up to it, and a session that of its first call."""
    said = ""
    for entry in paced(entries):
        if entry.parsed:
            said = made_id(said, entry.parsed.identity(log.protocol).key.hex())
        if entry.call:
            log.session = log.session or said
            entry.call.id = entry.call.id or made_id(log.session, said)
    log.session = log.session or said


def _lay_out(branch: LogBranch, log: Log) -> None:
    """Fill in what each of a branch's calls was sent, and keep only messages among its entries."""
    preamble: list[bytes] = []  # the OpenAI protocols count the system messages that open a request to its head
    messages: list[LogEntry] = []
    envelopes: dict[tuple[int, str], Envelope] = {}
    for entry in branch.entries:
        if (call := entry.call) and not call.head:
            if (like := (id(call.fields), call.model)) not in envelopes:
                envelopes[like] = _envelope(log.protocol, call.fields or log.fields, call.model, preamble)
            call.head = envelopes[like].head
            call.ttl = HOUR if call.usage.long_write else envelopes[like].cache_ttl
            call.length = len(messages)
            call.replied = bool(entry.parsed)
            call.answered_at = entry.at
            call.at = min(messages[-1].at, entry.at) if messages else entry.at
            branch.calls.append(call)
        if entry.parsed and entry.parsed.role == "system" and not messages and log.protocol != "anthropic":
            preamble.append(entry.raw)
        elif entry.parsed:
            messages.append(entry)
    branch.entries = messages
    branch.head = branch.calls[-1].head if branch.calls else _envelope(log.protocol, log.fields, "", preamble).head


def _envelope(protocol: str, fields: Json | None, model: str, preamble: list[bytes]) -> Envelope:
    wire = WIRES[protocol]
    raw = {name: dumps(value) for name, value in {"model": model, **(fields or {})}.items()}
    return wire.split(
        join_object(raw, "input" if protocol == "responses" else "messages", [*preamble, wire.user_text("")])
    )
