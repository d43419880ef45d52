"""`foldctl enable`, `stop` and `disable` as commands, with a real server under the login service's own command."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.always_on.machine import ROOT, UNIT, Machine
from tests.server import Server, until
from tests.standin import Agent, Reply, Stall

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
SETTINGS = ".claude/settings.json"
MINE = '{\r\n  "env": {"ANTHROPIC_API_KEY": "sk-secret"}\r\n}'
RECORD = "site/foldctl-1.dist-info/RECORD"
# Prints the address that it is given for this run.
CLAUDE = f"#!{sys.executable}\nimport json, sys\nprint(json.load(open(sys.argv[2]))['env']['ANTHROPIC_BASE_URL'])"


def base_url(machine):
    return json.loads(machine.read(SETTINGS))["env"]["ANTHROPIC_BASE_URL"]


def claude(machine, session="one"):
    return Agent(base_url(machine), headers={"x-claude-code-session-id": session})


def calls(machine):
    return [line.split()[1] for line in machine.read("bin/calls").splitlines() if "show-environment" not in line]


@pytest.fixture
def machine(tmp_path, summarizer):
    """Its login session names another provider, which must hear nothing."""
    with Machine(tmp_path, PYTHONPATH=f"{tmp_path}/site:{ROOT}", **summarizer.env) as made:
        made.write("site/foldctl-1.dist-info/METADATA", "Name: foldctl\nVersion: 1\n")
        made.write(RECORD, "first")
        made.write(SETTINGS, MINE)
        made.write("bin/claude", CLAUDE).chmod(0o700)
        with socket.create_server(("127.0.0.1", 0)) as free:
            made.write(".local/share/foldctl/address", f"http://127.0.0.1:{free.getsockname()[1]}")
        yield made
    assert summarizer.requests == []


def test_it_outlasts_a_crash_an_upgrade_and_a_reboot_but_not_stop(machine, provider):
    shell = provider.env | {"HTTPS_PROXY": "http://ana:hunter2@127.0.0.1:9", "FOLDCTL_SUMMARY_KEY": "sk-summary"}
    preview = machine.foldctl("enable", answer="n\n", status=1, **shell)
    assert all(words in preview for words in ("Remote Control", f"~/{SETTINGS}", "HTTPS_PROXY=http://127.0.0.1:9"))
    assert not any(secret in preview for secret in ("hunter2", "sk-summary", "sk-secret"))
    assert (machine.read(SETTINGS), calls(machine)) == (MINE, [])

    machine.foldctl("enable", answer="y\n", **shell)
    assert calls(machine) == ["enable", "start"]
    assert "hunter2" not in machine.read(UNIT)
    assert not any(b"sk-s" in path.read_bytes() for path in (machine.home / ".local/state").rglob("*.json"))
    assert claude(machine).say("Hello.") == "Reply number 1."

    first = machine.server
    assert "Note" not in machine.foldctl("enable")  # from a shell with none of those settings, and with no question
    assert machine.foldctl("run", "claude").splitlines()[0] == base_url(machine)
    assert machine.server == first

    first.kill()
    first.wait(10)
    machine.wait_for_server()

    second = machine.server
    provider.script(Stall(reply=Reply("Whole."), seconds=5))
    with ThreadPoolExecutor(1) as thread:
        streaming = thread.submit(claude(machine, "two").say, "Hello.")
        until(lambda: len(provider.requests) == 2)
        machine.write(RECORD, "second")
        time.sleep(3)
        assert machine.answers(), "it made way for the upgrade in mid-stream"
        assert streaming.result() == "Whole."
    second.wait(30)
    machine.wait_for_server()

    machine.power_off()
    machine.log_in()
    assert claude(machine, "three").say("Hello.") == "Reply number 3."
    assert machine.server.environ()["HTTPS_PROXY"] == shell["HTTPS_PROXY"]

    supervisor = machine.server.parent()
    assert "foldctl enable" in machine.foldctl("stop")
    supervisor.wait(10)
    assert not machine.answers()

    machine.foldctl("disable", "--yes")
    assert machine.read(SETTINGS) == MINE
    assert calls(machine)[-1] == "disable"
    assert not (machine.home / UNIT).exists()
    assert "nothing to disable" in machine.foldctl("disable")


def test_it_takes_over_a_running_servers_settings_with_no_service_manager(machine, provider):
    machine.write("bin/no-bus", "")
    machine.data = machine.home / "elsewhere"
    with Server(machine.data, **provider.env) as by_hand:
        said = machine.foldctl("enable", "claude", "pi", "--yes", FOLDCTL_HOME=str(machine.data))
        assert "No service manager answers" in said
        assert base_url(machine).startswith(f"{by_hand.url}/g/")
        assert by_hand.process.poll() is None
    machine.wait_for_server()
    assert claude(machine).say("Hello.") == "Reply number 1."
    assert "disable` first" in machine.foldctl("enable", status=1, FOLDCTL_HOME=str(machine.home / "third"))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot be used" in machine.foldctl("enable", "pi", "--port", str(port), "--yes", status=1)
    machine.foldctl("enable", "pi", "--port", str(port), "--yes")
    assert base_url(machine).startswith(f"http://127.0.0.1:{port}/g/")
    assert claude(machine, "two").say("Hello.") == "Reply number 2."

    by_hand.python(
        "from sessions.models import Request\nRequest.objects.filter(session__key='one').update(unfolded=10**7)"
    )
    said = machine.foldctl("disable", "claude", "--yes")
    assert said.index("foldctl run claude --resume one") < said.index(SETTINGS)
    assert "--resume two" not in said
    assert (machine.read(SETTINGS), machine.answers()) == (MINE, True)
    machine.foldctl("disable", "--yes")
    assert not machine.answers()
    assert not (machine.home / ".pi").exists()


def test_a_service_that_cannot_be_set_up_changes_nothing(machine, provider):
    machine.write(".config/systemd", "a file")
    assert "no agent's settings were changed" in machine.foldctl("enable", "--yes", status=1, **provider.env)
    assert (machine.read(SETTINGS), list((machine.home / ".local/state").rglob("*.json"))) == (MINE, [])


def test_a_run_leaves_a_stopped_server_down_when_the_manager_starts_nothing(machine, provider):
    machine.write("bin/systemctl", "#!/bin/sh\n")
    assert "No service manager started" in machine.foldctl("enable", "--yes", **provider.env)
    machine.write("bin/claude", f"#!/bin/sh\n{sys.executable} -m foldctl stop && /bin/sleep 3")
    assert "The server has stopped." in machine.foldctl("run", "claude")
    assert not machine.answers()
    assert "the server is down, so enabled agents cannot" in machine.foldctl("doctor", "--offline", status=1)


def test_a_server_stops_gracefully_without_a_signal(tmp_path, provider):
    """As on Windows."""
    with Server(tmp_path, **provider.env) as server, ThreadPoolExecutor(1) as thread:
        provider.script(Stall(reply=Reply("Whole."), seconds=2))
        streaming = thread.submit(Agent(server.command("url", "anthropic").stdout.strip()).say, "Hello.")
        until(lambda: provider.requests)
        (tmp_path / "stopped").touch()
        assert (streaming.result(), server.process.wait(30)) == ("Whole.", 0)
