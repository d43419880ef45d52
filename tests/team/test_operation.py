"""The server as an operator sees it: its log, its shutdown, its settings and its backups."""

import json
import logging
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import version

import pytest

from foldctl.journal import JsonLines
from tests.backends import new_database
from tests.server import Server, until
from tests.standin import Agent, Reply, Stall
from tests.team.visitor import Visitor
from tests.work import turn


def test_the_log_leaves_out_exception_texts_arguments_and_tokens():
    try:
        try:
            {}["a message's words"]
        except KeyError as error:
            raise ValueError("a message's words") from error
    except ValueError:
        failure = sys.exc_info()
    records = [
        ("sessions.jobs", "Job %s failed at fg_" + "0" * 48, (7,)),
        ("celery.app.trace", "Task %(name)s raised: %(exc)s", ({"name": "prepare_fold", "exc": "a message's words"},)),
        ("asyncio", "Exception in callback f('a message's words')\nhandle: a message's words", ()),
    ]
    lines = [
        JsonLines().format(logging.LogRecord(name, 40, "", 0, text, args, failure)) for name, text, args in records
    ]
    assert "words" not in "".join(lines) and "fg_" not in "".join(lines)
    first = json.loads(lines[0])
    assert first["message"] == "Job 7 failed at [token]"
    assert [error["type"] for error in first["errors"]] == ["ValueError", "KeyError"]
    assert "test_the_log_leaves_out" in first["errors"][0]["at"][-1]


@pytest.mark.parametrize(
    "name, value",
    [("FOLDCTL_CACHE_TTL", "5m"), ("DATABASE_URL", "mysql://u:hunter2@h/d"), ("FOLDCTL_SECRET_KEY", "hunter2")],
)
def test_a_bad_setting_is_named_and_a_secret_is_not(name, value, tmp_path):
    refusal = Server(tmp_path, **{name: value}).command("login", check=False).stderr
    assert refusal.startswith(f"foldctl: {name}") and "hunter2" not in refusal


def test_djangos_deployment_checks_pass_behind_tls():
    env = os.environ | {"FOLDCTL_URL": "https://foldctl.example.com", "DJANGO_SETTINGS_MODULE": "foldctl.settings"}
    command = [sys.executable, "-m", "django", "check", "--deploy", "--fail-level", "WARNING"]
    checked = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "no issues (0 silenced)" in checked.stdout, checked.stderr


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_backup_restore_move_and_shutdown_while_serving(provider, tmp_path):
    file = tmp_path / "backup"
    with Server(tmp_path / "first", **provider.env) as first, ThreadPoolExecutor() as threads:
        url = first.command("url", "anthropic").stdout.strip()
        agent = Agent(url, session="kept")
        turn(agent, provider, "Before the backup.")
        (first.home / "history-fold/index/session-1").mkdir(parents=True)
        (first.home / "history-fold/index/session-1/f1-2.md").write_text("An index.")
        first.command("backup", file)
        assert file.stat().st_mode & 0o077 == 0
        Agent(url, session="lost").say("After the backup.")
        turn(agent, provider, "Also after it.")

        (tmp_path / "cut").write_bytes(file.read_bytes()[:-20])
        assert "cut short" in first.command("restore", tmp_path / "cut", "--yes", check=False).stderr
        assert "there are 2" in first.command("restore", file, check=False).stderr
        assert first.command("restore", file, "--yes").stdout == "Sessions restored: 1.\n"
        turn(agent, provider, "After the restore.")

        with closing(Visitor(first.url)) as visitor:
            for path in ("/sign-in/a-private-link/", f"/x/{url.split('/')[-2]}/", "/api/a-private-word"):
                visitor.get(path)
        provider.script(Stall(Reply("The whole of the last reply."), seconds=1))
        asked = len(provider.requests)
        reply = threads.submit(agent.say, "One more.")
        until(lambda: provider.requests[asked:])
        first.process.send_signal(signal.SIGTERM)
        assert reply.result() == "The whole of the last reply."
        first.process.wait(20)
        assert "The whole of the last reply." in first.command("export", "kept").stdout
        lines = [json.loads(line) for line in first.log.splitlines()]
        assert [line["status"] for line in lines] == [403, 404, 404]
        assert "private" not in first.log and url.split("/")[-2] not in first.log

    postgres = os.environ.get("TEST_POSTGRES_URL")
    second = Server(tmp_path / "second", DATABASE_URL=new_database(postgres) if postgres else "", **provider.env)
    second.command("restore", file)
    assert (second.home / "history-fold/index/session-1/f1-2.md").read_text() == "An index."
    with second:
        agent.url = url.replace(first.url, second.url)  # with the token that it had
        turn(agent, provider, "After the move.")
        Agent(agent.url, session="new").say("A new session gets a new id.")
        second.command("verify")
    assert provider.refusals == []
    second.env["FOLDCTL_SECRET_KEY"] = "another key " * 5
    assert "another secret key" in second.command("login", check=False).stderr


def test_the_version_is_printed_without_opening_the_store(tmp_path):
    assert Server(tmp_path).command("--version").stdout == f"foldctl {version('foldctl')}\n"
    assert list(tmp_path.iterdir()) == []


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "foldctl.sqlite3")) as shop:
        shop.execute("CREATE TABLE orders (id)")
        refused = Server(tmp_path).command("sessions", check=False)
        assert "another program's tables, such as orders" in refused.stderr
        assert shop.execute("SELECT name FROM sqlite_master").fetchall() == [("orders",)]
