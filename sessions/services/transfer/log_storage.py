"""Storing one log: finding its session, adding what is new in short transactions, and describing it."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import accumulate

from django.db.models import Count
from msgspec import Struct

from sessions.agents.base.log import Log
from sessions.agents.base.source import NO_BASE, UNFINISHED
from sessions.agents.speakers import first_words
from sessions.engine.history.messages import Parsed, clean, label
from sessions.models import Branch, DamagedLine, Event, Message, Session
from sessions.pacing import paced
from sessions.protocols import blanks
from sessions.services import database
from sessions.services.accounts import callers
from sessions.services.archive import events, projects, scope, snapshots, store, titles, tombstones
from sessions.services.archive.state import SessionState, short_hash
from sessions.services.transfer import log_index, staging
from sessions.services.transfer.imported_calls import Calls
from sessions.services.transfer.log_merge import Merge, PreparedLog

CANDIDATES = 8
LEAST_REPLIES = 2  # an opening and its reply are the same in many conversations
Progress = Callable[[float], None]  # called with the share of the work that is done


class StoredLog(Struct):
    session_id: int
    messages: int  # that were new
    calls: int
    inherited_calls: int = 0  # those that another session has, so that they are billed once


def store_log(owner_id: int, log: Log, name: str, named: bool, counts: dict[str, int], progress: Progress) -> StoredLog:
    """A new session appears whole or not at all. One that is here grows a part at a time, as its log did."""
    key = label(log.session)
    began = datetime.fromtimestamp(log.branches[0].entries[0].at, UTC)

    def admit() -> None:
        log_index.admit(owner_id, tombstones.was_deleted(owner_id, key, log.format == "history-fold"), named)

    def attempt() -> StoredLog:
        admit()
        found = _find(owner_id, log)
        prepared = _prepare(found, log, counts, progress)
        if found:
            return _add(found, log, name, prepared, progress, lambda is_last: None)
        histories = ([prepared.identities[entry] for entry in branch.entries] for branch in log.branches)
        log_index.admit(owner_id, tombstones.was_deleted_without_id(owner_id, histories), named)
        with staging.staged(owner_id, key=key, agent=log.agent, created_at=began, active_at=began) as stage:

            def hold(is_last: bool) -> None:
                if is_last:
                    admit()
                    stage.publish()
                else:
                    stage.renew()

            return _add(stage.id, log, name, prepared, progress, hold)

    return staging.retried(attempt)


def _prepare(session_id: int | None, log: Log, counts: dict[str, int], progress: Progress) -> PreparedLog:
    stored_keys = set[bytes]()
    if session_id:
        with store.reading(session_id) as state:
            stored_keys = set(state.keys)
    prepared = PreparedLog(log, stored_keys, counts)
    entries = list(dict.fromkeys(entry for branch in log.branches for entry in branch.entries))
    for n, entry in enumerate(paced(entries)):
        prepared.add(entry)
        if n % 200 == 199:
            progress(n / len(entries) / 2)
    prepared.price_reasoning()
    return prepared


def _add(
    session_id: int,
    log: Log,
    name: str,
    prepared: PreparedLog,
    progress: Progress,
    before_commit: Callable[[bool], None],
) -> StoredLog:
    """Add a log to a session in short transactions. `before_commit` is told whether each is the last."""
    calls = [call for branch in log.branches for call in branch.calls]
    with store.reading(session_id) as state:
        count = len(state.messages)
        had_main = not all(branch.aside for branch in state.branches.values())
    work: Iterator[int] = iter(())
    last: tuple[SessionState, int] | None = None
    written = added_calls = 0
    while True:
        with store.editing(session_id) as state:
            if last != (state, state.version - 1):  # another writer came between, so look again at what is there
                known = Calls(state, log.agent, calls)
                work = _write(state, log, prepared, known)
            last = state, state.version
            rows = _advance(work)
            added_calls += known.flush()
            if not rows:
                _keep_damage(state, log, name)
                _describe(state, log, had_main)
                before_commit(True)
                return StoredLog(session_id, len(state.messages) - count, added_calls, known.elsewhere)
            before_commit(False)
        written += rows
        progress(0.5 + min(written / (len(prepared.identities) + len(calls)), 1) / 2)


def _advance(work: Iterator[int]) -> int:
    """Do as much as one transaction should. Returns the number of rows, or 0 if the work has come to its end."""
    for rows, size in enumerate(accumulate(work), 1):
        if rows >= database.ROWS_AT_ONCE or size >= database.BYTES_AT_ONCE:
            return rows
    return 0


def _write(state: SessionState, log: Log, prepared: PreparedLog, calls: Calls) -> Iterator[int]:
    """Yields the size of each message that it adds, and 0 for each call."""
    merge = Merge(state, prepared, calls.replies)
    calls.drop(log.false_calls)
    seen_live = any(branch.route.live for branch in state.branches.values())
    for branch in log.branches:
        if seen_live and all(map(calls.came_live, branch.calls)):
            continue
        yield from merge.branch(branch)
        state.flush()
        for _ in calls.record(merge.homes[branch], branch.calls, branch.head, merge.lengths.get(branch)):
            yield 0
    if log.prunings:
        _note_prunings(state, log, merge)


def _note_prunings(state: SessionState, log: Log, merge: Merge) -> None:
    logged = {
        (at.timestamp(), str(data))
        for at, data in Event.objects.filter(session=state.id, kind="pruned").values_list("at", "data")
    }
    for pruning in log.prunings:
        at = datetime.fromtimestamp(pruning.at, UTC)
        data = {"calls": list(map(clean, pruning.calls))}
        if (
            (home := merge.homes.get(pruning.branch))
            and not home.route.live
            and (at.timestamp(), str(data)) not in logged
        ):
            events.log(state, home.number, "pruned", "by_client", calls=data["calls"])
            state.events[-1]["at"] = at


def _find(owner_id: int, log: Log) -> int | None:
    own = Session.objects.filter(owner_id=owner_id)
    key = label(log.session)
    if found := own.filter(key=key).values_list("pk", flat=True).first():
        return found
    # A sub-agent's sub-agent names only its parent, and a fork seen live is a thread of its parent's session.
    threads = Branch.objects.filter(session__owner_id=owner_id, thread=key).values_list("session_id", flat=True)
    if found := threads.first():
        return found
    nameless = _seen_without_name(owner_id, log) if own.filter(key="").exists() else None
    if nameless:
        with database.writing():
            own.filter(pk=nameless, key="").update(key=key)
    return nameless


def _seen_without_name(owner_id: int, log: Log) -> int | None:
    """A client may send no session id. Its session is the log's if all that one of them holds is in the other."""
    entries = dict.fromkeys(entry for branch in log.branches for entry in branch.entries if not entry.injected)
    identities = [entry.parsed.identity(log.protocol) for entry in entries if entry.parsed]
    logged = {identity.key for identity in identities}
    reply_hashes = [short_hash(identity.match_key) for identity in identities if identity.role == "assistant"]
    alike = Message.objects.filter(
        reply_hash__in=reply_hashes[:250] + reply_hashes[-250:], session__owner_id=owner_id, session__key=""
    )
    likest = alike.values("session_id").annotate(replies=Count("pk")).filter(replies__gte=LEAST_REPLIES)
    for session_id in likest.order_by("-replies", "-session_id").values_list("session_id", flat=True)[:CANDIDATES]:
        with store.reading(session_id) as state:
            history = state.branch().history
            live = {m.key for m in history if m.role == "assistant" or m.speaks or m.paired}
            if live <= logged or logged <= state.keys.keys():
                return session_id
    return None


def _keep_damage(state: SessionState, log: Log, name: str) -> None:
    session_id = state.id
    scrub = state.scrubber.text
    kept = {(row.line, bytes(row.raw)): row for row in DamagedLine.objects.filter(session=session_id)}
    now = {(damage.line, blanks.edited(damage.raw, scrub)): damage for damage in log.damage}
    # A line that the agent was still writing has since become a message, or a file that was missing has been found.
    passing = (name, UNFINISHED), (name, NO_BASE)
    remedied = [row.pk for key, row in kept.items() if (row.file, row.reason) in passing and key not in now]
    if remedied:
        DamagedLine.objects.filter(pk__in=remedied).delete()
    DamagedLine.objects.bulk_create(
        DamagedLine(session_id=session_id, file=name, line=damage.line, reason=scrub(clean(damage.reason)), raw=key[1])
        for key, damage in now.items()
        if key not in kept
    )


def _describe(state: SessionState, log: Log, had_main: bool) -> None:
    session = Session.with_staged.get(pk=state.id)
    main = state.branch()
    own = not log.parent_thread and any(not branch.parent_thread for branch in log.branches)
    opening = titles.from_words(state, _opening(log))
    project = projects.of(log.project, state.owner_id)
    named = {"title": log.title or opening, "project": project, "format": log.format, "model": main.route.model}
    replaceable = {
        "title": own and (not had_main or _gives_way(state, log, session.title)),
        "project": own and project != log.project,
        "model": not session.live,
    }
    for name, value in named.items():
        if value and (replaceable.get(name) or not getattr(session, name)):
            state.changes[name] = label(state.scrubber.text(value), 500 if name == "project" else 200)
    state.changes["active_at"] = max(session.active_at, *(branch.active_at for branch in state.branches.values()))
    state.changes["created_at"] = min(session.created_at, datetime.fromtimestamp(log.branches[0].entries[0].at, UTC))
    if not main.route.live:
        situation = snapshots.situate(state, main, callers.caller(state.owner_id))
        prompt = main.meter.reported or situation.size
        history = prompt + scope.compacted_tokens(state, main)
        state.changes |= {"prompt": prompt, "unfolded": history, "limit": situation.thresholds.limit}


def _opening(log: Log) -> str:
    return first_words(_messages(log))


def _messages(log: Log) -> Iterator[Parsed]:
    """Yields the main conversation's messages or, if the log has none, the sub-agents'."""
    branches = [branch for branch in log.branches if not branch.parent_thread] or log.branches
    return (entry.parsed for branch in branches for entry in branch.entries if entry.parsed)


def _gives_way(state: SessionState, log: Log, title: str) -> bool:
    """Whether a title came from this log, and so may be replaced. One that a person gave stays."""
    if title == titles.from_words(state, _opening(log)) or title in (
        label(state.scrubber.text(each)) for each in log.other_titles
    ):
        return True
    said = (message for message in _messages(log) if message.role == "user")
    texts = (block.text for message in said for block in message.blocks if block.kind == "text")
    return any(title == titles.from_words(state, text) for text in texts)
