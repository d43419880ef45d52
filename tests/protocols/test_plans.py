"""Where each agent already sends its calls, and what `foldctl run` makes of that."""

import json
import plistlib
from types import SimpleNamespace

import pytest

from foldctl.launch import call_of
from sessions.agents.base.launch import Gateway, Invocation, Routes
from sessions.agents.claude import device_policy
from sessions.agents.claude import launch as claude
from sessions.agents.clients import AGENTS
from sessions.agents.codex import launch as codex
from sessions.errors import Refused

OWN = "https://llm.example.com/v1"
EXPIRED = "2020-01-01T00:00:00Z"
RESOURCE = {"env": {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}}
THROUGH_A_COMPANYS_GATEWAY = {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_BEDROCK_BASE_URL": OWN}
PROVIDER = f'model_provider = "corp"\n[model_providers.corp]\nbase_url = "{OWN}"\n'


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Gives the endpoints that became upstreams, the whole command line, and the set-up."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(claude, "MANAGED", {claude.sys.platform: str(tmp_path / "managed")})
    monkeypatch.setattr(codex, "SYSTEM", tmp_path / "managed")

    def run(agent, args=(), env=None, files=None, login="Not logged in"):
        script = f"#!/bin/sh\necho '{login}' >&2; exit {int(login.startswith('Not'))}"
        for name, content in ((files or {}) | {"project/agent": script}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        (program := tmp_path / "project/agent").chmod(0o700)
        plan = AGENTS[agent].plan(
            Invocation(str(program), list(args), env or {}, program.parent, AGENTS[agent].folder(env or {}))
        )
        asked = []
        setup = plan.setup(Gateway(lambda url: asked.append(url) or "http://127.0.0.1:1/g/t/u", Routes({}), "/run"))
        return asked, plan.command(setup), setup

    return run


def from_workspace(*settings, requirements=(), until="2999-01-01T00:00:00.123456789Z", login="ChatGPT", own=""):
    """Codex's copy of the settings that a ChatGPT workspace hands out, strongest first."""
    kinds = {"config_toml": settings, "requirements_toml": requirements}
    bundle = {kind: {"enterprise_managed": [{"contents": text} for text in texts]} for kind, texts in kinds.items()}
    copy = {"signed_payload": {"expires_at": until, "bundle": bundle}}
    files = {".codex/cloud-config-bundle-cache.json": copy, ".codex/config.toml": own}
    return {"files": files, "login": f"Logged in using {login}"}


def cloud(name, **env):
    usual = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "secret", "ANTHROPIC_AWS_API_KEY": "secret"}
    return {"env": {f"CLAUDE_CODE_USE_{name}": "1"} | usual | env}


def copilot(url, **env):
    return {"env": {f"COPILOT_PROVIDER_{name}": value for name, value in (env | {"BASE_URL": url}).items()}}


def with_url(url=OWN):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


@pytest.mark.parametrize(
    ("agent", "given", "endpoint"),
    [
        ("claude", {}, "https://api.anthropic.com"),
        ("claude", with_url(), OWN),
        ("claude", with_url("https://old.example") | {"files": {".claude/settings.json": with_url()}}, OWN),
        ("claude", {"files": {".claude/settings.json": "\ufeff" + json.dumps(with_url())}}, OWN),
        ("claude", {"files": {".claude.json": with_url()}}, OWN),
        ("claude", {"args": ["-p"], "files": {"project/.claude/settings.local.json": with_url()}}, OWN),
        ("claude", {"args": [f"--settings={json.dumps(with_url())}"]}, OWN),
        ("claude", {"env": {"CLAUDE_CODE_USE_BEDROCK": "no"}}, "https://api.anthropic.com"),
        ("claude", cloud("BEDROCK", ANTHROPIC_BASE_URL=OWN), "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("claude", cloud("BEDROCK", AWS_REGION="", ANTHROPIC_BEDROCK_BASE_URL=OWN), OWN),
        ("claude", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"} | THROUGH_A_COMPANYS_GATEWAY}, OWN),
        ("claude", cloud("MANTLE"), "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        ("claude", cloud("ANTHROPIC_AWS"), "https://aws-external-anthropic.eu-west-1.api.aws"),
        ("claude", cloud("FOUNDRY", **RESOURCE["env"]), "https://mine.services.ai.azure.com/anthropic"),
        ("claude", cloud("VERTEX"), "https://us-east5-aiplatform.googleapis.com/v1"),
        ("claude", cloud("VERTEX", CLOUD_ML_REGION="global"), "https://aiplatform.googleapis.com/v1"),
        ("claude", cloud("VERTEX", CLOUD_ML_REGION="eu"), "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("copilot", copilot("https://api.groq.com/openai/v1"), "https://api.groq.com/openai/v1"),
        ("copilot", copilot("https://mine.openai.azure.com/openai/v1/", TYPE="azure"), "https://mine.openai.azure.com"),
        ("codex", {}, "https://api.openai.com/v1"),
        ("codex", {"login": "Logged in using an API key"}, "https://api.openai.com/v1"),
        ("codex", {"login": "Logged in using ChatGPT"}, codex.CHATGPT),
        ("codex", {"files": {".codex/config.toml": PROVIDER}}, OWN),
        ("codex", {"files": {".codex/config.toml": f'openai_base_url = "{OWN}"'}}, OWN),
        ("codex", from_workspace(PROVIDER, 'model_provider = "weaker"'), OWN),
        ("codex", from_workspace(PROVIDER, own='model_provider = "openai"'), codex.CHATGPT),
        ("codex", from_workspace(PROVIDER, until=EXPIRED, own='model_provider = "corp"'), OWN),
        ("codex", from_workspace(PROVIDER, login="an API key"), "https://api.openai.com/v1"),
        ("codex", from_workspace('model = "m"', until=EXPIRED), codex.CHATGPT),
        ("codex", {"args": ["-p", "work"], "files": {".codex/work.config.toml": PROVIDER}}, OWN),
        ("codex", {"args": ["exec", "-c", f"openai_base_url={OWN}"]}, OWN),
    ],
)
def test_the_agents_own_endpoint_becomes_the_upstream(launch, agent, given, endpoint):
    assert launch(agent, **given)[0] == [endpoint]


@pytest.mark.parametrize(
    ("agent", "given", "why"),
    [
        ("claude", {"env": {"CLAUDE_CODE_USE_GATEWAY": "1"}}, "CLAUDE_CODE_USE_GATEWAY is set"),
        ("claude", cloud("BEDROCK", AWS_BEARER_TOKEN_BEDROCK=""), "SigV4.* set AWS_BEARER_TOKEN_BEDROCK"),
        ("claude", cloud("MANTLE", AWS_BEARER_TOKEN_BEDROCK=""), "SigV4.* set AWS_BEARER_TOKEN_BEDROCK"),
        ("claude", cloud("ANTHROPIC_AWS", ANTHROPIC_AWS_API_KEY=""), "SigV4.* set ANTHROPIC_AWS_API_KEY"),
        ("claude", cloud("BEDROCK", AWS_REGION=""), "AWS_REGION is not set"),
        ("claude", cloud("BEDROCK", AWS_REGION="example.com/"), "AWS_REGION is not valid"),
        ("claude", cloud("BEDROCK", AWS_USE_FIPS_ENDPOINT="true"), "set ANTHROPIC_BEDROCK_BASE_URL"),
        ("claude", cloud("BEDROCK", ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION="us-east-1"), "another region"),
        ("claude", cloud("VERTEX", VERTEX_REGION_CLAUDE_HAIKU_4_5="europe-west1"), "another region"),
        ("claude", cloud("FOUNDRY"), "ANTHROPIC_FOUNDRY_RESOURCE is not set"),
        ("claude", cloud("FOUNDRY") | {"files": {"project/.claude/settings.json": RESOURCE}}, "trust the folder"),
        ("claude", cloud("FOUNDRY") | {"files": {"managed/managed-settings.json": RESOURCE}}, "fixes .*_RESOURCE"),
        ("copilot", {}, "calls GitHub's models"),
        ("claude", {"files": {".claude/settings.json": '{"env": '}}, "settings.json is not valid"),
        ("claude", {"files": {"managed/managed-settings.json": with_url()}}, "fixes ANTHROPIC_BASE_URL"),
        ("claude", {"files": {"project/.claude/settings.json": with_url()}}, "trust the folder"),
        ("claude", {"args": ["--settings", "missing.json"]}, "does not exist"),
        ("codex", from_workspace(PROVIDER, until=EXPIRED), "sets model_provider, but has expired"),
        ("codex", from_workspace(requirements=[PROVIDER]), "fixes model_provider"),
        ("codex", from_workspace(PROVIDER, until="soon"), "is not valid"),
        ("codex", {"args": ["--oss"]}, "Declare the local server"),
        ("codex", {"env": {"OPENAI_BASE_URL": OWN}}, "OPENAI_BASE_URL is set"),
        ("codex", {"files": {".codex/config.toml": 'model_provider = "amazon-bedrock"'}}, "no base URL"),
        ("codex", {"files": {"managed/managed_config.toml": PROVIDER}}, "fixes model_provider"),
        ("opencode", {"args": ["run", "--pure"]}, "loads no plugin"),
        ("opencode", {"args": ["attach", "http://localhost:4096"]}, "makes the model calls"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_reason(launch, agent, given, why):
    with pytest.raises(Refused, match=why):
        launch(agent, **given)


@pytest.mark.parametrize(
    ("profile", "why"),
    [(plistlib.dumps(with_url()).decode(), "plist fixes ANTHROPIC_BASE_URL"), ("<plist>", "plist cannot be read")],
)
def test_a_macos_profile_counts_among_claudes_managed_settings(launch, monkeypatch, tmp_path, profile, why):
    monkeypatch.setattr(device_policy, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(device_policy, "PROFILES", tmp_path)
    assert launch("claude")[0] == ["https://api.anthropic.com"]
    with pytest.raises(Refused, match=why):
        launch("claude", files={device_policy.PROFILE: profile})


def test_claude_keeps_the_users_settings_features_and_proxy(launch):
    args = ["--settings", '{"model": "opus", "env": {"A": "b"}}', "--", "--settings"]
    _, command, setup = launch("claude", args, {"HTTPS_PROXY": "http://proxy:1", "NO_PROXY": "corp"})
    settings = json.loads(setup.files["claude.json"])
    assert command == ["--settings", "/run/claude.json", "--", "--settings"]
    assert settings["model"] == "opus"
    assert {"A": "b", "ENABLE_TOOL_SEARCH": "true", "NO_PROXY": "corp,127.0.0.1"}.items() <= settings["env"].items()


def test_claude_gains_no_feature_that_its_own_endpoint_did_not_have(launch):
    assert "ENABLE_TOOL_SEARCH" not in launch("claude", **with_url())[2].files["claude.json"]


def test_each_cloud_route_in_use_is_redirected_by_its_own_variable_and_no_key_is_written(launch):
    asked, _, setup = launch("claude", **cloud("BEDROCK", CLAUDE_CODE_USE_MANTLE="true"))
    urls = [name for name in json.loads(setup.files["claude.json"])["env"] if name.endswith("_URL")]
    assert urls == ["ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"]
    assert [url.split(".")[0] for url in asked] == ["https://bedrock-runtime", "https://bedrock-mantle"]
    assert "secret" not in repr(setup)


def test_a_foundry_resource_gives_way_to_the_base_url(launch):
    setup = launch("claude", **cloud("FOUNDRY", **RESOURCE["env"]))[2]
    assert json.loads(setup.files["claude.json"])["env"]["ANTHROPIC_FOUNDRY_RESOURCE"] == ""


def test_copilot_keeps_the_users_headers_and_hands_its_limit_over(launch):
    env = launch("copilot", **copilot(OWN, HEADERS="X-Tenant: a", MAX_PROMPT_TOKENS="64000"))[2].env
    assert env["COPILOT_PROVIDER_HEADERS"] == "X-Tenant: a\nx-foldctl-agent: copilot\nx-foldctl-window: 64000"
    assert launch("copilot", env=env)[2].env == env  # as for a run that Copilot itself starts


def test_codex_on_windows_has_its_administrators_settings_elsewhere(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(codex, "sys", SimpleNamespace(platform="win32"))
    env = {"PROGRAMDATA": str(tmp_path / "data")}
    assert launch("codex", env=env, files={"data/OpenAI/Codex/config.toml": PROVIDER})[0] == [OWN]
    for name in ("data/OpenAI/Codex/requirements.toml", ".codex/managed_config.toml"):
        with pytest.raises(Refused, match=f"{name} fixes"):
            launch("codex", env=env, files={name: PROVIDER})
        (tmp_path / name).unlink()


def test_codex_gets_our_override_after_the_users(launch):
    _, command, _ = launch("codex", ["exec", "-c", "a=1", "task"], files={".codex/config.toml": PROVIDER})
    assert command == ["exec", "-c", "a=1", "-c", 'model_providers.corp.base_url="http://127.0.0.1:1/g/t/u"', "task"]


@pytest.mark.parametrize(("agent", "suggests_url"), [("gemini", False), ("aider", True)])
def test_a_base_url_is_suggested_only_for_the_protocols_that_we_speak(agent, suggests_url):
    with pytest.raises(Refused, match="Anthropic Messages, OpenAI Chat Completions or OpenAI Responses") as refusal:
        call_of(agent, [])
    assert ("foldctl url" in str(refusal.value)) == suggests_url


def test_opencode_keeps_the_users_plugins(launch):
    setup = launch("opencode", env={"OPENCODE_CONFIG_CONTENT": '{"plugin": ["theirs"], "model": "m"}'})[2]
    assert json.loads(setup.env["OPENCODE_CONFIG_CONTENT"]) == {"plugin": ["theirs", "/run"], "model": "m"}
