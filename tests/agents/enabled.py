"""One agent's plain command after `foldctl enable`. `test_real_agents` starts this in isolation."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace

from sessions.agents import clients
from tests.agents import recipes, scenes, subscriber, trial
from tests.agents.recipes import RECIPES
from tests.agents.terminal import PATIENCE, Terminal
from tests.agents.trial import HOME
from tests.always_on.machine import Machine
from tests.standin import Provider

PROJECT = HOME / "project"
KILLED_AT = 5  # the model call that the server does not survive
CLAUDE_SETTINGS = {"model": "claude-opus-5-5", "permissions": {"allow": ["Bash"], "defaultMode": "default"}}
CODEX_SETTINGS = f"""# Mine.
model = "gpt-6.2-sol"  # for now
sandbox_mode = "workspace-write"
approval_policy = "never"
model_context_window = {recipes.WINDOW}
check_for_update_on_startup = false
analytics.enabled = false
{scenes.CODEX_CONFIG}

[tui]  # with these, Codex has nothing of its own to write here
screen_reader_detection_done = true
show_tooltips = false
"""


def saved_on_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


# What each shows once it is ready, and how it says to resume.
IN_TERMINAL = {"claude": ("Opus 5.5", "claude --resume "), "codex": ("GPT-6.2-Sol", "codex resume ")}
FILES = {
    "claude": {".claude/settings.json": saved_on_windows(json.dumps(CLAUDE_SETTINGS, indent="\t"))},
    "codex": {".codex/config.toml": saved_on_windows(CODEX_SETTINGS)},
    "dsh": {".dsh/cordis.patch.yml": "# Mine.\n[]\n"},
}


class Crashing(trial.Model):
    """Kills the server while it waits for one of the replies."""

    machine = None

    def __call__(self, request):
        if clients.identify(request.headers).auxiliary:
            return "A title"
        if request.tools and len(self.requests) == KILLED_AT and self.machine:
            self.machine.server.kill()
            self.machine = None
            return "This reply is lost."
        return super().__call__(request)


def in_terminal(agent, command, env, prompt, last_words):
    """Returns the agent's own hint for resuming."""
    ready, hint = IN_TERMINAL[agent]
    terminal = Terminal(shlex.split(command), PROJECT, env)
    try:
        terminal.wait_for(ready)
        terminal.enter(prompt)
        terminal.wait_for(last_words, 4 * PATIENCE)
        terminal.enter("/exit")
        terminal.wait_for(hint)
        return re.search(rf"{hint}\S+", terminal.screen)[0]
    except AssertionError:
        print(terminal.screen, file=sys.stderr)
        raise
    finally:
        terminal.close()


def long_session(recipe, machine, provider, env):
    from sessions.services.accounts import callers

    provider.default = model = Crashing(recipe, callers.local_user())
    model.machine = machine
    first = machine.server
    hint = in_terminal(recipe.agent, recipe.agent, env, "Read the logs.", "The first half is done.")
    assert machine.server != first
    machine.power_off()
    machine.log_in()
    in_terminal(recipe.agent, hint, env, "Read the rest.", "All of it is done.")
    trial.check(recipe, model, provider)
    print(f"resumed by `{hint}`")


def short_session(recipe, env, *before):
    command = [*before, recipe.agent, *recipe.start, "Hello."]
    said = subprocess.check_output(command, env=env, cwd=PROJECT, stdin=subprocess.DEVNULL, text=True, timeout=300)
    assert "Connected." in said, said


def main(name):
    subscribed = name.endswith("-login")
    recipe = subscriber.LOGINS[name.removesuffix("-login")] if subscribed else RECIPES[name]
    state = {".claude.json": json.dumps(scenes.CLAUDE_STATE)} if name == "claude" else {}
    own_files = recipe.files | FILES.get(name, {})
    settings = {"flavour": recipe.flavour, "scale": recipe.scale, "binds": "opus-5-5" in " ".join(recipe.start)}
    with Provider(**settings) as provider, Provider() as proxy, Machine(HOME, os.environ["PATH"]) as machine:
        env = trial.furnish(replace(recipe, files=own_files | state), provider, provider)
        env |= machine.env | {"http_proxy": proxy.url, "npm_config_fetch_retries": "0"}
        machine.data = HOME / "foldctl"
        before = {file: machine.read(file) for file in own_files}
        print(machine.foldctl("enable", recipe.agent, "--yes", **env))
        plain = {variable: value for variable, value in env.items() if not variable.startswith("FOLDCTL")}

        from sessions.models import Session

        try:
            if name in IN_TERMINAL:
                long_session(recipe, machine, provider, plain)
            provider.default = "Connected."
            if name not in IN_TERMINAL:
                short_session(recipe, plain)
            short_session(recipe, env, sys.executable, "-m", "foldctl", "run")
        finally:
            if name == "opencode2":
                subprocess.run(["opencode", "service", "stop"], env=plain, check=False, timeout=60)
            print((machine.data / "server.log").read_text()[-2000:], file=sys.stderr)
        for request in filter(lambda request: request.tools and subscribed, provider.requests):
            assert b"mcp__fold" in request.raw, request.tools
        assert list(Session.objects.values_list("agent", flat=True)) == [recipe.agent] * 2
        steps = Session.objects.latest("pk").requests.filter(branch__aside=False, purpose="step")
        assert steps.count() == 1, "a second hop"
        assert not any("/g/" in request.path for request in proxy.requests), "the gateway was sought through a proxy"
        assert "own settings name the gateway" in machine.foldctl("doctor", "--offline", **env)

        machine.foldctl("stop", **env)
        print(said := machine.foldctl("disable", "--yes"))
        assert ("no longer fit" in said) == (name == "codex")  # Claude Code has room for its 306k tokens
        assert (after := {file: machine.read(file) for file in own_files}) == before, after
        assert not (HOME / ".claude.json").exists() or "/mcp/context" not in machine.read(".claude.json")
        assert not [path for pattern in ("foldctl.*js", ".env") for path in HOME.rglob(pattern)]


if __name__ == "__main__":
    main(sys.argv[1])
