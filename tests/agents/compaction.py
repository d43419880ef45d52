"""An agent compacts, and its model can still search what went. `test_real_agents` starts this in isolation."""

import re
import sys

from tests.agents.recipes import RECIPES
from tests.agents.trial import HOME, furnish, read_log, run, stop_server
from tests.standin import Call, Provider, Reply, Status

SECTIONS = ("Important Details", "Work State", "Next Move", "Relevant Files")  # opencode 2 insists on its template
SUMMARY = "## Objective\n\n\nRead the heron logs, for $$5.\n" + "".join(f"\n## {name}\n- (none)\n" for name in SECTIONS)
WRAPPED = {"claude": f"<analysis>\nWhat matters here?\n</analysis>\n\n<summary>\n{SUMMARY}\n</summary>"}
MOST_STEPS = 60
WINDOW = 60_000  # DSH compacts only when the provider refuses


class Model:
    """Reads logs until its agent has compacted, and then searches for the first."""

    def __init__(self, recipe):
        self.recipe = recipe
        self.steps = 0
        self.found = None

    def __call__(self, request):
        question = " ".join(piece.text for piece in request.fresh if piece.kind == "text")
        if results := request.results_of("context_search"):
            self.found = "log1 line 200:" in results[-1]
            return "It is found."
        if "heron logs" in request.text and "context_search" in request.tools:
            return Reply("Let me look.", "It went.", [Call("context_search", {"query": "log1 line 200:"})])
        if self.steps and "compaction_trigger" in request.raw.decode():
            return Reply(extra=[{"type": "compaction", "id": "cmp_1", "encrypted_content": "heron logs"}])
        if self.steps and re.search("summar", question, re.IGNORECASE):
            return WRAPPED.get(self.recipe.agent, SUMMARY)
        if not request.tools:
            return "A title"
        self.steps += 1
        return read_log(self.recipe, f"log{self.steps}") if self.steps < MOST_STEPS else Status(400)


def main(name):
    recipe = RECIPES[name]
    settings = {"window": WINDOW} if recipe.agent == "dsh" else {}
    with Provider(flavour=recipe.flavour, scale=recipe.scale, binds=False, **settings) as provider:
        env = furnish(recipe, provider, provider)

        from sessions.models import Session
        from sessions.services.accounts import callers
        from sessions.services.policy import policies

        policies.save(callers.local_user().pk, {"mode": "review"})  # so that nothing is folded
        provider.default = model = Model(recipe)
        try:
            run(recipe, recipe.start, env, "Read the logs.")
            kinds = list(Session.objects.get().branches.order_by("number").values_list("kind", flat=True))
            print(name, model.steps, "steps:", kinds)
            assert "compaction" in kinds and model.found, (kinds, model.found)
        except AssertionError:
            for request in provider.requests:
                print(request.path, request.tokens, request.refused, repr(request.text[-200:]), file=sys.stderr)
            print((HOME / "foldctl/server.log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            stop_server()


if __name__ == "__main__":
    main(sys.argv[1])
