"""`foldctl run`, `status` and `doctor` as commands, with a script in the agent's place."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sessions.services import database
from sessions.services.proxy import connections
from sessions.services.reports.activity import status
from tests.work import SMALL, fold

# Makes a call, kills the server, and calls again until that works.
AGENT = """
import json, os, pathlib, signal, sys, time
from tests.standin.agent import Agent
url = json.load(open(sys.argv[2]))["env"]["ANTHROPIC_BASE_URL"]
Agent(url, session="a program of the agent's").say("Hello.")
agent = Agent(url, headers={"x-claude-code-session-id": "one"})
print(sys.argv[3:], agent.say("Hello."))
os.kill(int(pathlib.Path(os.environ["FOLDCTL_HOME"], "server.pid").read_text()), signal.SIGKILL)
agent.add("Again.")
for _ in range(300):
    try:
        print(agent.work())
        sys.exit(7)
    except Exception:
        time.sleep(0.1)
"""


@pytest.fixture
def command(tmp_path, server):
    """With a home and a PATH of its own, so that it finds no real agent."""

    def run(*arguments, stdin="", **env):
        ours = {name: value for name, value in server.env.items() if name.startswith(("FOLDCTL", "DATABASE", "REDIS"))}
        env = ours | {"HOME": str(tmp_path), "PATH": str(tmp_path)} | env
        line = [sys.executable, "-m", "foldctl", *arguments]
        return subprocess.run(line, env=env, cwd=tmp_path, input=stdin, capture_output=True, text=True, check=False)

    return run


@pytest.mark.slow
def test_run_starts_the_server_restarts_it_and_keeps_the_agents_endpoint(command, tmp_path, provider, summarizer):
    (tmp_path / "claude").write_text(f"#!{sys.executable}{AGENT}")
    (tmp_path / "claude").chmod(0o700)
    (home := tmp_path / "data").mkdir()
    (home / "address").write_text(provider.url)  # its last port is taken
    summarizer.script("Zero.", "One.", "Two.")
    env = {"FOLDCTL_HOME": str(home), "DATABASE_URL": "", "REDIS_URL": "", "ANTHROPIC_BASE_URL": summarizer.url}
    env["ANTHROPIC_API_KEY"] = "dummy"  # a subscriber gets more arguments
    try:
        done = command("run", "claude", "--help", "--", "a b", PYTHONPATH=str(Path(__file__).parents[2]), **env)
    finally:
        stopped = command("stop", **env)
    assert stopped.stdout == "The server has stopped.\n", stopped.stderr
    assert "No server is listening" in command("stop", **env).stderr
    assert (done.returncode, done.stdout) == (7, "['--help', '--', 'a b'] One.\nTwo.\n"), done.stderr
    assert provider.requests == []
    assert command("verify", **env).stdout.startswith("Whole: sessions 1,")


def test_run_names_an_agent_that_is_missing(command):
    done = command("run", "pi")
    assert (done.returncode, done.stderr) == (1, "foldctl: pi is not installed: there is no `pi` on PATH.\n")


def test_status_tells_of_the_session_that_asks(command, make_agent, provider, user, policy):
    policy(**SMALL)
    agent = make_agent(session="long")
    fold(agent, provider, user)
    prompt = provider.last.tokens
    make_agent(session="later").say("Hello.")
    line = command("status", "--user", user.username, stdin=json.dumps({"session_id": "long"})).stdout
    assert line.startswith(f"foldctl {prompt / 1000:.0f}k of ")
    assert " · 1 revision" in line
    assert "revision" not in status.line(database.fetch, user.pk, None)
    assert status.line(database.fetch, user.pk, "unknown") == "foldctl: no request yet"


@pytest.mark.slow
def test_doctor_names_what_is_wrong_and_nothing_else(command, tmp_path, user):
    (tmp_path / "claude").touch(mode=0o700)
    done = command("doctor", "--user", user.username, CLAUDE_CODE_USE_BEDROCK="1")
    assert done.returncode == 1
    assert [line.split(":")[0] for line in done.stdout.splitlines() if line.startswith("fail")] == ["fail  Claude Code"]
    assert "ok    Server: ready at" in done.stdout
    assert "ok    Upstream anthropic: 127.0.0.1" in done.stdout


def test_a_guide_turns_green_on_its_agents_first_request(make_agent, server, user):
    make_agent(session=None, headers={"x-claude-code-session-id": "abc"}).say("Hello.")
    assert list(connections.last_seen(user)) == ["claude"]
