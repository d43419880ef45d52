"""One request by the set-up that the Connect page shows. `test_real_agents` starts this in isolation."""

import os
import shlex
import subprocess
import sys

from tests.agents.recipes import RECIPES
from tests.agents.trial import HOME, furnish
from tests.server import Server
from tests.standin import Call, Provider, Reply

BODY = '{"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "From a program."}]}'
POST = """import os, sys, urllib.request
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", sys.argv[1].encode())"""


def main(name):
    recipe = RECIPES[name]
    agent = recipe.agent
    with Provider(default="Connected.") as provider:
        env = furnish(recipe, provider, provider)
        if agent == "claude":  # the only one whose address is in the environment of the programs that it starts
            provider.script(Reply(calls=[Call("Bash", {"command": shlex.join([sys.executable, "-c", POST, BODY])})]))

        from sessions.services.accounts import callers
        from sessions.services.proxy import connections

        user = callers.local_user()
        with Server(os.environ["FOLDCTL_HOME"]) as server:
            (guide,) = (guide for guide in connections.for_agents(user, server.url) if guide.agent == agent)
            script = f"{guide.script.replace(' --profile web', '')} {shlex.join(recipe.start)} Hello."
            said = subprocess.check_output(["sh", "-c", script], env=env, cwd=HOME / "project", input=b"", timeout=200)
        assert b"Connected." in said
        assert list(connections.last_seen(user)) == [agent]
        assert user.agent_sessions.count() == 1
        assert agent != "claude" or BODY.encode() in [request.raw for request in provider.requests]


if __name__ == "__main__":
    main(sys.argv[1])
