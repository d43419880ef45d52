"""An agent that only takes a base URL, started by the manual's own lines. `test_real_agents` isolates this."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.agents import trial
from tests.agents.recipes import Recipe
from tests.agents.trial import HOME
from tests.server import Server
from tests.standin import Call, Provider, Reply

PAGE = Path(__file__).parents[2] / "docs" / "guide" / "other-clients.md"
PROJECT = HOME / "project"
KEYS = {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}
EDIT = "notes.txt\n```\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n"
STEPS = 8


def block(title, language):
    return re.search(rf"(?s)## {title}\n.*?```{language}\n(.*?)\n```", PAGE.read_text())[1]


def start(title, arguments, env, typed=""):
    lines = block(title, "sh")
    script = f'foldctl() {{ {sys.executable} -m foldctl "$@"; }}\n{lines} {shlex.join(arguments)}'
    return subprocess.check_output(["sh", "-c", script], env=env, cwd=PROJECT, input=typed, text=True, timeout=300)


def aider(provider, user, env):
    quiet = ["--no-git", "--yes-always", "--no-check-update", "--no-analytics", "--no-show-release-notes"]
    for model in ("openai/gpt-4.1", "anthropic/claude-sonnet-4-5"):
        (PROJECT / "notes.txt").write_text("old\n")
        provider.script("Which line?", EDIT, "You are welcome.")
        start("Aider", ["--model", model, *quiet, "notes.txt"], env, "Change it.\nThe first.\nThanks.\n")
        assert (PROJECT / "notes.txt").read_text() == "new\n"
    assert list(user.agent_sessions.values_list("agent", "calls", "title")) == [("aider", 3, "Change it.")] * 2
    assert [request.protocol for request in provider.requests] == ["chat"] * 3 + ["anthropic"] * 3


def qwen(provider, user, env):
    recipe = Recipe("qwen", [], [], lambda name: Call("read_file", {"file_path": str(PROJECT / name)}), None, None)

    def part():
        request = yield
        trial.set_policy(user, request.tokens, 1, index_tokens=2_000)
        for n in range(STEPS):
            yield trial.read_log(recipe, f"early{n}")
        yield "The first half is done."
        request = yield Reply(calls=[Call("context_search", {"query": "early1 line 200:"})])
        assert "early1 line 200:" in request.results_of("context_search")[-1]
        assert "early1 line 399:" not in request.text
        while True:
            yield "All of it is done."

    next(playing := part())
    provider.default = lambda request: playing.send(request) if "read_file" in request.tools else "A title"
    (HOME / ".qwen").mkdir()
    (HOME / ".qwen/settings.json").write_text(block("Qwen Code", "json"))
    assert "The first half is done." in start("Qwen Code", ["--model", "gpt-5.5", "-p", "Read the logs."], env)
    assert "All of it is done." in start("Qwen Code", ["--model", "gpt-5.5", "--continue", "-p", "Look it up."], env)
    session = user.agent_sessions.get()
    assert session.revisions.filter(state="applied", kind="fold").count() >= 2
    assert list(session.branches.filter(aside=False).values_list("kind", flat=True)) == ["main"]


def main(name):
    with Provider() as provider:
        recipe = Recipe(name, [], [], None, None, None, KEYS | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"})
        env = trial.furnish(recipe, provider, provider)

        from sessions.services.accounts import callers

        with Server(os.environ["FOLDCTL_HOME"]):
            {"aider": aider, "qwen": qwen}[name](provider, callers.local_user(), env)
        assert provider.refusals == [], provider.refusals


if __name__ == "__main__":
    main(sys.argv[1])
