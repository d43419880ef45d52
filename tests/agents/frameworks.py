"""A framework's tool loop, given only a base URL. `test_real_agents` starts this in isolation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from foldctl import boot
from tests.server import Server
from tests.standin import Call, Provider, Reply

HOME = Path.home()
PROGRAMS = Path(__file__).parent / "programs"
STEPS = 24  # of about 1,800 tokens each
WINDOW = 24_000
ANSWER = "All of it is done."
ENV = {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


class Loop(NamedTuple):
    package: str
    command: str
    cure: str = ""  # where the provider holds the history, the setting that foldctl must name
    flavour: str = "openai"


LOOPS = {
    "tool-runner": Loop("frameworks", "tool_runner.py", cure="thread=False"),
    "tool-runner-whole": Loop("frameworks", "tool_runner.py whole"),
    "pydantic-ai-anthropic": Loop("frameworks", "pydantic_agent.py anthropic:claude-sonnet-4-6"),
    "pydantic-ai-unsigned": Loop("frameworks", "pydantic_agent.py anthropic:qwen3-local", flavour="llama.cpp"),
    "pydantic-ai-openai": Loop("frameworks", "pydantic_agent.py openai:gpt-5"),
    "pydantic-ai-chat": Loop("frameworks", "pydantic_agent.py openai-chat:qwen3-local", flavour="llama.cpp"),
    "langchain-anthropic": Loop("frameworks", "langchain_agent.py anthropic:claude-sonnet-4-6"),
    "langchain-openai": Loop("frameworks", "langchain_agent.py openai:gpt-5"),
    "openai-agents": Loop("frameworks", "openai_agent.py"),
    "vercel": Loop("vercel", "vercel.mjs", cure="store: false"),
    "vercel-whole": Loop("vercel", "vercel.mjs whole"),
    "vercel-anthropic": Loop("vercel", "vercel.mjs anthropic"),
}


def run(loop, env):
    name, *arguments = loop.command.split()
    program = shutil.copy(PROGRAMS / name, HOME)
    interpreter = "python"
    if loop.package == "vercel":
        interpreter = "node"
        (HOME / "node_modules").symlink_to(Path(shutil.which("node")).parents[1])
    return subprocess.check_output([interpreter, program, *arguments], env=env, text=True, timeout=300)


def script(provider, loop):
    for n in range(STEPS):
        provider.script(Reply(f"Reading {n}.", f"I need log {n}.", [Call("read", {"topic": f"log{n}"})]))
    if not loop.cure:
        provider.script(Reply(thinking="It was folded.", calls=[Call("context_search", {"query": "log1 line 100:"})]))
    provider.script(Reply(ANSWER, "Stop here."))


def check(loop, provider, server):
    from sessions.models import Event, Session
    from sessions.services.transfer import verification

    session = Session.objects.get()
    last = provider.last
    folds = session.revisions.filter(state="applied", kind="fold").count()
    assert provider.refusals == [], provider.refusals
    assert (session.calls, session.prompt) == (len(provider.requests), last.tokens), (session.calls, session.prompt)
    assert session.title == "Read the logs.", session.title
    assert not Event.objects.filter(kind__in=("error", "archive-failed")).exists()
    assert verification.verify(session).problems == []
    if loop.cure:
        assert all(f"log{n} line 100:" in last.text for n in range(STEPS))
        assert loop.cure in server.command("status").stdout
    else:
        assert folds and max(request.tokens for request in provider.requests) < WINDOW < session.unfolded
        assert session.branches.count() == 1, list(session.branches.values_list("kind", flat=True))
        assert "log1 line 100:" in last.results_of("context_search")[-1]
    print(
        f"{last.protocol}: {session.calls} calls, {folds} folds, {last.tokens} of {session.unfolded} tokens sent last"
    )


def main(name):
    loop = LOOPS[name]
    with Provider(flavour=loop.flavour, binds=False) as provider:
        os.environ |= provider.env | {"FOLDCTL_HOME": str(HOME / "foldctl")}
        boot.open_store()
        with Server() as server:
            server.command("policy", "set", f"window={WINDOW}")
            urls = {
                f"{upstream.upper()}_BASE_URL": server.command("url", upstream).stdout.strip()
                for upstream in ("anthropic", "openai")
            }
            if loop.package == "vercel":  # its base URL holds the version
                urls["ANTHROPIC_BASE_URL"] += "/v1"
            script(provider, loop)
            assert ANSWER in run(loop, os.environ | ENV | urls)
            check(loop, provider, server)


if __name__ == "__main__":
    main(sys.argv[1])
