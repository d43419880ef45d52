"""The work that every format leaves to the end: each message in bytes, and each call with its head, place and time."""

from sessions.agents import speakers
from sessions.logs.log import Branch, Entry, Log, made_id
from sessions.logs.source import Source
from sessions.logs.unpacking import Unreadable
from sessions.pacing import paced
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import Json, Malformed, dumps, join_object
from sessions.protocols.wire import Envelope

MAX_MESSAGES = 200_000


def finished(log: Log, source: Source) -> list[Log]:
    """The log, if it has any message."""
    entries = list(dict.fromkeys(entry for branch in log.branches for entry in branch.entries))
    if len(entries) > MAX_MESSAGES:
        raise Unreadable("It has a session of more than {limit:,} messages, the limit.", limit=MAX_MESSAGES)
    at = next((entry.at for entry in entries if entry.at), source.modified)
    for entry in entries:
        at = entry.at = entry.at or at
        _encode(entry, log.protocol, source)
    if not log.session or any(entry.call and not entry.call.id for entry in entries):
        _name_by_content(log, entries)
    for branch in log.branches:
        if not branch.thread:
            branch.thread, branch.parent_thread = log.thread or log.session, log.parent_thread
        _lay_out(branch, log)
    log.branches = [branch for branch in log.branches if branch.entries]
    if not log.branches:
        return []
    log.damage, source.damage = sorted(source.damage, key=lambda damage: damage.line), []
    return [log]


def _encode(entry: Entry, protocol: str, source: Source) -> None:
    message, entry.message = entry.message, None
    if message is None or (message.get("content") == [] and protocol == "anthropic"):
        return
    entry.raw = dumps(message)
    try:
        entry.parsed = speakers.annotated(WIRES[protocol].parse(entry.raw), entry.injected)
    except Malformed as error:
        source.report(entry.line, str(error), entry.raw)


def _name_by_content(log: Log, entries: list[Entry]) -> None:
    """What has no id is known by all that was said up to it: a session, by that up to its first reply."""
    said = ""
    for entry in paced(entries):
        if entry.parsed:
            said = made_id(said, entry.parsed.identity(log.protocol).key.hex())
        if entry.call:
            log.session, entry.call.id = log.session or said, entry.call.id or made_id(log.session or said, said)
    log.session = log.session or said


def _lay_out(branch: Branch, log: Log) -> None:
    preamble: list[bytes] = []  # the OpenAI protocols count the system messages that open a request to its head
    messages: list[Entry] = []
    envelopes: dict[tuple[int, str], Envelope] = {}
    for entry in branch.entries:
        if (call := entry.call) and not call.head:
            if (like := (id(call.fields), call.model)) not in envelopes:
                envelopes[like] = _envelope(log.protocol, call.fields or log.fields, call.model, preamble)
            call.head, call.ttl = envelopes[like].head, call.ttl or envelopes[like].cache_ttl
            call.length, call.replied, call.answered_at = len(messages), bool(entry.parsed), entry.at
            call.at = min(messages[-1].at, entry.at) if messages else entry.at
            branch.calls.append(call)
        if entry.parsed and entry.parsed.role == "system" and not messages and log.protocol != "anthropic":
            preamble.append(entry.raw)
        elif entry.parsed:
            messages.append(entry)
    branch.entries = messages
    branch.head = branch.calls[-1].head if branch.calls else _envelope(log.protocol, log.fields, "", preamble).head


def _envelope(protocol: str, fields: Json | None, model: str, preamble: list[bytes]) -> Envelope:
    wire, raw = WIRES[protocol], {name: dumps(value) for name, value in {"model": model, **(fields or {})}.items()}
    return wire.split(
        join_object(raw, "input" if protocol == "responses" else "messages", [*preamble, wire.user_text("")])
    )
