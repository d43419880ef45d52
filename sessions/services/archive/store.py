"""The cache of session states, and transactions on them. Memory holds only what the database has confirmed."""

import threading
from collections.abc import Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from cachetools import LRUCache
from django.db import Error as DatabaseError

from sessions.engine.history.ledger import Applied
from sessions.errors import NotFound
from sessions.services import database
from sessions.services.archive import contents
from sessions.services.archive.state import SessionState

VERSION = """
    SELECT version, epoch FROM agent_sessions_session WHERE id = %s
    AND (owner_id IS NOT NULL OR staged_until IS NOT NULL)
"""  # with neither, it has been deleted and its rows are being discarded
LOCKED_VERSION = VERSION if database.SQLITE else f"{VERSION} FOR NO KEY UPDATE"  # SQLite's transaction locks everything
CACHED_MESSAGES = 150_000  # about 1 KB each
SESSION_WEIGHT = 500

_states = LRUCache[int, SessionState](
    CACHED_MESSAGES, lambda state: min(SESSION_WEIGHT + len(state.messages), CACHED_MESSAGES)
)
_states_lock = threading.Lock()


def cached(session_id: int) -> SessionState:
    """Returns the session's state as this process last saw it, which may be empty or behind."""
    with _states_lock:
        state = _states[session_id] = _states.get(session_id) or SessionState(session_id)
        return state


def loaded(session_id: int) -> SessionState:
    """Like `cached`, but not empty. A first load is too slow to make other writers wait for."""
    state = cached(session_id)
    with state.lock:
        if state.version < 0:
            state.refresh()
            state.begin()
    return state


def forget(session_id: int | None = None) -> None:
    with _states_lock:
        for cached_id in list(_states) if session_id is None else [session_id]:
            _states.pop(cached_id, None)


@contextmanager
def reading(session_id: int) -> Iterator[SessionState]:
    """The state, up to date and locked. The session's requests wait meanwhile, so take a snapshot and leave."""
    state = cached(session_id)
    with state.lock:
        if not state.editing:
            _confirm(state, database.fetch(VERSION, [session_id]))
        yield state


@contextmanager
def editing(session_id: int, history: Sequence[Sized] = ()) -> Iterator[SessionState]:
    """One change to a session, alone among all processes. If it fails, memory goes back too. Do not nest it.

    If it takes in a request, give the raw `history`. Where that is far longer than the session, the change is made
    in memory while others go on writing, and its transaction begins only at `state.flush`.
    """
    state = loaded(session_id)
    with state.lock:
        is_large = len(list(database.batches(history[len(state.messages) :], len))) > 1
        if is_large or database.SQLITE:  # catching up, as after a purge, can be slow too
            _confirm(state, database.fetch(VERSION, [session_id]))
        try:
            with ExitStack() as transaction:
                if is_large and not _has_revisions(state):
                    state.begin()
                    state.store_contents = partial(_store_ahead, state, (state.version, state.epoch), transaction)
                else:
                    transaction.enter_context(database.writing(state.lock))
                    state.begin()
                    _confirm(state, database.fetch(LOCKED_VERSION, [session_id]))
                state.begin_version()
                yield state
                state.finish()
        except BaseException:
            if state.editing:
                state.roll_back()
            raise
        finally:
            state.editing = False


def _has_revisions(state: SessionState) -> bool:
    """Whether the session has any revision. Only a revision's rows are written before `state.flush`."""
    return bool(state.open or state.dry_runs) or any(isinstance(entry, Applied) for entry in state.entries)


def _store_ahead(
    state: SessionState,
    seen: tuple[int, int],
    transaction: ExitStack,
    owner_id: int,
    unwritten: Sequence[contents.Packed],
) -> list[int]:
    """Store content in short transactions, and then begin the change's own. Until that ends, nothing refers to it."""
    ids = []
    for batch in database.batches(unwritten, contents.Packed.stored_size):
        with _unchanged(state.id, seen):
            ids += contents.store_many(owner_id, batch)
    transaction.enter_context(_unchanged(state.id, seen))
    state.store_contents = contents.store_many
    return ids


@contextmanager
def _unchanged(session_id: int, seen: tuple[int, int]) -> Iterator[None]:
    with database.writing():
        if database.fetch(LOCKED_VERSION, [session_id]) != seen:
            raise database.Busy
        yield


@contextmanager
def drafting(session_id: int) -> Iterator[SessionState]:
    """Changes that are never written. Works from memory when the database cannot be reached."""
    state = cached(session_id)
    with state.lock:
        with suppress(DatabaseError):
            _confirm(state, database.fetch(VERSION, [session_id]))
        state.begin()
        try:
            yield state
        finally:
            state.roll_back()


def _confirm(state: SessionState, seen: tuple[int, ...] | None) -> None:
    if seen is None:
        forget(state.id)
        raise NotFound("There is no session {session}.", session=state.id)
    if seen != (state.version, state.epoch):
        try:
            state.refresh()
        finally:
            state.begin()
