"""`disable` after another tool has saved and put back an agent's files, and records that 0.2.0 left."""

import json
import shutil

import platformdirs
import pytest
from platformdirs.macos import MacOS

from foldctl import home as folders
from foldctl.always_on import agents, previews, proposals, records, strays
from tests.always_on.test_files import CLAUDE, CODEX, home  # noqa: F401

HERE = "http://127.0.0.1:1"
A = "https://a.example/v1"
B = "https://b.example"


@pytest.fixture
def files(home):  # noqa: F811
    return home


def enable(user, agent, address=HERE):
    agents.carry_out(proposals.candidate(agent).change(user, address))


def claude_on(endpoint):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": endpoint, "ANTHROPIC_AUTH_TOKEN": "dummy"}}, indent=2)


def codex_on(endpoint):
    name = endpoint.split("/")[2][0]
    return f'model_provider = "{name}"\n\n[model_providers.{name}]\nbase_url = "{endpoint}"  # mine\n'


@pytest.mark.parametrize("enables_again", [True, False])
@pytest.mark.parametrize("second_address", [HERE, "http://127.0.0.1:2"])
@pytest.mark.parametrize(("agent", "name", "on"), [("claude", CLAUDE, claude_on), ("codex", CODEX, codex_on)])
def test_a_saved_copy_gets_its_own_endpoint_back(files, user, agent, name, on, second_address, enables_again):
    files.write(name, on(A))
    enable(user, agent)
    saved = files.read(name)
    files.write(name, on(B))
    enable(user, agent, second_address)
    files.write(name, saved)
    if enables_again:
        enable(user, agent, second_address)
    files.disable()
    assert files.read(name) == on(A)


def test_a_saved_copy_loses_our_mcp_server(files, user):
    enable(user, "codex")
    saved = files.read(CODEX)
    files.write(CODEX, codex_on(B))
    enable(user, "codex")
    files.write(CODEX, saved + '\n[mcp_servers.docs]\nurl = "https://docs.example/mcp/context"\n')
    files.disable()
    assert files.data(CODEX) == {
        "openai_base_url": "https://chatgpt.com/backend-api/codex",
        "mcp_servers": {"docs": {"url": "https://docs.example/mcp/context"}},
    }


def test_a_copy_from_before_the_last_disable_is_recognised_however_it_is_spelled(files, user):
    files.write(CLAUDE, claude_on(A))
    enable(user, "claude")
    saved = files.read(CLAUDE)
    files.disable()
    files.write(CLAUDE, saved.replace("/", "\\/"))
    enable(user, "claude")
    assert "(back to https://a.example)" in "".join(previews.of_disabling([agents.disabling(*agents.enabled())], False))
    files.disable()
    assert files.data(CLAUDE)["env"]["ANTHROPIC_BASE_URL"] == A


def test_another_foldctls_address_stays(files, user):
    files.write(CLAUDE, theirs := claude_on(f"http://127.0.0.1:3/g/fg_{'0' * 48}/anthropic"))
    enable(user, "claude")
    files.disable()
    assert files.read(CLAUDE) == theirs


def test_a_record_that_names_no_upstreams_goes_by_the_store(files, user):
    files.write(CLAUDE, claude_on(A))
    enable(user, "claude")
    saved = files.read(CLAUDE)
    files.write(CLAUDE, claude_on(B))
    enable(user, "claude")
    files.write(CLAUDE, saved)
    (record,) = json.loads((path := records.folder() / "agents.json").read_text())
    path.write_text(json.dumps([{key: record[key] for key in ("agent", "folder", "user", "shell", "files")}]))
    agents.carry_out(agents.disabling(*agents.enabled(), strays.upstreams_of(user, HERE)))
    assert files.read(CLAUDE) == claude_on(A)


def test_on_macos_an_earlier_record_is_found_and_then_moved_out_of_the_data_folder(files, monkeypatch):
    files.write(CLAUDE, claude_on(A))
    files.enable("claude")
    monkeypatch.delitem(folders.os.environ, "XDG_STATE_HOME")
    monkeypatch.setattr(platformdirs, "PlatformDirs", MacOS)
    shutil.move(files.path / "state/foldctl/agents.json", folders.folder())
    assert folders.folder() == files.path / "Library/Application Support/foldctl"
    assert [each.agent for each in agents.enabled()] == ["claude"]

    records.move_out_of_data_folder()
    shutil.rmtree(folders.folder())
    files.disable()
    assert files.read(CLAUDE) == claude_on(A)
