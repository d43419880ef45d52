"""Invariants 1 to 5, over generated sessions played through the real server. TEST_SEEDS sets how many."""

import os
import random
import uuid
from contextlib import suppress

import pytest

from sessions.errors import Refused
from sessions.models import Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import dumps
from sessions.services.archive import situations, store
from sessions.services.archive.contents import parse
from sessions.services.live import rendering, upstreams
from sessions.services.policy import policies
from sessions.services.revising import reviewing
from sessions.services.tools import asking, expanding, recall
from tests.standin import Agent, Call, Reply
from tests.work import SMALL, extends, revisions, settle, step

TASK = "Port the parser, and keep the old flags."
RULES = "# AGENTS.md instructions for /work\n\nNever touch the billing tables."
WORK = ("work", "work", "work", "parallel", "search", "mixed")
OURS = ("dry_run", "undo", "release", "pin")
CLIENTS = ("retry", "rewind", "fork", "prune", "compact", "system")


class Run:
    """One generated session. Each act ends with a request."""

    def __init__(self, agent, provider, user, protocol):
        self.agent, self.provider, self.user, self.protocol = agent, provider, user, protocol
        self.sent = set()  # the key of every message that the client has sent
        self.said = TASK
        self.opening = TASK
        self.rules_given = True
        agent.say(TASK)
        self.say(RULES)

    @property
    def session(self):
        return Session.objects.get(owner=self.user)

    def say(self, text=None, *script):
        self.said = text or f"Request {uuid.uuid4().hex[:6]}."
        self.provider.script(*script, Reply("Done.", thinking="Finished."))
        self.agent.say(self.said)

    def act(self, name, n):
        agent, search = self.agent, Call("context_search", {"query": f"line {n}:"})
        results = [call for call, _, _ in agent.calls]
        with suppress(Refused, IndexError):
            match name:
                case "work":
                    return self.say(None, *(step(40 * n) for _ in range(1 + n % 3)))
                case "parallel":
                    return self.say(None, Reply(thinking="Both.", calls=step(30 * n).calls + step(5).calls))
                case "search":
                    return self.say(None, Reply("One moment.", thinking="Look.", calls=[search]), step(20))
                case "mixed":
                    return self.say(None, Reply(thinking="Look.", calls=[search, *step(30 * n).calls]))
                case "dry_run":
                    reviewing.approve(reviewing.dry_run(self.session.pk, self.user), self.user)
                case "undo":
                    reviewing.undo(revisions(self.user, state="applied")[-1], self.user)
                case "release":
                    ids = [hit["id"] for hit in self.hits(f"line {n}:")][:2]
                    asking.release(situations.snapshot(self.session.pk), asking.Release(tuple(ids), "Done."), "test")
                case "pin":
                    reviewing.pin(self.session.pk, self.user, int(self.hits(f"line {n}:")[0]["id"][2:-1]))
                case "retry":
                    agent.history = agent.history[: agent.turns[-1] + 1]
                    return agent.work()
                case "rewind" if len(agent.turns) > 2:
                    agent.rewind(min(n, len(agent.turns) - 2))
                case "fork":
                    self.agent = agent.fork(uuid.uuid4().hex)
                case "prune" if results:
                    agent.prune(results[n % len(results)])
                case "compact":
                    self.opening, self.rules_given = f"Summary {uuid.uuid4().hex[:6]}.", False
                    agent.compact(self.opening, min(n % 3, len(agent.turns) - 1))
                case "system":
                    agent.system = f"You are agent number {n}."
        return self.say()

    def hits(self, text):
        return recall.search(situations.snapshot(self.session.pk), recall.Search(text, roles=("tool",)))["hits"]

    def check_archive_first(self):
        with store.reading(self.session.pk) as state:
            stored = {parse(*each).identity(self.protocol).key for each in state.archive.stored(state.messages)}
        sent = WIRES[self.protocol].split(dumps(self.agent.body())).messages
        assert {parse(self.protocol, raw).identity(self.protocol).key for raw in sent} <= stored

    def check_pure(self):
        """This process has only the database to go by, and comes to the surface that the server sent."""
        request, wire = self.session.requests.exclude(purpose="summary").latest("pk"), WIRES[self.protocol]
        store.forget(request.session_id)
        past = situations.at_request(request)
        outgoing = rendering.splice(wire, past.surface, past.archive, uuid.uuid4())
        rebuilt = wire.assemble(wire.split(self.provider.last.raw), outgoing, [])
        assert self.read(rebuilt) == self.read(self.provider.last.raw)

    def read(self, body):
        """What the model reads, whichever way a drifting client spelled it."""
        messages = [parse(self.protocol, raw) for raw in WIRES[self.protocol].split(body).messages]
        return sorted(
            (b.kind, b.call, line)
            for message in messages
            for b in message.blocks
            for line in b.text.split("\n")
            if line
        )

    def check_valid(self):
        assert self.provider.refusals == []
        texts = self.provider.last.text
        for fold in situations.snapshot(self.session.pk).surface.ledger.folds:
            texts = texts.replace(fold.text, "")
        assert self.opening in texts
        assert self.said in texts
        assert RULES in texts or not self.rules_given

    def check_no_orphans(self):
        snapshot = situations.snapshot(self.session.pk)
        markers = [line for line in self.provider.last.text.split("\n") if line.startswith("[fold-index] ")]
        waiting, listed = [marker.split("tier=")[1].split()[0] for marker in markers], ""
        while waiting:
            tier, offset, text = waiting.pop(), 0, ""
            while offset is not None:
                page = expanding.expand(snapshot, expanding.Expand(tier, offset, 16_000)).fields
                text, offset = text + page["text"], page["nextOffset"]
            waiting += [line[2:] for line in text.split("\n") if line.startswith("- f")]
            listed += text
        shown = {piece.message.slot for piece in snapshot.surface.pieces if piece.message}
        assert all(m.slot in shown or f" seq={m.slot} " in listed for m in snapshot.surface.line)


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 3))))
def test_the_invariants_hold(server, provider, user, protocol, seed):
    chance = random.Random(f"{protocol}{seed}")
    acts = [(chance.choice(WORK * 2 + OURS + CLIENTS), chance.randint(1, 6)) for _ in range(20)]
    index, drift = chance.choice(["sampled", "working"]), chance.random() < 0.5
    policies.save(
        user.pk, SMALL | {"trigger_tokens": 6_000, "target_tokens": 3_000, "index": index, "release_at_once": True}
    )
    url = server.url + upstreams.gateway_path(user, "anthropic" if protocol == "anthropic" else "openai")
    run = Run(Agent(url, protocol, session=uuid.uuid4().hex, drift=drift), provider, user, protocol)
    for name, n in acts:
        first = len(provider.requests)
        run.act(name, n)
        settle(user)
        recorded = list(run.session.requests.order_by("pk"))
        for at in range(first + (name in CLIENTS and name != "fork"), len(provider.requests)):
            assert recorded[at].revised or extends(provider.requests[at], provider.requests[at - 1])
        run.check_valid()
        run.check_pure()
    run.check_archive_first()
    run.check_no_orphans()
    assert not run.session.events.filter(mark="error").exists()
