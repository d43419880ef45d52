"""A real agent on a dummy subscription login. `test_subscribers` starts this in isolation."""

import base64
import json
import re
import sys
import time
from dataclasses import replace

from tests.agents import trial
from tests.agents.recipes import RECIPES
from tests.standin import Call, Provider, Reply
from tests.standin.script import new_id

CLAUDE_TOKEN = "sk-ant-oat01-dummy"
STEPS = 11
CLAIMS = {"exp": 4_000_000_000, "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "a"}}
JWT = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, CLAIMS, "x"))
CHATGPT_LOGIN = {
    "auth_mode": "chatgpt",
    "tokens": {"id_token": JWT, "access_token": JWT, "refresh_token": "dummy", "account_id": "a"},
    "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ"),
}
PI_LOGIN = {"anthropic": {"type": "oauth", "access": CLAUDE_TOKEN, "refresh": "dummy", "expires": 4_000_000_000_000}}


def logged_in(name, env=None, files=None):
    recipe = RECIPES[name]
    keyless = {variable: value for variable, value in recipe.env.items() if not variable.endswith("API_KEY")}
    return replace(recipe, scale=1, env=keyless | (env or {}), files=recipe.files | (files or {}))


def claude(**permissions):
    files = {".claude/settings.json": json.dumps({"permissions": permissions})}
    return logged_in("claude", {"CLAUDE_CODE_OAUTH_TOKEN": CLAUDE_TOKEN}, files)


CODEX_CONFIG = 'openai_base_url = "{url}/v1"\n' + RECIPES["codex"].files[".codex/config.toml"]
LOGINS = {
    "claude": claude(),
    "claude-denies": claude(deny=["mcp__fold__context_expand"]),
    "claude-asks": claude(ask=["mcp__fold__context_expand"]),  # with no terminal, that refuses each call
    "codex": logged_in(
        "codex", files={".codex/auth.json": json.dumps(CHATGPT_LOGIN), ".codex/config.toml": CODEX_CONFIG}
    ),
    "pi": logged_in("pi", files={".pi/agent/auth.json": json.dumps(PI_LOGIN)}),
}


def served(request, name, **arguments):
    if request.protocol == "anthropic":
        return Reply(calls=[Call(f"mcp__fold__{name}", arguments)])
    call = {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_"), "status": "completed"}
    return Reply(extra=[call | {"namespace": "mcp__fold", "name": name, "arguments": json.dumps(arguments)}])


def newest_result(request):
    return list(request.results.values())[-1]


class Model(trial.Model):
    folded = fetched = False

    def _part(self):
        request = yield
        trial.set_policy(self.user, request.tokens, self.recipe.scale, index_tokens=2_000)
        yield served(request, "context_expand", id="U1")
        for n in range(STEPS):
            request = yield self._read(f"early{n}")
        self.folded = "early1 line 200:" not in request.text
        request = yield served(request, "context_search", query="early1 line 200:")
        item = re.search(r"§T\d+§", newest_result(request))[0]
        if not any(name.endswith("context_expand") for name in request.tools):
            yield "All of it is done."
        request = yield served(request, "context_expand", id=item, limit=1_000)
        self.fetched = "early1 line 20:" in newest_result(request)
        yield "All of it is done."


def main(name):
    recipe = LOGINS[name]
    with Provider(scale=recipe.scale, binds=recipe.agent != "codex") as provider:
        env = trial.furnish(recipe, provider, provider)

        from sessions.models import Session
        from sessions.services.accounts import callers

        provider.default = model = Model(recipe, callers.local_user())
        try:
            assert "All of it is done." in trial.run(recipe, recipe.start, env, "Read the logs.")
        finally:
            trial.stop_server()
        session = Session.objects.get()
        allowed = name == recipe.agent
        assert (model.folded, model.fetched) == (allowed, allowed), (model.folded, model.fetched)
        assert session.subscription == ("chatgpt" if name == "codex" else "claude")
        assert provider.refusals == [], provider.refusals
        assert not any(entry.ledger.tools for entry in branches_of(session)), "the gateway added tools"


def branches_of(session):
    from sessions.services.archive import store

    with store.reading(session.pk) as state:
        return list(state.branches.values())


if __name__ == "__main__":
    main(sys.argv[1])
