"""What can happen to a machine between `enable` and `disable`."""

import json
import shutil
import socket

import pytest

from foldctl.always_on import environment, records
from sessions.errors import Refused
from sessions.services.accounts import tokens
from sessions.services.proxy import connections
from tests.always_on.machine import UNIT, Machine
from tests.always_on.test_service import MINE, SETTINGS, base_url, claude
from tests.server import until

HERE = "http://127.0.0.1:2"
OWN = "http://127.0.0.1:9/v1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path / "Zoë O'Neil 100%h $HOME 界") as made:
        made.write(SETTINGS, MINE).chmod(0o644)
        yield made


def test_an_earlier_gateway_url_is_brought_up_to_date_and_never_becomes_an_upstream(user):
    earlier = connections.gateway_url(user, "http://127.0.0.1:1", "claude", OWN)
    assert connections.gateway_url(user, HERE, "claude", earlier) == earlier.replace("http://127.0.0.1:1", HERE)
    tokens.revoke_all(user, user)
    assert connections.gateway_url(user, HERE, "claude", earlier) == connections.gateway_url(user, HERE, "claude", OWN)
    assert list(user.upstreams.values_list("url", flat=True)) == [OWN]


@pytest.mark.parametrize(("key", "upstream"), [("the service's", "work"), ("", "work"), ("another", None)])
def test_a_server_started_by_hand_sends_no_other_key_to_the_services_summary_model(key, upstream):
    hashes = environment.key_hashes({"FOLDCTL_SUMMARY_KEY": "the service's"})
    service = records.Service(1, {"FOLDCTL_SUMMARY_UPSTREAM": "work", "FOLDCTL_UPSTREAM_WORK": OWN}, hashes)
    env = environment.by_hand(service, {"FOLDCTL_SUMMARY_KEY": key})
    assert (env.get("FOLDCTL_SUMMARY_UPSTREAM"), env["FOLDCTL_UPSTREAM_WORK"]) == (upstream, OWN)


def test_a_gateway_url_with_another_installations_token_is_refused(user):
    with pytest.raises(Refused, match="another data folder"):
        connections.gateway_url(user, HERE, "claude", f"{HERE}/g/fg_{'0' * 48}/anthropic")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_revoked_token_a_restored_backup_and_a_deleted_data_folder(machine, provider):
    settings = machine.home / SETTINGS
    said = machine.foldctl("enable", "claude", "pi", "--port", free_port(), "--yes", **provider.env)
    assert "Only you can read it" in said
    assert "No service manager" not in said
    assert claude(machine).say("Hello.") == "Reply number 1."
    first = base_url(machine)
    token = first.split("/")[4].encode()
    holders = [path for path in machine.home.rglob("*") if path.is_file() and token in path.read_bytes()]
    assert {path.name: path.stat().st_mode & 0o077 for path in holders} == dict.fromkeys(
        ("settings.json", "foldctl.js", "agents.json"), 0
    )

    machine.foldctl("backup", "backup")
    assert "foldctl enable" in machine.foldctl("token", "revoke", "1")
    machine.foldctl("enable", "--yes")
    assert base_url(machine) != first
    assert claude(machine, "two").say("Hello.") == "Reply number 2."

    assert "foldctl enable" in machine.foldctl("restore", "backup", "--yes")
    machine.foldctl("enable", "--yes")
    assert base_url(machine) != first
    token = base_url(machine).split("/")[4].encode()
    assert claude(machine, "three").say("Hello.") == "Reply number 3."

    hook = machine.read(".pi/agent/extensions/foldctl.js").partition("const settings = ")[2]
    resolver = json.JSONDecoder().raw_decode(hook)[0]["resolver"]
    asked = resolver[resolver.index("route") :]
    project = {"DATABASE_URL": "postgresql:///shop?host=/nowhere"}
    assert machine.foldctl(*asked, OWN, **project).startswith(f"{machine.address}/g/{token.decode()}/")

    server = machine.server
    supervisor = server.parent()
    supervisor.suspend()
    try:
        machine.data.rename(machine.home / "deleted")
        until(lambda: server.status() == "zombie", 30)
    finally:
        supervisor.kill()
    shutil.rmtree(machine.data)
    machine.foldctl("disable", "--yes")
    assert (machine.read(SETTINGS), settings.stat().st_mode & 0o777) == (MINE, 0o644)
    assert not machine.data.exists()
    assert not (machine.home / UNIT).exists()


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_server_does_not_move_away_from_an_agent_that_cannot_follow(machine, provider):
    machine.write(".pi/agent/settings.json", "{}")
    machine.foldctl("enable", "--port", free_port(), "--yes", **provider.env)
    address = machine.address
    machine.write(SETTINGS, machine.read(SETTINGS).replace('"env": {', '"env": 1, "was": {'))
    assert "is not valid" in machine.foldctl("enable", "--port", free_port(), "--yes", status=1)
    assert (machine.address, machine.answers()) == (address, True)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_another_shell_finds_the_services_store_and_upstreams(machine, provider):
    shell = provider.env | {"FOLDCTL_UPSTREAM_WORK": OWN, "FOLDCTL_SECRET_KEY": "k" * 50}
    machine.foldctl("enable", "--port", free_port(), "--yes", **shell)
    assert machine.foldctl("url", "work").strip() == base_url(machine).replace("anthropic~claude", "work")
    assert json.loads(machine.foldctl("upstream", "list", "--json").splitlines()[0])["url"] == provider.url
    machine.foldctl("enable", "--yes", FOLDCTL_UPSTREAM_WORK="")
    assert "There is no upstream named 'work'" in machine.foldctl("url", "work", status=1)

    address = machine.address
    machine.write(".local/share/foldctl/address", "http://127.0.0.1:9")  # as `serve --port` leaves it
    assert f"enabled agents use {address}" in machine.foldctl("doctor", "--offline", status=1)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_shells_endpoint_is_adopted_only_when_the_user_says_that_it_is_for_every_session(machine, provider):
    enable = ("enable", "claude", "--port", free_port())
    shell = provider.env | {"ANTHROPIC_BASE_URL": OWN}
    assert "add --shell-endpoint" in machine.foldctl(*enable, "--yes", status=1, **shell)
    assert "add --shell-endpoint" in machine.foldctl(*enable, answer="y\ny\n", status=1, **shell)
    assert "Send every session there" in machine.in_terminal(*enable, typed="\ny\n", **shell)
    assert machine.read(SETTINGS) == MINE

    machine.in_terminal(*enable, typed="y\ny\n", **shell)
    adopted = base_url(machine)
    assert "/127-0-0-1-" in adopted
    machine.foldctl(*enable, "--yes", **shell)

    machine.write(".pi/agent/settings.json", "{}")
    another = {"ANTHROPIC_BASE_URL": f"{OWN}/another"}
    assert "Claude Code is left as it is" in machine.foldctl("enable", "--yes", **another)
    assert base_url(machine) == adopted
    machine.foldctl(*enable, "--yes", "--shell-endpoint", **another)
    assert base_url(machine) != adopted
