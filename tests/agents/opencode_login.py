"""opencode on a dummy ChatGPT login, where the context tools come over MCP. `test_real_agents` isolates this."""

import json
import subprocess
import sys

from tests.agents import recipes, subscriber, trial
from tests.standin import Call, Provider, Reply

LOGIN = {"type": "oauth", "access": subscriber.JWT, "refresh": "dummy", "expires": 4 * 10**12}
ACCOUNT = {"methodID": "chatgpt-browser", "metadata": {"accountID": "a"}}
CREDENTIALS = [{"id": "cred_1", "integrationID": "openai", "label": "Mine", "active": True, "value": LOGIN | ACCOUNT}]
MODELS = {"opencode": "openai/gpt-5.5", "opencode2": "openai/gpt-6-luna"}  # those that each offers on that login
TASK = "Count the herons."


def main(name):
    recipe = getattr(recipes, name)(MODELS[name], {"options": {"baseURL": "{url}/own"}})
    recipe.files[".local/share/opencode/auth.json"] = json.dumps({"openai": LOGIN | {"accountId": "a"}})
    del recipe.env["OPENAI_API_KEY"]
    with Provider() as provider:
        env = trial.furnish(recipe, provider, provider)
        if recipe.version:
            importing = ["opencode", "--standalone", "auth", "import"]
            subprocess.run(importing, input=json.dumps(CREDENTIALS), text=True, env=env, check=True)

        from sessions.services.accounts import callers

        user = callers.local_user()
        asking = Reply(calls=[Call("fold_context_search", {"query": "herons", "foldctl_thread": "another"})])
        provider.default = lambda request: asking if request.tools and not request.results else "Done."
        try:
            trial.run(recipe, recipe.start, env, TASK)
        finally:
            trial.stop_server()
        last = [request for request in provider.requests if request.tools][-1]
        assert user.agent_sessions.get().subscription == "chatgpt"
        assert "context_search" not in last.tools, "the gateway added tools"
        assert TASK in subscriber.newest_result(last), last.results


if __name__ == "__main__":
    main(sys.argv[1])
