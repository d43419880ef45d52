"""What `enable` writes into each agent's files, and that `disable` takes exactly that back."""

import json
import os
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from foldctl import launch
from foldctl.always_on import agents, edits, previews, proposals, records
from sessions.agents.base.launch import Gateway, Routes, Setting, ToolServer
from sessions.agents.claude import launch as claude
from sessions.agents.clients import AGENTS
from sessions.agents.codex import launch as codex
from sessions.errors import Refused

OWN = "https://llm.example.com/v1"
TOKEN = "fg_" + "0" * 48
CLAUDE = ".claude/settings.json"
CODEX = ".codex/config.toml"
DSH = ".dsh/cordis.patch.yml"
CORP = f"""# Work
model_provider = 'corp'  # since May

[model_providers.corp]
base_url   = '{OWN}'  # ask Ana
requires_openai_auth = true
experimental_bearer_token = "sk-secret"

[mcp_servers.docs]
url = "https://docs.example"
"""
SAMPLES = [
    (CLAUDE, ""),
    (CLAUDE, "{}"),
    (CLAUDE, '{\n\t"env": {\n\t},\n\t"permissions": {"allow": [ ]}\n}\n'),
    (CLAUDE, '{"env":{"ANTHROPIC_AUTH_TOKEN":"sk-secret","ANTHROPIC_BASE_URL":"https:\\/\\/llm.example.com"}}'),
    (CLAUDE, '{\n    "note": "caf\\u00e9 界 \\" }",\n    "permissions": {\n        "allow": ["Bash"]\n    }\n}\n'),
    (CLAUDE, '{"env": {"A": "1"}, "env": {"B": 1.50}}\n'),
    (CODEX, ""),
    (CODEX, "# nothing yet\n"),
    (CODEX, CORP),
    (CODEX, f'openai_base_url = "{OWN}"\nmcp_servers.docs.url = "https://docs.example"\nmodel = "m"\n'),
    (CODEX, f'model_provider = "a"\nmodel_providers = {{ a = {{ base_url = "{OWN}", env_key = "K" }} }}\n'),
    (
        CODEX,
        '[[skills.config]]\npath = "a"\n[projects."/a b"]\ntrust_level = "trusted"\n[[skills.config]]\npath = "b"\n',
    ),
    (DSH, "# mine\n[]\n"),
    (DSH, "- id: llm  # mine\n  config:\n    key: !!js process.env.KEY\n# the end\n"),
    (DSH, '[{"id": "a"},\n {"id": "b"}]\n'),
]
SAVED_AS = {
    "is": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "unended": str.rstrip,
    "mixed": lambda text: text.replace("\n", "\r\n", 1),
}


class Home:
    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(text.encode())

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def data(self, name):
        text = self.read(name).removeprefix("\ufeff")
        return tomllib.loads(text) if name.endswith(".toml") else json.loads(text)

    def everything(self):
        found = (path for path in self.path.rglob("*") if "state" not in path.parts[len(self.path.parts) :])
        return {path: path.is_file() and path.read_bytes() for path in found}

    def enable(self, agent, port=1):
        """Each endpoint shows at the end of its gateway URL."""
        url = f"http://127.0.0.1:{port}/g/{TOKEN}"
        tools = ToolServer(f"http://127.0.0.1:{port}/mcp/context", "ft_" + "1" * 48)
        gateway = Gateway(lambda endpoint: f"{url}/{endpoint.partition('//')[2]}", Routes({OWN: url}), tools=tools)
        found = proposals.candidate(agent)
        change = agents.enabling(agent, found.call, found.install, gateway, "admin")
        agents.carry_out(change)
        return change

    def disable(self):
        for each in agents.enabled():
            agents.carry_out(agents.disabling(each))

    def log_in_to_codex(self, how):
        self.write("bin/codex", f"#!/bin/sh\necho 'Logged in using {how}'")
        (self.path / "bin/codex").chmod(0o700)


@pytest.fixture
def home(tmp_path, monkeypatch):
    made = Home(tmp_path)
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), "XDG_STATE_HOME": str(tmp_path / "state")}
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(claude, "MANAGED", {claude.sys.platform: str(tmp_path / "managed")})
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "managed")
    monkeypatch.chdir(tmp_path)
    made.log_in_to_codex("ChatGPT")
    return made


def agent_of(name):
    return name.partition("/")[0].removeprefix(".")


def leads_to(endpoint, port=1):
    return f"http://127.0.0.1:{port}/g/{TOKEN}/{endpoint.partition('//')[2]}"


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize(("name", "text"), SAMPLES)
def test_a_file_comes_back_byte_for_byte(home, name, text, saved):
    home.write(name, text := SAVED_AS[saved](text))
    before = home.everything()
    home.enable(agent_of(name))
    edited = home.read(name)
    assert ("foldctl.mjs" if name == DSH else TOKEN) in edited
    assert all(f"#{line.partition('#')[2]}" in edited for line in text.splitlines() if "#" in line)
    assert edited.startswith("\ufeff") == (saved == "windows")
    assert saved != "windows" or "\r\n" not in text or edited.count("\n") == edited.count("\r\n")
    assert "sk-secret" not in (records.folder() / "agents.json").read_text()
    assert home.enable(agent_of(name)).files == []
    home.enable(agent_of(name), port=2)
    assert "127.0.0.1:1/" not in home.read(name)
    home.disable()
    assert home.everything() == before
    assert agents.enabled() == []


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if agent != "copilot"])
def test_a_new_home_is_left_empty(home, agent):
    before = home.everything()
    home.enable(agent)
    made = [path for path, content in home.everything().items() if content and path not in before]
    assert made
    assert all(path.stat().st_mode & 0o077 == 0 for path in made)
    home.disable()
    assert home.everything() == before


def test_claude_codes_endpoint_and_layout_are_kept(home):
    home.write(CLAUDE, f'{{\n\t"env": {{\n\t\t"ANTHROPIC_BASE_URL": "{OWN}",\n\t\t"ANTHROPIC_API_KEY": "k"\n\t}}\n}}\n')
    home.enable("claude")
    assert home.read(CLAUDE) == (
        f'{{\n\t"env": {{\n\t\t"ANTHROPIC_BASE_URL": "{leads_to(OWN)}",\n\t\t"ANTHROPIC_API_KEY": "k",\n'
        '\t\t"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"\n\t}\n}\n'
    )
    assert not (home.path / ".claude.json").exists()


def test_subscribers_get_the_mcp_entry_and_leave_without_it(home):
    home.write(".claude.json", '{"numStartups": 1, "mcpServers": {"docs": {}}}')
    home.enable("claude")
    home.enable("codex")
    state = home.data(".claude.json")
    assert state["mcpServers"]["fold"]["url"] == "http://127.0.0.1:1/mcp/context"
    assert home.data(CLAUDE)["permissions"] == {"allow": ["mcp__fold"]}
    assert home.data(CODEX)["openai_base_url"] == leads_to(codex.CHATGPT)
    assert home.data(CODEX)["mcp_servers"]["fold"]["http_headers"]["Authorization"].startswith("Bearer ft_")
    home.write(".claude.json", json.dumps(state | {"numStartups": 2}, indent=2))
    home.write(CODEX, home.read(CODEX) + '\n[mcp_servers.fold.tools.context_search]\napproval_mode = "prompt"\n')
    home.disable()
    assert home.read(".claude.json") == json.dumps({"numStartups": 2, "mcpServers": {"docs": {}}}, indent=2)
    assert not (home.path / CODEX).exists()


def test_a_change_of_login_moves_codex(home):
    home.enable("codex")
    home.log_in_to_codex("an API key")
    assert home.enable("codex").files[0].reroutes
    assert home.data(CODEX) == {"openai_base_url": leads_to("https://api.openai.com/v1")}


def test_each_codex_profile_keeps_its_own_endpoint(home):
    home.write(CODEX, CORP)
    home.write(".codex/vendor.config.toml", 'model_provider = "openai"\n')
    home.write(".codex/eu.config.toml", 'model_providers.corp.base_url = "https://eu.example.com"\n')
    home.write(".codex/cloud.config.toml", 'model_provider = "amazon-bedrock"\n')
    before = home.everything()
    home.enable("codex")
    assert home.data(CODEX)["model_providers"]["corp"]["base_url"] == leads_to(OWN)
    assert home.data(CODEX)["openai_base_url"] == leads_to(codex.CHATGPT)
    assert home.data(".codex/eu.config.toml")["model_providers"]["corp"]["base_url"] == leads_to("//eu.example.com")
    home.disable()
    assert home.everything() == before


@pytest.mark.parametrize(
    ("name", "text", "edit"),
    [
        (CLAUDE, '{\n  "model": "a"\n}\n', lambda text: text.replace('"a"', '"b"')),
        (CLAUDE, '{\n  "env": {\n    "A": "1"\n  }\n}\n', lambda text: text.replace('"A"', '"Z": "9",\n    "A"')),
        (CLAUDE, '{"env": {"A": "1"}, "b": []}', lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True)),
        (CLAUDE, '{\n  "model": "a"\n}\n', lambda text: text.replace("\n", "\r\n")),
        (CODEX, CORP, lambda text: text + '\n[projects."/a"]\ntrust_level = "trusted"  # mine\n'),
        (CODEX, CORP, lambda text: "\ufeff# Home\n" + text.replace("ask Ana", "ask Bo")),
        (CODEX, 'model = "a"\n\n[tui]\nx = 1\n', lambda text: text.replace("\n", "\r\n")),
        (DSH, "- id: a\n", lambda text: text + "- id: b\n"),
        (DSH, "- id: a\n", lambda text: text.replace("\n", "\r\n")),
        (DSH, "- id: a\n", lambda text: yaml.dump(yaml.safe_load(text))),
    ],
)
def test_what_the_user_changed_meanwhile_stays(home, name, text, edit):
    home.write(name, text)
    home.enable(agent_of(name))
    home.write(name, edit(home.read(name)))
    assert home.enable(agent_of(name)).files == []
    home.disable()
    assert home.read(name) == edit(text)


@pytest.mark.parametrize(("name", "text", "slip"), [(CLAUDE, '{\n  "a": 1\n}\n', "// Mine\n"), (CODEX, CORP, "a =\n")])
def test_a_file_that_was_broken_meanwhile_is_still_given_back(home, name, text, slip):
    home.write(name, text)
    home.enable(agent_of(name))
    home.write(name, slip + home.read(name))
    home.disable()
    assert home.read(name) == slip + text


def test_a_file_that_we_made_stays_once_it_holds_the_users_settings(home):
    home.enable("claude")
    settings = home.data(CLAUDE)
    settings["env"]["MINE"] = "1"
    settings["permissions"]["allow"].append("Bash")
    home.write(CLAUDE, json.dumps(settings))
    home.disable()
    assert home.read(CLAUDE) == '{"env": {"MINE": "1"}, "permissions": {"allow": ["Bash"]}}'


def test_an_endpoint_that_the_user_set_meanwhile_wins(home):
    home.write(CODEX, CORP)
    home.enable("codex")
    home.write(CODEX, home.read(CODEX).replace(leads_to(OWN), "https://new.example"))
    home.enable("codex")
    assert home.data(CODEX)["model_providers"]["corp"]["base_url"] == leads_to("https://new.example")
    home.disable()
    assert home.data(CODEX) == tomllib.loads(CORP.replace(OWN, "https://new.example"))


@pytest.mark.parametrize(("agent", "name", "text"), [("codex", CODEX, CORP), ("claude", CLAUDE, "{}")])
def test_a_run_sees_the_endpoint_and_not_the_gateway(home, agent, name, text):
    home.write(name, text)
    os.environ["ANTHROPIC_BASE_URL"] = OWN
    home.enable(agent)
    os.environ["ANTHROPIC_BASE_URL"] = leads_to(OWN)  # as in a shell that the agent starts
    assert AGENTS[agent].plan(launch.call_if_installed(agent, [])).source.startswith("llm.example.com, from")
    del os.environ["ANTHROPIC_BASE_URL"]
    assert home.enable(agent).files == []


def test_a_foundry_resource_is_cleared_while_enabled_and_a_run_still_finds_it(home):
    original = '{"env": {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "mine"}}'
    home.write(CLAUDE, original)
    home.enable("claude")
    env = home.data(CLAUDE)["env"]
    assert env["ANTHROPIC_FOUNDRY_BASE_URL"] == leads_to("https://mine.services.ai.azure.com/anthropic")
    assert (env["ANTHROPIC_FOUNDRY_RESOURCE"], env.get("ANTHROPIC_BASE_URL")) == ("", None)
    assert claude.plan(launch.call_if_installed("claude", [])).source.startswith("mine.services.ai.azure.com, from")
    assert home.enable("claude").files == []
    home.disable()
    assert home.read(CLAUDE) == original


def test_a_cloud_that_only_the_shell_names_needs_confirming_and_its_key_is_not_kept(home):
    route = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
    os.environ |= route | {"AWS_BEARER_TOKEN_BEDROCK": "secret"}
    assert proposals.candidate("claude").install.shell == route
    home.enable("claude")
    assert not any(b"secret" in (content or b"") for content in home.everything().values())


def test_a_shells_key_does_not_choose_the_endpoint_of_every_codex_session(home):
    os.environ["CODEX_API_KEY"] = "dummy"
    home.enable("codex")
    assert home.data(CODEX)["openai_base_url"] == leads_to(codex.CHATGPT)


def test_a_run_from_another_shell_does_not_take_its_key_to_the_enabling_shells_endpoint(home):
    os.environ["ANTHROPIC_BASE_URL"] = OWN
    assert claude.FROM_SHELL in proposals.candidate("claude").install.costs
    home.enable("claude")

    def source():
        return claude.plan(launch.call_if_installed("claude", [])).source

    os.environ["ANTHROPIC_BASE_URL"] = leads_to(OWN, port=2)  # from an agent that started before the server moved
    assert source().startswith("llm.example.com, from")
    del os.environ["ANTHROPIC_BASE_URL"]
    assert source() == "api.anthropic.com, from its default"
    os.environ["ANTHROPIC_BASE_URL"] = ""
    home.enable("claude")
    assert home.data(CLAUDE)["env"]["ANTHROPIC_BASE_URL"] == leads_to("https://api.anthropic.com")


@pytest.mark.parametrize("enables_again", [False, True])
@pytest.mark.parametrize(("name", "text"), [(CODEX, CORP), (CLAUDE, f'{{"env": {{"ANTHROPIC_BASE_URL": "{OWN}"}}}}')])
def test_a_copy_with_an_earlier_port_and_token_is_still_ours(home, name, text, enables_again):
    home.write(name, text)
    home.enable(agent_of(name))
    earlier = home.read(name).replace(TOKEN, "fg_" + "9" * 48)
    home.enable(agent_of(name), port=2)
    latest = home.read(name)
    home.write(name, earlier)
    if enables_again:
        assert home.enable(agent_of(name), port=2).files[0].reroutes
        assert home.read(name) == latest
    home.disable()
    assert home.read(name) == text


def test_a_file_that_was_deleted_and_enabled_again_goes(home):
    home.write(CLAUDE, '{"model": "a"}')
    home.enable("claude")
    (home.path / CLAUDE).unlink()
    home.enable("claude")
    home.disable()
    assert not (home.path / CLAUDE).exists()


def test_permissions_that_the_user_set_meanwhile_stay(home):
    home.write(CLAUDE, "{}")
    (path := home.path / CLAUDE).chmod(0o644)
    home.enable("claude")
    path.chmod(0o640)
    home.disable()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_codex_that_cannot_be_run_is_named(home):
    home.write("bin/codex", "#!/no/such/node")
    with pytest.raises(Refused, match="codex login status` gave no answer"):
        home.enable("codex")


def test_a_projects_endpoint_is_not_made_everyones(home, monkeypatch):
    home.write("project/.claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": OWN}}))
    monkeypatch.chdir("project")
    home.enable("claude")
    assert home.data(CLAUDE)["env"]["ANTHROPIC_BASE_URL"] == leads_to("https://api.anthropic.com")


def test_two_accounts_are_enabled_side_by_side(home):
    before = home.everything()
    home.enable("claude")
    os.environ["CLAUDE_CONFIG_DIR"] = str(home.path / "work")
    home.enable("claude")
    assert TOKEN in home.read(CLAUDE)
    assert "fold" in home.data("work/.claude.json")["mcpServers"]
    del os.environ["CLAUDE_CONFIG_DIR"]
    home.disable()
    assert home.everything() == before


def test_a_link_stays_a_link_and_is_private_while_it_holds_the_token(home):
    home.write("dotfiles/codex.toml", CORP)
    (target := home.path / "dotfiles/codex.toml").chmod(0o640)
    (home.path / ".codex").mkdir()
    (home.path / CODEX).symlink_to(target)
    home.enable("codex")
    assert (TOKEN in target.read_text(), target.stat().st_mode & 0o777) == (True, 0o600)
    home.enable("codex", port=2)
    home.disable()
    assert ((home.path / CODEX).readlink(), target.read_text(), target.stat().st_mode & 0o777) == (target, CORP, 0o640)


@pytest.mark.parametrize(
    ("agent", "name", "text", "why"),
    [
        ("claude", CLAUDE, '{ // Claude Code ignores all of such a file\n"model": "a"}', "is not valid"),
        ("claude", CLAUDE, '{"env": "none"}', "no table"),
        ("claude", CLAUDE, '{"permissions": {"allow": "Bash"}}', "no list"),
        ("claude", ".claude", "a file", "cannot be changed"),
        ("codex", CODEX, "model = ", "is not valid"),
        ("dsh", DSH, "id: a\n", "no list"),
        ("pi", ".pi/agent/extensions/foldctl.js", "// my own", "is in the way"),
    ],
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(home, agent, name, text, why):
    home.write(name, text)
    before = home.everything()
    with pytest.raises(Refused, match=why):
        home.enable(agent)
    assert home.everything() == before


def test_an_enable_that_was_cut_short_is_still_undone(home, monkeypatch):
    home.write(CLAUDE, json.dumps({"env": {"ANTHROPIC_BASE_URL": OWN}}))
    before = home.everything()
    home.enable("claude")
    write = edits.write
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def write_one(file, text):
            write(file, text)
            raise KeyboardInterrupt

        patch.setattr(edits, "write", write_one)
        home.enable("claude", port=2)
    home.disable()
    assert home.everything() == before


def test_the_preview_names_each_setting_and_no_secret(home):
    home.write(CODEX, CORP)
    home.enable("codex")
    shown = "\n".join(previews.of_disabling([agents.disabling(agents.enabled()[0])], with_service=False))
    assert "- model_providers.corp.base_url = http://127.0.0.1:1/g/fg_…/" in shown
    assert "(back to https://llm.example.com)" in shown
    assert "Bearer ft_…" in shown
    assert "sk-secret" not in shown


KEYS = st.sampled_from(["a", "b", 'c"', "é"])
VALUES = st.recursive(
    st.text(max_size=3) | st.integers(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=6
)


@settings(max_examples=150, deadline=None)
@given(st.dictionaries(KEYS, VALUES), st.sampled_from([None, 0, 2, "\t"]), st.lists(KEYS, min_size=1, max_size=3))
def test_any_json_comes_back(data, indent, keys):
    text = json.dumps(data, indent=indent)
    setting = Setting(Path("any.json"), ("ours", *keys), "our value")
    edited, made = edits.apply(setting.path, text, [setting, Setting(setting.path, (keys[0],), "another")])
    assert json.loads(edited).keys() == {*data, "ours", keys[0]}
    assert edits.undo(edits.EditedFile("any.json", 0, made), edited) == text
    assert (
        json.loads(edits.undo(edits.EditedFile("any.json", 0, made), json.dumps(json.loads(edited), indent=3))) == data
    )
