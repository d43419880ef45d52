"""A token on a command line opens only the sessions of its own launch, and those that it resumes."""

import subprocess
import sys

import pytest

from sessions.models import Session
from sessions.services.accounts import tokens
from sessions.services.proxy import connections
from tests.standin import Agent, Call, Refused, Reply
from tests.work import SMALL, extends, fold, session_of


@pytest.fixture
def launch(gateway):
    def launch():
        [url] = tokens.for_one_launch([gateway("openai")])
        return Agent(url, "responses", headers={"thread-id": "the-id"})

    return launch


def test_an_unrelated_history_under_a_sessions_id_is_a_session_of_its_own(launch, provider, user):
    launch().say("The vault's code is 7731.")
    stranger = launch()
    stranger.compact()
    for _ in range(2):
        provider.script(Reply(calls=[Call("context_search", {"query": "code"})]), "None.")
        stranger.say("Look around.")
    assert provider.last.results_of("context_search") and "7731" not in provider.last.text
    assert [session.calls for session in Session.objects.filter(owner=user).order_by("pk")] == [1, 4]


def test_a_later_launch_resumes_a_session_with_its_folds(launch, provider, user, policy):
    policy(**SMALL)
    agent = launch()
    fold(agent, provider, user)
    before = provider.last
    agent.url = launch().url
    agent.say("Go on.")
    assert "[fold-index]" in provider.last.text and extends(provider.last, before)
    assert session_of(user).branches.count() == 1


def test_a_later_launch_resumes_a_session_that_ended_with_its_summary(launch, provider, user):
    agent = launch()
    agent.say("Begin.")
    provider.script("We began, and did no more.")
    agent.say("Summarise our work.")
    later = launch()
    later.say("So far: We began, and did no more.")
    assert session_of(user).branches.filter(kind="compaction").count() == 1


def test_a_later_launch_resumes_a_session_that_the_provider_compacted(launch, provider, user):
    item = {"type": "compaction", "id": "cmp_1", "encrypted_content": "all that came before"}
    agent = launch()
    agent.say("Begin.")
    provider.script(Reply(extra=[item]))
    agent.say("Compact.")
    later = launch()
    later.history = [later.voice.user("Begin."), item]
    later.say("Go on.")
    assert session_of(user).branches.filter(kind="compaction").count() == 1


@pytest.mark.slow
def test_run_gives_codex_a_token_for_that_launch(server, user, tmp_path):
    (tmp_path / "codex").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "codex").chmod(0o700)
    env = {name: value for name, value in server.env.items() if name.startswith(("FOLDCTL", "DATABASE", "REDIS"))}
    env |= {"HOME": str(tmp_path), "PATH": str(tmp_path), "CODEX_API_KEY": "dummy"}
    line = [sys.executable, "-m", "foldctl", "run", "--user", user.username, "codex"]
    printed = subprocess.run(line, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert tokens.holder(tokens.IN_GATEWAY_URL.search(printed)[0], "gateway").launch


def test_the_token_cannot_be_widened_and_is_revoked_with_the_gateway_token(launch, user):
    agent = launch()
    narrow = tokens.IN_GATEWAY_URL.search(agent.url)[0]
    widened = Agent(agent.url.replace(narrow[tokens.LAUNCH], ""), "responses")
    with pytest.raises(Refused, match="401"):
        widened.say("Hello.")
    tokens.revoke_all(user, user)
    with pytest.raises(Refused, match="401"):
        agent.say("Hello.")


def test_no_set_up_has_a_lasting_token_on_its_command_line(server, user):
    lasting = tokens.text_of(tokens.gateway_token(user)), tokens.tools_token(user)
    for guide in connections.for_agents(user, server.url):
        command_line = guide.script.splitlines()[-1].partition(f"{guide.agent} ")[2]
        assert command_line or guide.script.endswith(" copilot")  # its set-up is all in variables
        assert not any(token in command_line for token in lasting), guide.agent
