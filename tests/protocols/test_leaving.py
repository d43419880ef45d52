"""The line that `foldctl run` prints when its agent has ended."""

import subprocess
import sys

import pytest
from django.utils import timezone

from sessions.services.reports.activity import resumption

ADDRESS = "http://127.0.0.1:1"


@pytest.fixture
def line(user):
    began = timezone.now()

    def read(*args):
        return resumption.parting_line(
            user, "claude", ADDRESS, resumption.sessions_of(user, "claude", began, "/code/shop", args)
        )

    return read


@pytest.fixture
def work(make_agent, user):
    def do(key, folder="/code/shop"):
        headers = {"x-claude-code-session-id": key}
        make_agent(session=None, headers=headers, system=f"Working directory: {folder}").say("Hello.")
        return user.agent_sessions.get(key=key)

    return do


def test_it_gives_the_link_the_saving_and_the_command_for_this_folders_session(line, work, user):
    ours = work("a b")
    work("elsewhere", "/code/blog")
    user.agent_sessions.update(cost=1, baseline_cost=3.5)
    resume = f"foldctl run --user {user.username} claude --resume 'a b'"
    assert line() == f"{ADDRESS}/sessions/{ours.pk}/ · est. saved $2.50 · to resume: {resume}"


def test_it_names_no_session_that_may_be_another_runs(line, work):
    work("first")
    work("second")
    assert line().startswith("2 sessions: ") and line().endswith(" claude --resume")
    assert line("--resume", "first").endswith(" --resume first")


def test_an_earlier_or_imported_request_is_not_this_runs(work, user):
    session = work("earlier")
    began = timezone.now()
    assert resumption.sessions_of(user, "claude", began, "", []) == []
    session.requests.update(at=timezone.now(), imported=True)
    assert resumption.sessions_of(user, "claude", began, "", []) == []


def test_a_run_that_never_came_through_says_so_on_stderr(server, user, tmp_path):
    (tmp_path / "pi").write_text("#!/bin/sh\necho answered; exit 3")
    (tmp_path / "pi").chmod(0o700)
    command = [sys.executable, "-m", "foldctl", "run", "--user", user.username, "pi"]
    done = subprocess.run(command, env=server.env | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "answered\n")
    assert done.stderr.splitlines()[-1].startswith("foldctl: this run made no request through foldctl.")
