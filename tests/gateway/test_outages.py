"""A server of its own, which is killed, runs out of disk and loses its vocabulary."""

import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import sessions
from sessions.services.archive.codecs import decompress
from tests.server import Server, until
from tests.standin import Agent, Call, Reply
from tests.work import extends, turn

SMALL_MODEL = {"model": "claude-opus-4-5", "fields": {"max_tokens": 1_000}}


@pytest.fixture(scope="module")
def own(standins, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), **standins[0].env) as server:
        server.base = server.command("url", "anthropic").stdout.strip()
        yield server


def query(server, sql):
    with closing(sqlite3.connect(server.home / "foldctl.sqlite3")) as database:
        return [row[0] for row in database.execute(sql)]


def archived(server, text):
    return any(text in decompress(packed) for packed in query(server, "SELECT packed FROM agent_sessions_content"))


def fold(agent, provider):
    """With the default policy, by way of the provider's overflow error."""
    provider.window = 20_000
    turn(agent, provider, steps=16, topic="early")
    assert "[fold-index]" in provider.last.text
    provider.window = 10**6
    provider.requests[:] = provider.requests[-1:]


@pytest.mark.slow
def test_after_kill_9_the_next_request_extends_the_last_with_its_fold_and_hidden_round(own, provider):
    agent = Agent(own.base, session="killed")
    fold(agent, provider)
    provider.script(Reply(thinking="Hm.", calls=[Call("context_search", {"query": '"early0 line 77"'})]), "Found.")
    agent.say("Look it up.")
    before = provider.last
    own.stop()
    own.start()
    agent.say("Next.")
    assert extends(provider.last, before)
    assert provider.last.results_of("context_search") == before.results_of("context_search") != []
    assert provider.refusals == []


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.slow
def test_with_a_full_disk_requests_flow_and_the_archive_catches_up(own, provider):
    agent = Agent(own.base, session="full")
    fold(agent, provider)
    before = provider.last
    usual = resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    try:
        provider.script(Reply(thinking="Hm.", calls=[Call("context_search", {"query": "early"})]))
        assert turn(agent, provider, "Said while the disk was full.", steps=2, lines=5) == "Done."
        assert extends(provider.last, before)
        assert Agent(own.base, session="new").say("A new session, too.")
    finally:
        resource.prlimit(own.process.pid, resource.RLIMIT_FSIZE, usual)
    assert not archived(own, b"disk was full")
    turn(agent, provider, steps=1, lines=5)
    assert provider.refusals == []
    assert archived(own, b"disk was full")
    assert "archive-failed" in query(own, "SELECT kind FROM agent_sessions_event")
    own.command("verify")


@pytest.mark.slow
def test_without_the_vocabulary_it_archives_and_does_not_fold(provider, tmp_path):
    shutil.copytree(Path(sessions.__file__).parent, tmp_path / "code/sessions")
    (tmp_path / "code/sessions/vocab/o200k_base.tiktoken.xz").write_bytes(b"damaged")
    env = provider.env | {"PYTHONPATH": str(tmp_path / "code"), "PYTHONSAFEPATH": "1"}
    with Server(tmp_path / "home", **env) as server:
        agent = Agent(server.command("url", "anthropic").stdout.strip(), **SMALL_MODEL)
        provider.scale = 8
        turn(agent, provider, steps=20, topic="early")
        until(lambda: "no-meter" in query(server, "SELECT kind FROM agent_sessions_event"))
        assert "early0 line 149" in provider.last.text
        assert len(query(server, "SELECT id FROM agent_sessions_message")) == len(agent.history)
