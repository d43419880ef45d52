"""Copilot CLI's long session with a key of the user's own. `test_own_providers` starts this in isolation."""

import sys
from dataclasses import replace

from tests.agents import trial
from tests.agents.clouds import require_isolation
from tests.agents.recipes import SKILL, SKILL_PATH, Recipe, has_skill
from tests.agents.trial import HOME
from tests.standin import Call, Provider, Reply

WINDOW = 60_000  # the stand-in counts as Copilot does, since it goes by its own count of the history
AZURE = {"TYPE": "azure", "BASE_URL": "{url}/openai/v1", "WIRE_MODEL": "team-prod", "AZURE_API_VERSION": "2024-10-21"}
# Each with its model, its settings, and the path and header that its provider expects.
PROVIDERS = {
    "chat": ("gpt-5.5", {"BASE_URL": "{url}/v1"}, "/v1/chat/completions", "authorization"),
    "responses": ("gpt-5.5", {"BASE_URL": "{url}/v1", "WIRE_API": "responses"}, "/v1/responses", "authorization"),
    "anthropic": ("claude-opus-5-5", {"BASE_URL": "{url}", "TYPE": "anthropic"}, "/v1/messages", "x-api-key"),
    "azure": ("gpt-5.5", AZURE, "/openai/deployments/team-prod/chat/completions?api-version=2024-10-21", "api-key"),
}


def recipe_for(model, settings):
    settings = settings | {"API_KEY": "dummy", "MAX_PROMPT_TOKENS": str(WINDOW)}
    env = {f"COPILOT_PROVIDER_{name}": value for name, value in settings.items()}
    return Recipe(
        "copilot",
        ["--allow-all-tools", "-p"],
        ["--allow-all-tools", "--resume", "{session}", "-p"],
        lambda name: Call("view", {"path": str(HOME / "project" / name)}),
        Reply(thinking="Load it.", calls=[Call("skill", {"skill": "tidy"})]),
        has_skill,
        env | {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": model},
        {SKILL_PATH: SKILL},
        scale=1,
        window=WINDOW,
    )


def without_thinking(model):
    """OpenAI's Chat returns none. Where a server does, Copilot leaves it out on a resume, which is an edit."""

    def answer(request):
        reply = model(request)
        return replace(reply, thinking="") if isinstance(reply, Reply) else reply

    return answer


def main(name):
    require_isolation()
    model_name, settings, path, key_header = PROVIDERS[name]
    recipe = recipe_for(model_name, settings)
    with Provider() as provider, Provider() as unused:
        env = trial.furnish(recipe, provider, unused)

        from sessions.models import Session
        from sessions.services.accounts import callers

        model = trial.Model(recipe, callers.local_user())
        provider.default = without_thinking(model) if "/chat/" in path else model
        try:
            assert "The first half is done." in trial.run(recipe, recipe.start, env, "Read the logs.")
            session = Session.objects.get()
            assert (HOME / ".copilot/session-state" / session.key).is_dir() and session.key
            assert session.title == "Read the logs."
            resume = [arg.replace("{session}", session.key) for arg in recipe.resume]
            assert "All of it is done." in trial.run(recipe, resume, env, trial.RESUME)
            trial.check(recipe, model, provider)
        except AssertionError:
            for request in provider.requests:
                print(request.path, request.tokens, request.refused, repr(request.text[-80:]), file=sys.stderr)
            raise
        finally:
            trial.stop_server()
        assert {request.path for request in provider.requests} == {path}
        assert all(request.headers[key_header].endswith("dummy") for request in provider.requests)
        assert unused.requests == [], "a call went to the default vendor"


if __name__ == "__main__":
    main(sys.argv[1])
