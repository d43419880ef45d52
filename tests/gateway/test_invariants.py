"""Invariants 1 to 5, over generated sessions played through the real server. TEST_SEEDS sets how many."""

import json
import os
import random
import re
import uuid
from itertools import groupby, product

import pytest

from sessions.engine.history.ledger import Edited, Section
from sessions.errors import Refused
from sessions.models import Branch, Request, Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import dumps
from sessions.services.archive import snapshots, store
from sessions.services.archive.contents import parse
from sessions.services.policy import policies
from sessions.services.proxy import splices
from sessions.services.revisions import reviews
from sessions.services.tools import expand_tool, release_tool, search_tool
from sessions.services.upstreams import registry
from tests.standin import PROTOCOLS, Agent, Call, Reply
from tests.work import FOLD_CONTEXT, HISTORY_FOLD, SMALL, events, extends, revisions, settle, step

TASK = "Port the parser, and keep the old flags."
RULES = "# AGENTS.md instructions for /work\n\nNever touch the billing tables."
WORK = ("work", "work", "work", "parallel", "search", "mixed")
OURS = ("dry_run", "undo", "release", "pin")
CLIENTS = ("retry", "rewind", "fork", "prune", "compact", "system")
POLICIES = {"default": SMALL, "history-fold": HISTORY_FOLD, "fold-context": FOLD_CONTEXT}
# So small that the planner folds between one dry run and the next. Anthropic's window also holds the output.
WINDOWS = {"anthropic": 13_096, "chat": 9_000, "responses": 9_000}
QUICK = {*(("default", protocol) for protocol in PROTOCOLS), ("history-fold", "chat"), ("fold-context", "anthropic")}


class Run:
    """One generated session. Each act ends with a request."""

    def __init__(self, agent, provider, user, protocol):
        self.agent = agent
        self.provider = provider
        self.user = user
        self.protocol = protocol
        self.sent = set()  # the key of every message that the client has sent
        self.said = TASK
        self.opening = TASK
        self.rules_given = True
        agent.say(TASK)
        self.say(RULES)

    @property
    def session(self):
        return Session.objects.get(owner=self.user, key=self.agent.headers["x-foldctl-session"])

    def say(self, text=None, *script):
        self.said = text or f"Request {uuid.uuid4().hex[:6]}."
        self.provider.script(*script, Reply("Done.", thinking="Finished."))
        self.agent.say(self.said)

    def act(self, name, n):
        """Returns whether the act could be done."""
        agent = self.agent
        search = Call("context_search", {"query": f"line {n}:", "roles": ["tool"]})  # it must quote no request
        match name:
            case "work":
                self.say(None, *(step(40 * n) for _ in range(1 + n % 3)))
            case "parallel":
                self.say(None, Reply(thinking="Both.", calls=step(30 * n).calls + step(5).calls))
            case "search":
                self.say(None, Reply("One moment.", thinking="Look.", calls=[search]), step(20))
            case "mixed":
                self.say(None, Reply(thinking="Look.", calls=[search, *step(30 * n).calls]))
            case "retry":
                agent.history = agent.history[: agent.turns[-1] + 1]
                agent.work()
            case _:
                done = self.change(name, n)
                self.say()
                return done
        return True

    def change(self, name, n):
        agent = self.agent
        session = self.session
        ledger = snapshots.snapshot(session.pk).surface.ledger
        hits = [hit["id"] for hit in self.hits(f"line {n}:")]
        results = [call for call, _, _ in agent.calls if call in json.dumps(agent.history)]
        match name:
            case "dry_run":
                try:
                    reviews.approve(reviews.dry_run(session.pk, self.user), self.user)
                except reviews.NothingToFold:
                    return False
            case "undo" if ledger.revisions:
                try:
                    reviews.undo(session.revisions.get(number=ledger.revisions[-1].revision), self.user)
                except Refused:  # it would not fit
                    return False
                reviews.pause(session.pk, self.user, paused=n > 4)  # mostly resumed, so that the planner stays in play
            case "release" if hits:
                release_tool.release(
                    snapshots.snapshot(session.pk), release_tool.ReleaseArguments(tuple(hits[-2:]), "Done."), self.user
                )
            case "pin" if hits:
                reviews.pin(session.pk, self.user, int(hits[0][2:-1]))
            case "rewind" if len(agent.turns) > 2:
                agent.rewind(min(n, len(agent.turns) - 2))
            case "fork":
                self.agent = agent.fork(uuid.uuid4().hex)
            case "prune" if results:
                agent.prune(results[n % len(results)])
            case "compact":
                self.opening = f"Summary {uuid.uuid4().hex[:6]}."
                self.rules_given = False
                agent.compact(self.opening, min(n % 3, len(agent.turns) - 1))
            case "system":
                agent.system = f"You are agent number {n}."
            case _:
                return False
        return True

    def hits(self, text):
        return search_tool.context_search(
            snapshots.snapshot(self.session.pk), search_tool.Search(text, roles=("tool",))
        )["hits"]

    def check_archive_first(self):
        with store.reading(self.session.pk) as state:
            stored = {parse(*each).identity(self.protocol).key for each in state.archive.stored(state.messages)}
        sent = WIRES[self.protocol].split(dumps(self.agent.body())).messages
        assert {parse(self.protocol, raw).identity(self.protocol).key for raw in sent} <= stored

    def check_pure(self):
        """This process has only the database to go by, and comes to the surface that the server sent."""
        request = self.session.requests.exclude(purpose="summary").latest("pk")
        wire = WIRES[self.protocol]
        store.forget(request.session_id)
        past = snapshots.at_request(request)
        outgoing = splices.splice(wire, past.surface, past.archive, uuid.uuid4())
        rebuilt = wire.assemble(wire.split(self.provider.last.raw), outgoing, [])
        assert self.read(rebuilt) == self.read(self.provider.last.raw)

    def read(self, body):
        """What the model reads, in order. A drifting client may send one step's results in any order."""
        messages = [parse(self.protocol, raw) for raw in WIRES[self.protocol].split(body).messages]
        blocks = [block for message in messages for block in message.blocks]
        runs = (list(run) for _, run in groupby(blocks, lambda block: block.kind == "result"))
        ordered = (sorted(run, key=lambda block: block.call) if run[0].kind == "result" else run for run in runs)
        lines = ((b.kind, b.call, line) for run in ordered for b in run for line in b.text.split("\n") if line)
        return [line for line in lines if not (self.agent.drift and line[2].startswith("[foldctl] ids"))]

    def extends(self, later, earlier):
        """On Chat, an id notice is a part of its own beside parts, and joins the text once that is sent as a string."""
        noticed = any(piece.text.startswith("[foldctl] ids") for piece in earlier.pieces)
        if self.protocol == "chat" and self.agent.drift and noticed:
            before = self.read(earlier.raw)
            return self.read(later.raw)[: len(before)] == before
        return extends(later, earlier)

    def check_order(self):
        """The user's words and the calls that are still shown stand as the client has them."""
        marks = re.compile(r"Request \w{6}\.|Looking at topic\d+\.")
        remaining = iter(marks.findall(json.dumps(self.agent.history)))
        assert all(mark in remaining for mark in marks.findall(self.unfolded_text()))

    def unfolded_text(self):
        texts = self.provider.last.text
        for piece in snapshots.snapshot(self.session.pk).surface.pieces:
            if isinstance(piece.ours, Section):
                assert piece.ours.text in texts
                texts = texts.replace(piece.ours.text, "")
        return texts

    def check_valid(self):
        assert self.provider.refusals == []
        texts = self.unfolded_text()
        assert self.opening in texts
        assert self.said in texts
        assert RULES in texts or not self.rules_given

    def check_no_orphans(self):
        snapshot = snapshots.snapshot(self.session.pk)
        markers = [line for line in self.provider.last.text.split("\n") if line.startswith("[fold-index] ")]
        waiting = [marker.split("tier=")[1].split()[0] for marker in markers]
        listed = ""
        while waiting:
            tier = waiting.pop()
            offset = 0
            text = ""
            while offset is not None:
                page = expand_tool.expand(snapshot, expand_tool.Expand(tier, offset, 16_000)).fields
                text = text + page["text"]
                offset = page["nextOffset"]
            waiting += [line[2:] for line in text.split("\n") if line.startswith("- f")]
            listed += text
        shown = {piece.message.slot for piece in snapshot.surface.pieces if piece.message}
        assert all(m.slot in shown or f" seq={m.slot} " in listed for m in snapshot.surface.line)


def runs():
    """Every policy on every protocol. All but a few of them are left to `make test-slow`."""
    for name, protocol, seed in product(POLICIES, PROTOCOLS, range(int(os.environ.get("TEST_SEEDS", 2)))):
        quick = seed == 0 and (name, protocol) in QUICK
        yield pytest.param(name, protocol, seed, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("policy_name, protocol, seed", list(runs()))
def test_the_invariants_hold(server, provider, summarizer, user, policy_name, protocol, seed):
    chance = random.Random(f"{protocol}{seed}")
    waiting = [*WORK, *WORK[2:], *OURS, *CLIENTS]
    chance.shuffle(waiting)
    drift = chance.random() < 0.5
    policies.save(user.pk, POLICIES[policy_name] | {"window": WINDOWS[protocol]})
    url = server.url + registry.gateway_path(user, "anthropic" if protocol == "anthropic" else "openai")
    run = Run(Agent(url, protocol, session=uuid.uuid4().hex, drift=drift), provider, user, protocol)
    while waiting:
        name = waiting.pop(0)
        first = len(provider.requests)
        if not run.act(name, chance.randint(1, 6)):
            waiting += ["work", "dry_run", name] if name == "undo" else ["work", name]
        assert len(provider.requests) < 200, f"{name} can never be done"
        settle(user)
        recorded = list(Request.objects.filter(session__owner=user).exclude(purpose="summary").order_by("pk"))
        for at in range(first + (name in CLIENTS), len(provider.requests)):
            assert recorded[at].revised or run.extends(provider.requests[at], provider.requests[at - 1])
        run.check_valid()
        run.check_order()
        run.check_pure()
    assert revisions(user, automatic=True, state__in=("applied", "undone")) and events(user, "undone")
    assert Branch.objects.filter(session__owner=user, kind="compaction").exists()
    stored = (store.loaded(session.pk).entries for session in Session.objects.filter(owner=user))
    assert any(isinstance(entry, Edited) and entry.change == "pruned" for entries in stored for entry in entries)
    run.check_archive_first()
    run.check_no_orphans()
    assert not events(user, "error")
