import select
import selectors
import socket

import pytest

from sessions.services import database


@pytest.mark.parametrize("has_poll", [True, False])
def test_a_closed_connection_is_noticed_with_or_without_poll(monkeypatch, has_poll):
    if not has_poll:
        monkeypatch.delattr(select, "poll")
        monkeypatch.delattr(selectors, "PollSelector")
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            assert not database.is_readable(ours.fileno())
        assert database.is_readable(ours.fileno())
