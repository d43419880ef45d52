"""How to drive each agent without a terminal, and the names of its tools."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.standin import Call, Reply

SKILL = "---\nname: tidy\ndescription: How to tidy this project.\n---\nAlways sweep the heron's nest first.\n"
SKILL_TEXT = "sweep the heron's nest"


@dataclass
class Recipe:
    agent: str
    start: list[str]
    resume: list[str]  # {session} stands for the agent's id
    shell: Callable[[str], Call]
    load: Reply  # brings a deferred tool or a skill into the conversation
    loaded: Callable  # whether a request still has it
    env: dict = field(default_factory=dict)  # {url} stands for the stand-in, as an endpoint of the agent's own
    files: dict = field(default_factory=dict)  # below the home folder
    flavour: str = "openai"


def bash(command):
    return Call("bash", {"command": command, "description": "Print a log."})


def has_skill(request):
    return SKILL_TEXT in request.text


def claude(model, env=None, **files):
    start = ["-p", "--model", model, "--permission-mode", "default", "--allowedTools=Bash"]
    return Recipe(
        "claude",
        start,
        [*start, "--continue"],
        lambda command: Call("Bash", {"command": command}),
        Reply(thinking="Load it.", calls=[Call("ToolSearch", {"query": "select:NotebookEdit"})]),
        lambda request: b'"tool_name":"NotebookEdit"' in request.raw,
        {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | (env or {}),
        **files,
    )


def codex(model, shell, config=""):
    start = ["exec", "--skip-git-repo-check", "-m", model, "-c", 'sandbox_mode="danger-full-access"']
    search = {"type": "tool_search_call", "id": "tsc_1", "call_id": "call_search_for_goal_tools", "execution": "client"}
    return Recipe(
        "codex",
        start,
        [*start, "resume", "--last"],
        shell,
        Reply(extra=[search | {"status": "completed", "arguments": {"query": "goal"}}]),
        lambda request: "create_goal" in request.tools,
        {"CODEX_API_KEY": "dummy"},
        {".codex/config.toml": f"check_for_update_on_startup = false\n{config}\n[analytics]\nenabled = false\n"},
    )


def opencode(model, config=None, **options):
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "dummy")
    return Recipe(
        "opencode",
        ["run", "-m", model],
        ["run", "-m", model, "-c"],
        bash,
        Reply(thinking="Load it.", calls=[Call("skill", {"name": "tidy"})]),
        has_skill,
        keys | {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH")},
        {".agents/skills/tidy/SKILL.md": SKILL, ".config/opencode/opencode.json": json.dumps(config or {})},
        **options,
    )


def pi(model, providers=None, **options):
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "DEEPSEEK_API_KEY"), "dummy")
    return Recipe(
        "pi",
        ["--model", model, "-p"],
        ["--model", model, "-c", "-p"],
        lambda command: Call("bash", {"command": command}),
        Reply(thinking="Load it.", calls=[Call("read", {"path": "../.agents/skills/tidy/SKILL.md"})]),
        has_skill,
        keys | {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        {".agents/skills/tidy/SKILL.md": SKILL, ".pi/agent/models.json": json.dumps({"providers": providers or {}})},
        **options,
    )


def dsh(**env):
    return Recipe(
        "dsh",
        ["--profile", "headless"],
        ["headless", "--session-id", "{session}"],
        bash,
        Reply(thinking="Load it.", calls=[Call("skill", {"name": "tidy"})]),
        has_skill,
        {"DEEPSEEK_API_KEY": "dummy", "DSH_HOME": "{home}/.dsh", "DSH_TELEMETRY_MODE": "DISABLED"} | env,
        {".agents/skills/tidy/SKILL.md": SKILL},
    )


def _script(command):
    return Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")


COMPANY = """model_provider = "company"
model_providers.company = { name = "Company", base_url = "{url}/v1", env_key = "CODEX_API_KEY" }"""
LOCAL = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{url}/v1"}, "models": {"coder": {}}}
CLAUDE_SETTINGS = {"env": {"ANTHROPIC_BASE_URL": "{url}", "ENABLE_TOOL_SEARCH": "true"}}
RECIPES = {
    "claude": claude("claude-opus-5-5"),
    "claude-own-endpoint": claude("claude-haiku-4-5", files={".claude/settings.json": json.dumps(CLAUDE_SETTINGS)}),
    "codex": codex("gpt-6.2-sol", _script),
    "codex-own-endpoint": codex("gpt-5.5", lambda command: Call("exec_command", {"cmd": command}), COMPANY),
    "opencode": opencode("anthropic/claude-opus-5-5"),
    "opencode-responses": opencode("openai/gpt-5.5"),
    "opencode-own-endpoint": opencode("local/coder", {"provider": {"local": LOCAL}}, flavour="llama.cpp"),
    "pi": pi("anthropic/claude-opus-5-5"),
    "pi-chat": pi("deepseek/deepseek-flash", flavour="deepseek"),
    "pi-own-endpoint": pi("openai/gpt-5.5", {"openai": {"baseUrl": "{url}/v1"}}),
    "dsh": dsh(),
    "dsh-own-endpoint": dsh(DEEPSEEK_BASE_URL="{url}"),
}
