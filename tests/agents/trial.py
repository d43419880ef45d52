"""One agent's long session through `foldctl run`. `test_real_agents` starts this in isolation."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from foldctl import boot
from sessions.agents.clients import AGENTS, is_from
from tests.agents.recipes import RECIPES
from tests.standin import Call, Provider, Reply, Status

RULE = "Never rename the zebra module."
RESUME = "Read the rest."
STEPS, LINES = 7, 400  # before the resume and after it; each step's output is about 4,000 tokens
FOLD_AFTER = 15_000  # tokens beyond the agent's first request
POLICY = {"keep_recent": 4, "keep_recent_tokens": 0, "min_fold_messages": 2}
POLICY |= {"min_fold_tokens": 1_000, "release_at_once": True, "notice_min_tokens": 1_000}
HOME = Path.home()


class Model:
    """Plays its part to requests that offer the agent's tools, and a title to the rest."""

    def __init__(self, recipe, user):
        self.recipe = recipe
        self.user = user
        self.requests = []
        self.others = []
        self.part = self._part()
        next(self.part)

    def __call__(self, request):
        if not request.tools:
            self.others.append(request)
            return "A title"
        self.requests.append(request)
        return self.part.send(request) if self.part.gi_frame else Status(400)

    def _read(self, topic):
        return read_log(self.recipe, topic)

    def _part(self):
        request = yield
        set_policy(self.user, request.tokens, self.recipe.scale, index_tokens=2_000)
        request = yield self.recipe.load
        assert self.recipe.loaded(request), request.fresh
        request = yield self._read("bulky")
        assert f"bulky line {LINES}" in request.text, request.fresh
        item = re.findall(r"§T\d+§", request.text)[-1]
        mixed = self._read("early0")
        mixed.calls.insert(0, Call("context_release", {"ids": [item], "reason": "Read."}))
        yield mixed
        for n in range(1, STEPS):
            yield self._read(f"early{n}")
        yield Reply("The first half is done.", "Stop here.")
        for n in range(STEPS):
            yield self._read(f"late{n}")
        request = yield Reply("Let me look.", "It was folded.", [Call("context_search", {"query": "early1 line 200:"})])
        item = re.search(r"§T\d+§", request.results_of("context_search")[-1])[0]
        yield Reply(thinking="Open it.", calls=[Call("context_expand", {"id": item, "offset": 4_000, "limit": 16_000})])
        yield self._read("last")
        yield Reply("All of it is done.", "Stop here.")


def read_log(recipe, topic, ending=""):
    log = HOME / "project" / f"{topic}.log"
    log.write_text("".join(f"{topic} line {n + 1}: all is well\n" for n in range(LINES)) + ending)
    return Reply(f"Reading {topic}.", f"I need {topic}.", [recipe.read(log.name)])


def stop_server():
    os.kill(int((HOME / "foldctl/server.pid").read_text()), signal.SIGKILL)


def set_policy(user, first, scale, **others):
    from concurrent.futures import ThreadPoolExecutor

    from sessions.services.policy import policies

    settings = POLICY | others
    settings |= {"trigger_tokens": first + FOLD_AFTER * scale, "target_tokens": first + 5_000 * scale}
    with ThreadPoolExecutor(1) as thread:  # Django will not query on the stand-in's event loop
        thread.submit(policies.save, user.pk, settings).result()


def run(recipe, args, env, prompt):
    command = [sys.executable, "-m", "foldctl", "run", recipe.agent, *args, prompt]
    done = subprocess.run(
        command, env=env, cwd=HOME / "project", stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def check(recipe, model, provider):
    from sessions.models import Event, Session
    from sessions.services.archive import snapshots
    from sessions.services.transfer import verification

    session = Session.objects.get()
    last = model.requests[-1]
    applied = list(session.revisions.filter(state="applied").values_list("kind", flat=True))
    kinds = list(session.branches.filter(aside=False).values_list("kind", flat=True))
    assert provider.refusals == [], provider.refusals
    assert (session.agent, kinds) == (recipe.agent, ["main"]), (session.agent, kinds)
    assert applied.count("fold") >= 2 and "release" in applied, applied
    assert not Event.objects.filter(kind__in=("error", "archive-failed", "passed-through")).exists()
    assert not any("bulky line 200:" in request.text for request in model.requests[4:])
    assert not any("early1 line 399:" in result for result in model.requests[-3].results.values())
    assert "early1 line 399:" in model.requests[-2].results_of("context_expand")[-1]
    assert all(RULE in request.text for request in model.requests), "the project's instructions were lost"
    holders = [request for request in model.requests[1:] if not (recipe.merely_read and RESUME in request.text)]
    assert all(map(recipe.loaded, holders)), [recipe.loaded(request) for request in model.requests]
    assert session.unfolded > recipe.window, "the history never outgrew the window, so nothing would have compacted"
    assert not snapshots.snapshot(session.pk).surface.ledger.edits, "the agent pruned by itself"
    assert not any("early0" in request.text for request in model.others), "the agent compacted by itself"
    assert not any(b'"dsh_' in request.raw for request in provider.requests)
    if AGENTS[recipe.agent].programs:  # a hook names its agent on every call
        assert all(is_from(recipe.agent, request.headers) for request in provider.requests if request.endpoint)
    assert verification.verify(session).problems == []
    cached = sum(request.usage.read for request in model.requests) / sum(request.tokens for request in model.requests)
    assert cached > 0.5, cached
    figures = f"{len(model.requests)} calls, {applied.count('fold')} folds, {applied.count('release')} releases"
    print(f"{last.protocol}: {figures}, {last.tokens} of {session.unfolded} tokens sent last, {cached:.0%} cached")


def furnish(recipe, own, vendor):
    """Write the agent's files and open the store. Returns the agent's environment."""

    def filled(text):
        return text.replace("{url}", own.url).replace("{home}", str(HOME))

    rules = "project/CLAUDE.md" if recipe.agent == "claude" else "project/AGENTS.md"
    for name, text in (recipe.files | {rules: RULE}).items():
        (HOME / name).parent.mkdir(parents=True, exist_ok=True)
        (HOME / name).write_text(filled(text))
    os.environ |= vendor.env | {"FOLDCTL_HOME": str(HOME / "foldctl")}
    boot.open_store()
    return os.environ | {key: filled(value) for key, value in recipe.env.items()}


def main(name):
    recipe = RECIPES[name]
    settings = {"flavour": recipe.flavour, "scale": recipe.scale, "binds": "opus-5-5" in " ".join(recipe.start)}
    with Provider(**settings) as provider, Provider() as unused:
        env = furnish(recipe, provider, unused if name.endswith("own-endpoint") else provider)

        from sessions.models import Session
        from sessions.services.accounts import callers

        provider.default = model = Model(recipe, callers.local_user())
        try:
            assert "The first half is done." in run(recipe, recipe.start, env, "Read the logs.")
            resume = [arg.replace("{session}", Session.objects.get().key) for arg in recipe.resume]
            assert "All of it is done." in run(recipe, resume, env, RESUME)
            check(recipe, model, provider)
        except AssertionError:
            for request in provider.requests:
                print(request.tokens, request.refused, repr(request.text[-80:]), file=sys.stderr)
            print((HOME / "foldctl/server.log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            stop_server()
        assert unused.requests == [], "a call went to the default vendor"
        assert not any("/g/" in (HOME / name).read_text() for name in recipe.files), "a configuration file was changed"


if __name__ == "__main__":
    main(sys.argv[1])
