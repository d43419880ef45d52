"""What an enabled agent notices when the server dies, is upgraded, goes deaf or cannot start."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Event

import psutil
import pytest

from foldctl import server
from tests.always_on.machine import ROOT, Machine
from tests.always_on.test_mishaps import free_port
from tests.always_on.test_service import RECORD, SETTINGS, base_url, claude
from tests.server import until
from tests.standin import Agent, Refused, Reply, Stall

pytestmark = pytest.mark.timeout(400)
DATABASE = "foldctl.sqlite3"


@dataclass
class Attempt:
    began: float
    ended: float = 0
    error: Exception | None = None


class Caller:
    """Opens a new connection ten times a second, whatever became of the last, and never tries one again."""

    def __init__(self, url):
        self.url = url
        self.attempts = []
        self.over = Event()
        self.threads = ThreadPoolExecutor(1000)

    def __enter__(self):
        self.pacing = self.threads.submit(self._pace)
        return self

    def __exit__(self, *error):
        self.over.set()
        self.pacing.result()
        self.threads.shutdown()

    def _pace(self):
        while not self.over.wait(0.1):
            self.attempts.append(attempt := Attempt(time.monotonic()))
            self.threads.submit(self._call, attempt)

    def _call(self, attempt):
        try:
            assert Agent(self.url, headers={"user-agent": "claude-cli/2.1.358"}).say(f"At {attempt.began}.")
        except Exception as error:
            attempt.error = error
        attempt.ended = time.monotonic()

    def wait_for_more(self):
        first = len(self.attempts)
        until(lambda: sum(bool(each.ended) for each in self.attempts[first:]) >= 20, 90)


@pytest.fixture
def machine(tmp_path, provider, summarizer):
    """Its service runs a copy of the code. Claude Code's endpoint is an upstream that only the database knows."""
    with Machine(tmp_path, PYTHONPATH=f"{tmp_path}/site") as made:
        for name in ("foldctl", "sessions"):
            shutil.copytree(ROOT / name, tmp_path / "site" / name)
        for name in ("templates", "static"):
            (tmp_path / "site" / name).symlink_to(ROOT / name)
        made.write("site/foldctl-1.dist-info/METADATA", "Name: foldctl\nVersion: 1\n")
        made.write(RECORD, "first")
        made.write(SETTINGS, json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "sk-1"}}))
        made.foldctl("enable", "claude", "--yes", "--port", free_port(), **summarizer.env)
        yield made
    assert summarizer.requests == []


def wait_for_another(machine, earlier):
    until(lambda: not earlier.is_running(), 90)
    machine.wait_for_server()


def wait_for_passing(machine):
    until(lambda: server.status_of(f"{machine.address}/healthz") == server.NO_SERVER, 90)


def is_sent_as_it_is(machine, provider):
    agent = claude(machine, "as-sent")
    agent.add(f"Is request {len(provider.requests)} sent as it is?")
    agent.post("/v1/messages", body := json.dumps(agent.body(), indent=1).encode())
    return body in [request.raw for request in provider.requests]


def test_no_connection_is_refused_through_a_kill_an_upgrade_and_a_server_that_cannot_start(machine, provider):
    with Caller(base_url(machine)) as caller:
        caller.wait_for_more()
        first = machine.server
        before_kill = time.monotonic()
        first.kill()
        until(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE)
        after_kill = time.monotonic()
        wait_for_another(machine, first)
        caller.wait_for_more()

        second = machine.server
        machine.write(RECORD, "second")
        wait_for_another(machine, second)
        caller.wait_for_more()
        assert not is_sent_as_it_is(machine, provider)

        whole = machine.read(gateway := "site/sessions/gateway/app.py")
        machine.write(gateway, "raise ImportError('a broken release')")
        machine.write(RECORD, "third")
        wait_for_passing(machine)
        caller.wait_for_more()
        assert is_sent_as_it_is(machine, provider)
        assert "a folded session sends its whole history" in machine.foldctl("status")
        assert "cannot start: ImportError: a broken release" in machine.foldctl("doctor", "--offline", status=1)

        machine.write(gateway, whole)
        machine.wait_for_server()
        caller.wait_for_more()
        assert "cannot start" not in machine.foldctl("status")

    failed = [each for each in caller.attempts if each.error]
    longest = max(each.ended - each.began for each in caller.attempts)
    print(f"{len(caller.attempts)} requests, {len(failed)} failed; the longest took {longest:.1f} s")
    assert [each for each in failed if isinstance(each.error, ConnectionRefusedError)] == []
    assert [each for each in failed if not (each.began < after_kill and before_kill < each.ended)] == []
    openings = [request.text for request in provider.requests if "At " in request.text]
    assert len(openings) == len(set(openings))


def test_a_frozen_server_is_replaced_and_the_request_that_waited_is_answered(machine):
    frozen = machine.server
    frozen.suspend()
    assert claude(machine).say("Hello.") == "Reply number 1."
    assert not frozen.is_running()


def test_after_a_reboot_with_a_damaged_database_only_working_tokens_pass(machine, provider):
    revoked = base_url(machine)
    machine.foldctl("token", "revoke", "1")
    machine.foldctl("enable", "--yes")
    machine.foldctl("backup", "backup")
    machine.power_off()
    for path in machine.data.glob(f"{DATABASE}*"):
        path.write_bytes(b"damaged " * 1000)
    machine.start_service()
    wait_for_passing(machine)

    assert is_sent_as_it_is(machine, provider)
    token = base_url(machine).split("/")[4]
    for url in (revoked, base_url(machine).replace(token, token[:-32] + "0" * 32), f"{base_url(machine)[:-10]}~claude"):
        with pytest.raises(Refused):
            Agent(url).say("Hello.")
    assert len(provider.requests) == 1
    assert "server cannot start" in machine.foldctl("status")
    assert "go to their upstream as sent" in machine.foldctl("doctor", "--offline", status=1)

    machine.foldctl("stop")
    machine.foldctl("restore", "backup", "--yes")
    machine.foldctl("enable", "--yes")
    assert not is_sent_as_it_is(machine, provider)


def test_a_stream_that_is_passing_through_outlasts_the_servers_return(machine, provider):
    later = "INSERT INTO django_migrations (app, name, applied) VALUES ('agent_sessions', '9999_later', '2030-01-01')"
    with closing(sqlite3.connect(machine.data / DATABASE, isolation_level=None)) as store:
        store.execute(later)
        machine.server.kill()
        wait_for_passing(machine)
        machine.write("bin/claude", "#!/bin/sh\n").chmod(0o700)
        assert "A later version of foldctl" in machine.foldctl("run", "claude", status=1)
        provider.script(Stall(reply=Reply("Whole."), seconds=25))
        with ThreadPoolExecutor(1) as thread:
            streaming = thread.submit(claude(machine).say, "Hello.")
            until(lambda: provider.requests)
            store.execute("DELETE FROM django_migrations WHERE name = '9999_later'")
            machine.wait_for_server()
            assert streaming.result() == "Whole."


def test_disable_frees_the_port_and_the_agent_after_a_broken_upgrade(machine, provider):
    machine.write("site/sessions/models/__init__.py", "raise ImportError('a broken release')")
    machine.server.kill()
    wait_for_passing(machine)
    assert is_sent_as_it_is(machine, provider)
    broken = {"PYTHONPATH": str(machine.home / "site")}
    assert "server cannot start" in machine.foldctl("status", **broken)
    assert "cannot start: ImportError" in machine.foldctl("doctor", status=1, **broken)
    machine.foldctl("disable", "--yes", **broken)
    assert base_url(machine) == provider.url
    server.check_free(int(machine.address.rpartition(":")[2]))


def test_the_service_starts_afresh_when_its_data_folder_is_deleted(machine, provider, summarizer):
    first = machine.server
    machine.data.rename(machine.home / "deleted")
    until(lambda: not first.is_running() and (machine.data / "address").exists(), 60)
    machine.wait_for_server()
    assert "No service manager" not in machine.foldctl("enable", "--yes")
    machine.write("site/foldctl/asgi.py", "raise SystemExit(1)")
    machine.server.kill()
    wait_for_passing(machine)
    assert is_sent_as_it_is(machine, provider)
