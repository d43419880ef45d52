"""An agent rewinds, forks and compacts without foldctl, and its imported logs must give the stand-in's bill.

`test_real_agents` starts this in isolation.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import astuple
from urllib.request import Request, urlopen

from tests.agents import recipes
from tests.agents.compaction import SUMMARY, WRAPPED
from tests.agents.recipes import RECIPES
from tests.agents.trial import HOME, furnish, read_log
from tests.standin import Provider

FIRST = "Count the shelves."
TAKEN_BACK = "Delete the coupons."
INSTEAD = "Print the receipts."
IN_FORK = "Paint the door."
LONG = "Read the logs."
LAST = "Lock the shop."
MOST_STEPS = 60


class Model:
    """Reads one log at first. Asked to read the logs, it does so until its agent has compacted."""

    def __init__(self, recipe):
        self.recipe = recipe
        self.purposes = []  # of each request that was answered

    def __call__(self, request):
        asked = " ".join(piece.text for piece in request.fresh if piece.kind == "text")
        if not request.tools and re.search(r"\btitle\b", request.text[:1000], re.IGNORECASE):
            return self._as("title", "A title")
        goes_on = LAST in asked or "heron logs" in asked  # so that a word about summaries is no request for one
        if "step" in self.purposes and re.search("summar", asked, re.IGNORECASE) and not goes_on:
            return self._as("summary", WRAPPED.get(self.recipe.agent, SUMMARY))
        reads_on = LONG in request.text and "summary" not in self.purposes and len(self.purposes) < MOST_STEPS
        if reads_on or "step" not in self.purposes:
            return self._as("step", read_log(self.recipe, f"log{len(self.purposes)}"))
        return self._as("step", f"That was step {len(self.purposes)}.")

    def _as(self, purpose, reply):
        self.purposes.append(purpose)
        return reply


class User:
    def __init__(self, recipe, env, provider):
        self.recipe = recipe
        self.env = env
        self.provider = provider

    def run(self, *arguments):
        return subprocess.check_output(
            [self.recipe.agent, *arguments], env=self.env, cwd=HOME / "project", stdin=subprocess.DEVNULL, text=True
        )

    @contextmanager
    def talk(self, *arguments):
        """Gives a function that sends a line of JSON, and returns the first line that has the fields wanted."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([self.recipe.agent, *arguments], env=self.env, cwd=HOME / "project", **pipes) as agent:

            def ask(message, **wanted):
                print(json.dumps(message), file=agent.stdin, flush=True)
                for answer in map(json.loads, agent.stdout):
                    assert "error" not in answer, answer
                    if wanted.items() <= answer.items():
                        return answer
                raise AssertionError(f"no answer to {message}")

            yield ask


def claude(user):
    def say(words, *options):
        return json.loads(user.run(*user.recipe.start, "--output-format=json", *options, words))["session_id"]

    session = say(FIRST)
    [log] = HOME.glob(".claude/projects/*/*.jsonl")
    replies = [record for record in map(json.loads, log.read_text().splitlines()) if record["type"] == "assistant"]
    say(TAKEN_BACK, "--resume", session)
    say(INSTEAD, "--resume", session, "--resume-session-at", replies[-1]["uuid"])
    say(IN_FORK, "--resume", session, "--fork-session")
    say("/compact", "--resume", session)
    say(LAST, "--resume", session)


def codex(user):
    with user.talk("app-server") as ask:

        def call(method, **params):
            return ask({"id": method, "method": method, "params": params}, id=method)["result"]

        def turn(method, **params):
            return ask({"id": method, "method": method, "params": params}, method="turn/completed")["params"]["turn"]

        def say(thread, words):
            return turn("turn/start", threadId=thread, input=[{"type": "text", "text": words}])["id"]

        call("initialize", clientInfo={"name": "trial", "version": "1"}, capabilities={"experimentalApi": True})
        thread = call("thread/start", model="gpt-5.5", sandbox="workspace-write")["thread"]["id"]
        say(thread, FIRST)
        call("thread/revert", threadId=thread, beforeTurnId=say(thread, TAKEN_BACK))
        say(thread, INSTEAD)
        say(call("thread/fork", threadId=thread, model="gpt-5.5")["thread"]["id"], IN_FORK)
        turn("thread/compact/start", threadId=thread)
        say(thread, LAST)


# pi's `/tree` is only in its terminal, and this does what that does.
PI_REWIND = """export default (pi) => pi.registerCommand("rewind", {
  handler: (entry, context) => context.navigateTree(entry, { summarize: true }),
});"""


def pi(user):
    (HOME / "rewind.js").write_text(PI_REWIND)
    (HOME / ".pi/agent/settings.json").write_text(json.dumps({"compaction": {"keepRecentTokens": 10}}))
    with user.talk("--mode", "rpc", *user.recipe.start[:2], "-e", HOME / "rewind.js") as ask:

        def call(command, **fields):
            return ask({"type": command, **fields}, type="response", command=command).get("data")

        def say(words):
            ask({"type": "prompt", "message": words}, type="agent_settled")

        say(FIRST)
        say(TAKEN_BACK)
        call("prompt", message="/rewind " + call("get_fork_messages")["messages"][-1]["entryId"])
        say(INSTEAD)
        call("compact")
        say(LAST)
        call("clone")
        say(IN_FORK)


def opencode(user):
    """A rewind deletes the messages, so their calls are only in an export from before it."""
    folder = HOME / "exports"
    folder.mkdir()

    def export(moment):
        command = ["opencode", "session", "export"] if user.recipe.version else ["opencode", "export"]
        for session in json.loads(user.run("session", "list", "--format", "json")):
            path = folder / f"{moment}-{session['id']}.json"
            with path.open("w") as file:  # it cuts its output short in a pipe
                subprocess.run([*command, session["id"]], env=user.env, cwd=HOME / "project", stdout=file, check=True)
        return json.loads(path.read_text())

    user.run(*user.recipe.start, FIRST)
    user.run(*user.recipe.resume, TAKEN_BACK)
    before = export(1)
    asked = next(message for message in before["messages"] if TAKEN_BACK in json.dumps(message))
    rewind_opencode(user, before["info"]["id"], json.dumps({"messageID": asked.get("info", asked)["id"]}))
    user.run(*user.recipe.resume, LONG)
    user.run(*user.recipe.resume, "--fork", IN_FORK)
    export(2)
    return [folder]


def rewind_opencode(user, session, body):
    """As `/undo` does in its terminal."""
    if user.recipe.version:
        user.run("api", "post", f"/api/session/{session}/revert/stage", "--data", body)
        return
    command = ["opencode", "serve", "--hostname", "127.0.0.1"]
    with subprocess.Popen(command, env=user.env, cwd=HOME / "project", stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            urlopen(Request(f"{address}/session/{session}/revert", body.encode(), {"content-type": "application/json"}))
        finally:
            server.terminate()


def dsh(user):
    """Its command line can neither rewind nor fork, and it compacts when the provider refuses."""
    user.provider.window = 50_000
    user.run(*user.recipe.start, LONG)


ANTHROPIC = {"options": {"baseURL": "{url}/v1"}}
PLAYS = {
    "claude": (claude, RECIPES["claude-own-endpoint"]),
    "codex": (codex, RECIPES["codex-own-endpoint"]),
    "opencode": (opencode, recipes.opencode("anthropic/claude-opus-5-5", ANTHROPIC)),
    "opencode2": (opencode, recipes.opencode2("anthropic/claude-opus-5-5", ANTHROPIC)),
    "pi": (pi, recipes.pi("anthropic/claude-opus-5-5", {"baseUrl": "{url}"})),
    "dsh": (dsh, RECIPES["dsh-own-endpoint"]),
}
# DSH logs its request for a title. opencode 2's totals show that one in each of the two exports.
UNBILLED = {"dsh": 1, "opencode2": 2}


def imported(env, paths):
    command = [sys.executable, "-m", "foldctl", "import", "--json", *paths]
    return list(map(json.loads, subprocess.check_output(command, env=env, text=True).splitlines()))


def check(name, sessions, billed):
    from sessions.models import Session
    from sessions.services.transfer import verification

    stored = Session.objects.values_list(
        *(f"requests__{name}" for name in ("prompt", "cache_read", "cache_write", "output"))
    )
    titles = sum(purpose == "title" for purpose, _ in billed)  # no agent logs the usage of these
    wanted = [astuple(usage) for purpose, usage in billed if purpose != "title"]
    assert sorted(stored) == sorted(wanted), (sorted(stored), sorted(wanted))
    assert sum(each["unbilled_calls"] for each in sessions) == UNBILLED.get(name, 0), sessions
    assert not any(each["unknown_records"] or each["skipped"] for each in sessions), sessions
    assert len(sessions) == (1 if name == "dsh" else 2), sessions
    for session in Session.objects.all():
        assert verification.verify(session).problems == []
    kinds = set(Session.objects.values_list("branches__kind", flat=True))
    assert "compaction" in kinds and (name == "dsh" or kinds & {"rewind", "fork"}), kinds
    print(f"{name}: {len(wanted)} calls of {sum(usage[0] for usage in wanted):,} prompt tokens, {titles} for a title")


def main(name):
    play, recipe = PLAYS[name]
    with Provider(flavour=recipe.flavour, scale=recipe.scale, binds=False) as provider:
        env = furnish(recipe, provider, provider)
        provider.default = model = Model(recipe)
        paths = play(User(recipe, env, provider)) or []
    answered = [each.usage for each in provider.requests if each.endpoint == "generate" and not each.refused]
    billed = list(zip(model.purposes, answered, strict=True))
    check(name, imported(env, paths), billed)
    for file in HOME.rglob("*.json*"):  # so that each is read again
        file.touch()
    again = imported(env, paths)
    assert not any(each["added_messages"] or each["added_calls"] for each in again), again
    check(name, again, billed)


if __name__ == "__main__":
    main(sys.argv[1])
