"""Claude Code's long session on one cloud route: half after `enable`, and half through `run`.

`test_own_providers` starts this in isolation.
"""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.agents import trial
from tests.agents.recipes import claude
from tests.agents.trial import HOME
from tests.always_on.machine import Machine
from tests.standin import Provider
from tests.standin.clouds import KEY, Cloud

# A client that lacks a key asks its cloud's metadata service for one.
NO_SEARCH_FOR_KEYS = {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}
ROUTES = {
    "foundry": ("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", {"ANTHROPIC_FOUNDRY_API_KEY": KEY}),
    "aws": (
        "ANTHROPIC_AWS",
        "ANTHROPIC_AWS_BASE_URL",
        {"ANTHROPIC_AWS_API_KEY": KEY, "ANTHROPIC_AWS_WORKSPACE_ID": "wrkspc_1"},
    ),
    "mantle": ("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
    "bedrock": ("BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
    "vertex": (
        "VERTEX",
        "ANTHROPIC_VERTEX_BASE_URL",
        {
            "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",  # so the bearer token is ours, and not fetched from Google
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_VERTEX_PROJECT_ID": "my-project",
            "CLOUD_ML_REGION": "global",
        },
    ),
}


def require_isolation():
    assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "this must run with no network but loopback"


def recipe_for(name, cloud):
    switch, base_url, keys = ROUTES[name]
    recipe = claude(cloud.route.model)
    env = {variable: value for variable, value in recipe.env.items() if variable != "ANTHROPIC_API_KEY"}
    env |= {f"CLAUDE_CODE_USE_{switch}": "1", base_url: cloud.base, "AWS_REGION": "us-east-1"}
    return replace(recipe, env=env | keys | NO_SEARCH_FOR_KEYS)


def main(name):
    require_isolation()
    with Cloud(name, scale=4) as cloud, Provider() as unused, Machine(HOME, os.environ["PATH"]) as machine:
        recipe = recipe_for(name, cloud)
        env = trial.furnish(recipe, cloud, unused) | machine.env
        machine.data = HOME / "foldctl"

        from sessions.models import Session
        from sessions.services.accounts import callers

        cloud.default = model = trial.Model(recipe, callers.local_user())
        try:
            machine.foldctl("enable", "claude", "--yes", "--shell-endpoint", **env)
            assert KEY not in machine.read(".claude/settings.json")
            plain = ["claude", *recipe.start, "Read the logs."]
            said = subprocess.check_output(plain, env=env, cwd=HOME / "project", stdin=subprocess.DEVNULL, timeout=300)
            assert b"The first half is done." in said, said
            machine.foldctl("disable", "--yes", **env)
            assert "All of it is done." in trial.run(recipe, recipe.resume, env, trial.RESUME)
            trial.check(recipe, model, cloud)
        except (AssertionError, subprocess.CalledProcessError):
            for request in cloud.requests:
                print(request.path, request.tokens, request.refused, repr(request.text[-80:]), file=sys.stderr)
            raise
        assert Session.objects.get().cost > 0
        assert unused.requests == [], "a call went to Anthropic's own address"


if __name__ == "__main__":
    main(sys.argv[1])
