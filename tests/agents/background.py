"""Two commands in the background, of which one ends. `test_real_agents` starts this in isolation."""

import re
import sys

from tests.agents.recipes import RECIPES, script
from tests.agents.trial import HOME, furnish, read_log, run, set_policy, stop_server
from tests.standin import Call, Provider, Reply

CLAUDE = (lambda command: Call("Bash", {"command": command, "run_in_background": True}), r"with ID: (\w+)")
# By recipe, the call that starts a command, and how the agent then names it. pi and opencode 1 have no such call.
STARTS = {
    "claude": CLAUDE,
    "claude-own-endpoint": CLAUDE,
    "codex": (lambda command: script(command, yield_time_ms=300), r"(?<=[g\d]) (\d{4,})(?=[ <])"),
    "codex-own-endpoint": (lambda command: Call("exec_command", {"cmd": command, "yield_time_ms": 300}), r"ID (\d+)"),
    "opencode2": (lambda command: Call("shell", {"command": command, "background": True}), r"shell ID: (\w+)"),
    "dsh": (
        lambda command: Call("bash", {"command": command, "description": "Wait.", "run_in_background": True}),
        r"started background job (\S+)",
    ),
}
LISTED = re.compile(r"no end has been reported.*\n((?:.*§T\d+§.*\n?)+)")
MOST_STEPS = 20  # for one fold
END = "All of it is done."


def waiting_for(name):
    return f"until test -e {name}; do sleep 0.1; done"


def listed(request):
    """The lines of the notes about what still runs."""
    return "".join(LISTED.findall(request.text))


class Model:
    def __init__(self, name, user):
        self.recipe = RECIPES[name]
        self.start, self.id_pattern = STARTS[name]
        self.user = user
        self.ids = {}
        self.folded = []  # the first request after each fold
        self.part = self._part()
        next(self.part)

    def __call__(self, request):
        return self.part.send(request) if request.tools else "A title"

    def _part(self):
        request = yield
        set_policy(self.user, request.tokens, self.recipe.scale, index_tokens=2_000)
        yield Reply(calls=[self.recipe.read("nothing")])  # the first step is never folded
        for name in ("heron", "owl"):
            request = yield Reply(calls=[self.start(waiting_for(name))])
            named = re.findall(self.id_pattern, "\n".join(piece.text for piece in request.fresh))
            (self.ids[name],) = set(named) - set(self.ids.values())
        for fold in range(3):
            for step in range(MOST_STEPS):
                before = request
                request = yield read_log(self.recipe, f"part{fold}-{step}")
                if before.results.keys() - request.results.keys():
                    self.folded.append(request)
                    break
            (HOME / "project/owl").touch()
        (HOME / "project/heron").touch()  # or Claude Code would not exit
        while True:
            yield END


def check(model, provider):
    from sessions.models import Session

    assert provider.refusals == [], provider.refusals
    assert Session.objects.get().revisions.filter(state="applied", kind="fold").count() >= 3
    first, _, last = model.folded
    for request, running in [(first, ("heron", "owl")), (last, ("heron",))]:
        lines = listed(request).splitlines()
        assert len(lines) == len(running), request.text
        for name, line in zip(running, lines, strict=True):
            assert model.ids[name] in line and waiting_for(name) in line, line
    assert not any("heron" in piece.text for piece in last.of("call")), "the folds left the call that started it"
    print(listed(last))


def main(name):
    recipe = RECIPES[name]
    with Provider(flavour=recipe.flavour, scale=recipe.scale, binds="opus-5-5" in " ".join(recipe.start)) as provider:
        env = furnish(recipe, provider, provider)

        from sessions.services.accounts import callers

        provider.default = model = Model(name, callers.local_user())
        try:
            assert END in run(recipe, recipe.start, env, "Start both, then read the logs.")
            check(model, provider)
        except AssertionError:
            print((HOME / "foldctl/server.log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            stop_server()


if __name__ == "__main__":
    main(sys.argv[1])
