"""After a commit that fails, memory is as the database is."""

import pytest

from sessions.engine.history.ledger import Rounds
from sessions.models import Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import dumps
from sessions.services.archive import store
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.state import SessionState
from sessions.services.proxy import splices


class Failed(Exception):
    pass


def said(state, role, text):
    return state.add_message(NewMessage.of("chat", dumps({"role": role, "content": text})), 0, ())


def reply_with_hidden_round(state, text):
    """Returns what the provider would be sent."""
    hidden = said(state, "assistant", text)
    shown = said(state, "assistant", "Shown.")
    branch = state.branch()
    state.enter(branch, Rounds((shown.slot,), (hidden.seq,)))
    state.extend(branch, [shown])
    state.flush()
    sent = [dumps({"role": "user", "content": "Go."}), b"{}"]
    return splices.splice(WIRES["chat"], branch.surface, state.archive, (state.id, state.epoch), sent, [b"", b""])


def picture(state):
    branches = [(b.path, b.entry_seqs, b.meter, b.route, b.keys) for b in state.branches.values()]
    return state.header, state.live, state.titled, state.pinned, state.next_item, dict(state.keys), branches


def test_a_failed_commit_leaves_nothing_in_memory(user):
    session = Session.objects.create(owner=user)
    with store.editing(session.pk) as state:
        state.extend(state.add_branch("main", "chat"), [said(state, "user", "Go.")])

    with pytest.raises(Failed), store.editing(session.pk) as state:
        state.changes |= {"live": True, "title": "Lost", "pinned": [1]}
        state.touch(state.branch()).meter.steps = 9
        said(state, "user", "Go.")
        assert b"Discarded." in reply_with_hidden_round(state, "Discarded.")[-1].raw
        raise Failed

    stored = SessionState(session.pk)
    stored.refresh()
    assert picture(state) == picture(stored)
    assert not state.live and not state.titled
    with store.editing(session.pk) as state:
        said(state, "user", "Go.")
        assert b"Kept." in reply_with_hidden_round(state, "Kept.")[-1].raw
