"""How to drive each agent without a terminal, and the names of its tools."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.standin import Call, Reply

# Each agent is told that this is its model's window. The stand-in counts high, so that a short session outgrows it.
WINDOW = 200_000
SKILL = "---\nname: tidy\ndescription: How to tidy this project.\n---\nAlways sweep the heron's nest first.\n"
SKILL_PATH = "project/.agents/skills/tidy/SKILL.md"
SKILL_TEXT = "sweep the heron's nest"


@dataclass
class Recipe:
    agent: str
    start: list[str]
    resume: list[str]  # {session} stands for the agent's id
    read: Callable[[str], Call]  # a file of the project
    load: Reply  # brings a deferred tool or a skill into the conversation
    loaded: Callable  # whether a request still has it
    env: dict = field(default_factory=dict)  # {url} stands for the stand-in, as an endpoint of the agent's own
    files: dict = field(default_factory=dict)  # below the home folder
    flavour: str = "openai"
    scale: int = 4
    window: int = WINDOW
    merely_read: bool = False  # a skill that a file tool loads stays as sent only for that turn
    version: str = ""  # where two of one agent are installed

    @property
    def package(self):
        return self.agent + self.version


def has_skill(request):
    return SKILL_TEXT in request.text


def claude(model, **files):
    start = ["-p", "--model", model, "--permission-mode", "default", "--allowedTools=Bash"]
    return Recipe(
        "claude",
        start,
        [*start, "--continue"],
        lambda name: Call("Bash", {"command": f"cat {name}"}),
        Reply(thinking="Load it.", calls=[Call("ToolSearch", {"query": "select:NotebookEdit"})]),
        lambda request: b'"tool_name":"NotebookEdit"' in request.raw,
        {
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_AUTO_COMPACT_WINDOW": str(WINDOW),
        },
        **files,
    )


def codex(model, read, config=""):
    start = ["exec", "--skip-git-repo-check", "-m", model, "-c", 'sandbox_mode="workspace-write"']
    quiet = "check_for_update_on_startup = false\nanalytics.enabled = false"
    search = {"type": "tool_search_call", "id": "tsc_1", "call_id": "call_search_for_goal_tools", "execution": "client"}
    return Recipe(
        "codex",
        start,
        [*start, "resume", "--last"],
        read,
        Reply(extra=[search | {"status": "completed", "arguments": {"query": "goal"}}]),
        lambda request: "create_goal" in request.tools,
        {"CODEX_API_KEY": "dummy"},
        {".codex/config.toml": f"model_context_window = {WINDOW}\n{quiet}\n{config}\n"},
    )


def opencode(model, endpoint=None, **options):
    provider, name = model.split("/")
    declared = {"models": {name: {"limit": {"context": WINDOW, "input": WINDOW, "output": 8192}}}} | (endpoint or {})
    config = {"$schema": "https://opencode.ai/config.json", "provider": {provider: declared}}  # or it adds that
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "dummy")
    return Recipe(
        "opencode",
        ["run", "-m", model],
        ["run", "-m", model, "-c"],
        lambda name: Call("read", {"filePath": name}),
        Reply(thinking="Load it.", calls=[Call("read", {"filePath": ".agents/skills/tidy/SKILL.md"})]),
        has_skill,
        keys | {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH")},
        {SKILL_PATH: SKILL, ".config/opencode/opencode.json": json.dumps(config)},
        merely_read=True,  # its skill tool needs ripgrep
        **options,
    )


def opencode2(model, endpoint=None, **options):
    return replace(
        opencode(model, endpoint, **options),
        read=lambda name: Call("read", {"path": name}),
        load=Reply(thinking="Load it.", calls=[Call("skill", {"id": "tidy"})]),
        merely_read=False,
        version="2",
    )


def pi(model, endpoint=None, **options):
    provider, name = model.split("/")
    declared = {"modelOverrides": {name: {"contextWindow": WINDOW}}} | (endpoint or {})
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "DEEPSEEK_API_KEY"), "dummy")
    return Recipe(
        "pi",
        ["--model", model, "-p"],
        ["--model", model, "-c", "-p"],
        lambda name: Call("read", {"path": name}),
        Reply(thinking="Load it.", calls=[Call("read", {"path": ".agents/skills/tidy/SKILL.md"})]),
        has_skill,
        keys | {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"},
        {SKILL_PATH: SKILL, ".pi/agent/models.json": json.dumps({"providers": {provider: declared}})},
        merely_read=True,
        **options,
    )


def dsh(**env):
    """DSH also measures its history by itself, so only real length counts. With these figures it compacts at 46,272."""
    model = {"id": "deepseek-flash", "contextWindow": 120_000}
    patch = [{"id": "llm-deepseek", "config": {"maxTokens": 8192, "models": [model]}}]
    return Recipe(
        "dsh",
        ["--profile", "headless", "--patch", "../window.yml"],
        ["headless", "--patch", "../window.yml", "--session-id", "{session}"],
        lambda name: Call("read", {"file_path": name}),
        Reply(thinking="Load it.", calls=[Call("skill", {"name": "tidy"})]),
        has_skill,
        {"DEEPSEEK_API_KEY": "dummy", "DSH_HOME": "{home}/.dsh", "DSH_TELEMETRY_MODE": "DISABLED"} | env,
        {SKILL_PATH: SKILL, "window.yml": json.dumps(patch)},
        flavour="deepseek",
        scale=1,
        window=46_272,
    )


def script(command, **options):
    """A shell command, for a model that Codex gives only JavaScript."""
    return Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command} | options)})).output)")


def cat_by_script(name):
    return script(f"cat {name}")


COMPANY = """model_provider = "company"
model_providers.company = { name = "Company", base_url = "{url}/v1", env_key = "CODEX_API_KEY" }"""
LOCAL = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{url}/v1"}}
CLAUDE_SETTINGS = {"env": {"ANTHROPIC_BASE_URL": "{url}", "ENABLE_TOOL_SEARCH": "true"}}
RECIPES = {
    "claude": claude("claude-opus-5-5"),
    "claude-own-endpoint": claude("claude-haiku-4-5", files={".claude/settings.json": json.dumps(CLAUDE_SETTINGS)}),
    "codex": codex("gpt-6.2-sol", cat_by_script),
    "codex-own-endpoint": codex("gpt-5.5", lambda name: Call("exec_command", {"cmd": f"cat {name}"}), COMPANY),
    "opencode": opencode("anthropic/claude-opus-5-5"),
    "opencode-responses": opencode("openai/gpt-5.5"),
    "opencode-own-endpoint": opencode("local/coder", LOCAL, flavour="llama.cpp"),
    "opencode2": opencode2("anthropic/claude-opus-5-5"),
    "opencode2-responses": opencode2("openai/gpt-5.5"),
    "opencode2-own-endpoint": opencode2("local/coder", LOCAL, flavour="llama.cpp"),
    "pi": pi("anthropic/claude-opus-5-5"),
    "pi-chat": pi("deepseek/deepseek-flash", flavour="deepseek"),
    "pi-own-endpoint": pi("openai/gpt-5.5", {"baseUrl": "{url}/v1"}),
    "dsh": dsh(),
    "dsh-own-endpoint": dsh(DEEPSEEK_BASE_URL="{url}"),
}
