"""`foldctl doctor --live`: a short conversation with a real provider, through the gateway, and what it showed."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import urlsplit

from django.contrib.auth.models import User
from msgspec import Struct

from foldctl import server
from foldctl.checks import Diagnosis
from sessions.agents.base.launch import LOOPBACK, host_of
from sessions.agents.subscriptions import CLAUDE_TOKEN
from sessions.engine.conditions.meter import Usage
from sessions.engine.conditions.policy import Policy
from sessions.engine.history.messages import Block
from sessions.errors import Refused
from sessions.models import Request, Session
from sessions.protocols import WIRES
from sessions.protocols.jsonbytes import dumps
from sessions.protocols.wire import Answer, Outgoing, Tool
from sessions.services.accounts import callers
from sessions.services.policy import catalog, policies
from sessions.services.policy.providers import Model
from sessions.services.revisions import plans
from sessions.services.upstreams import registry

USUAL = {  # the protocol, and a cheap model that thinks
    "anthropic": ("anthropic", "claude-haiku-4-5"),
    "openai": ("responses", "gpt-5-mini"),
    "deepseek": ("chat", "deepseek-reasoner"),
}
EXPECTED = Usage(prompt=70_000, output=4_000)  # of the whole conversation, with no cache
MAX_OUTPUT = 3_000
MOST_STEPS = 3  # in one turn
TIMEOUT = 180
LOGS = 3
LINES = 330  # in each; together they pass the shortest prompt that any provider caches
CACHED_FROM = 4_500
SYSTEM = "You are testing a connection. Do exactly what is asked, and answer in a few words."
READ_LOG = Tool("read_log", "Read the next log.", {"type": "object", "properties": {}})
UNFOLDED = {"preset": "balanced", "mode": "auto", "tools": "auto", "max_tool_rounds": 3, "timing": "threshold"}
UNFOLDED |= {"trigger_tokens": 100_000, "target_tokens": 50_000}
FOLDED = UNFOLDED | {"trigger_tokens": 8_000, "target_tokens": 6_000, "index_tokens": 500, "min_fold_tokens": 1_000}
FOLDED |= {"keep_recent": 4, "keep_recent_tokens": 0, "min_fold_messages": 2}


class Target(Struct, frozen=True):
    upstream: str
    url: str
    protocol: str
    model: str
    key: str

    @property
    def price(self) -> float | None:
        return catalog.cost(Model(self.model, self.upstream, self.url), Policy(), EXPECTED, time.time())

    def __str__(self) -> str:
        cost = "The model has no known price." if self.price is None else f"That costs about ${self.price:.2f}."
        return (
            f"This makes about ten requests to {self.model} at {host_of(self.url)}, with about {EXPECTED.prompt:,} "
            f"tokens of made-up text in all. {cost}"
        )


class Stopped(Exception):
    pass


def target_of(user: User, upstream: str, protocol: str | None, model: str | None) -> Target:
    url = registry.base_url(callers.caller(user.pk), upstream)
    usual_protocol, usual_model = USUAL.get(upstream, ("chat", ""))
    variable = f"{upstream.upper().replace('-', '_')}_API_KEY"
    key = os.environ.get(variable, "").strip()
    if protocol and protocol not in WIRES:
        raise Refused(f"Choose a protocol among {', '.join(WIRES)}.")
    if not model and not usual_model:
        raise Refused(f"Name one of {upstream}'s models with --model.")
    if not key and urlsplit(url).hostname not in LOOPBACK:
        raise Refused(f"Set {variable} to your key for {host_of(url)}.")
    if key.startswith(CLAUDE_TOKEN) or not (key.isascii() and key.isprintable()):
        raise Refused(f"{variable} does not hold an API key. A subscription login cannot be checked this way.")
    return Target(upstream, url, protocol or usual_protocol, model or usual_model, key)


class Conversation:
    """A small agent. Its session stays in the archive, where each request can be inspected."""

    def __init__(self, user: User, address: str, target: Target) -> None:
        self.target = target
        self.wire = WIRES[target.protocol]
        self.session = Session.objects.create(owner=user, key=f"live-check-{secrets.token_hex(8)}", title="Live check")
        self.code = secrets.token_hex(4)
        self.thought = False
        self._question = self.wire.ask(target.model, target.key, SYSTEM, [Block("text", "Begin.")], MAX_OUTPUT)
        self._url = address + registry.gateway_path(user, target.upstream) + self._question.path
        self._envelope = self.wire.split(self._question.body)
        self._envelope.no_options = True  # what the gateway adds is under test
        self._envelope.fields |= {name: dumps(value) for name, value in self.wire.as_agent(target.model).items()}
        self._history: list[Outgoing] = []
        self._logs = 0

    def say(self, text: str) -> str:
        """A whole turn. Returns the last reply's words."""
        self._history.append(Outgoing("user", self.wire.user_text(text)))
        for _ in range(MOST_STEPS):
            blocks = self._step()
            self.thought |= any(block.kind == "thinking" for block in blocks)
            if not (calls := [block.call for block in blocks if block.kind == "call"]):
                return " ".join(block.text for block in blocks if block.kind == "text")
            answers = [Answer(call, [Block("text", self._next_log())]) for call in calls]
            self._history += [Outgoing(self.wire.parse(raw).role, raw) for raw in self.wire.answer(answers)]
        raise Stopped("the model kept calling its tool. Try another with --model.")

    def _next_log(self) -> str:
        self._logs += 1
        if self._logs > LOGS:
            return "There are no more logs."
        lines = [f"log {self._logs} entry {n}: crate {n * 7} was weighed" for n in range(LINES)]
        if self._logs == 1:
            lines[LINES // 2] += f" and sealed with {self.code}"
        return "\n".join(lines)

    def _step(self) -> list[Block]:
        body = self.wire.assemble(self._envelope, self._history, [self.wire.declare(READ_LOG)])
        relay = self.wire.relay(self._envelope.expected, ())
        if not (reply := relay.read_whole(self._post(body), streamed=True)).complete:
            raise Stopped("a reply broke off, or was not a stream in this protocol.")
        self._history += [Outgoing("assistant", raw) for raw in reply.messages]
        return [block for raw in reply.messages for block in self.wire.parse(raw).blocks]

    def _post(self, body: bytes) -> bytes:
        headers = {"content-type": "application/json", "user-agent": "foldctl", "x-foldctl-session": self.session.key}
        status, answer = server.fetch(self._url, self._question.headers | headers, TIMEOUT, body)
        if status is None:
            raise Stopped("the gateway gave no answer, or its answer broke off.")
        if status != 200:
            said = answer.decode(errors="replace").replace(self.target.key or "\0", "[key]")
            raise Stopped(f"the answer was {status}: {said[:400]}")
        return answer


def examine(user: User, address: str, target: Target) -> Iterator[Diagnosis]:
    talk = Conversation(user, address, target)
    session = talk.session
    try:
        yield from _play(user, talk)
    except Stopped as stop:
        yield Diagnosis("fail", "Conversation", str(stop))
    session.refresh_from_db()
    spent = f"cost ${session.cost:.3f}" if session.cost else "has no price"
    yield Diagnosis("note", "Session", f"{spent}; each request is at {address}/sessions/{session.pk}/requests/")


def _play(user: User, talk: Conversation) -> Iterator[Diagnosis]:
    session = talk.session
    policies.save(user.pk, UNFOLDED, session_id=session.pk)
    for _ in range(LOGS):
        talk.say("Call read_log once, then say OK.")
    before = _requests(session)
    yield _additions(session, before)

    policies.save(user.pk, FOLDED, session_id=session.pk)
    folded = plans.force(session.pk, before[-1].branch.number, callers.caller(user.pk), "trigger", time.time())
    policies.save(user.pk, UNFOLDED, session_id=session.pk)
    talk.say("Say READY.")
    after = _requests(session)[len(before) :]
    yield _fold(folded, before[-1], after)

    answer = talk.say('Call context_search with the query "sealed with", and tell me what the crate was sealed with.')
    talk.say("Say DONE.")
    requests = _requests(session)
    yield _hidden_round(session, requests[len(before) + len(after) :], talk.code in answer)
    yield _thinking(session, talk.thought)
    yield _cache(requests, priced=talk.target.price is not None)


def _requests(session: Session) -> list[Request]:
    return list(session.requests.select_related("branch").order_by("pk"))


def _refusals(requests: Sequence[Request]) -> int:
    return sum(request.status != 200 for request in requests)


def _additions(session: Session, requests: Sequence[Request]) -> Diagnosis:
    fallbacks = session.events.filter(kind="fell-back").exclude(reason="repeated")
    if steps := list(fallbacks.values_list("reason", flat=True)):
        return Diagnosis("fail", "Additions", f"the provider refused what foldctl adds, and took: {', '.join(steps)}")
    if any(request.estimated for request in requests if request.status == 200):
        return Diagnosis("fail", "Additions", "taken, but the provider reported no usage, so sizes are estimates")
    return Diagnosis("ok", "Additions", "the provider took the requests as foldctl sent them, and reported their usage")


def _fold(made: bool, before: Request, after: Sequence[Request]) -> Diagnosis:
    if not made:
        return Diagnosis("note", "Fold", "not tried: the model read too few logs to fold. Try another with --model.")
    if _refusals(after):
        return Diagnosis("fail", "Fold", "the provider refused the folded prompt as it was first sent")
    sizes = f"the provider counted {before.prompt:,} tokens before it and {after[0].prompt:,} after"
    return Diagnosis("ok" if after[0].prompt < before.prompt else "fail", "Fold", sizes)


def _hidden_round(session: Session, requests: Sequence[Request], found: bool) -> Diagnosis:
    if not session.events.filter(kind="tool").exists():
        return Diagnosis("note", "Hidden round", "not tried: the model called no context tool, or was given none")
    if _refusals(requests):
        return Diagnosis("fail", "Hidden round", "the provider refused a request that carried a context tool's result")
    if not found:
        return Diagnosis("fail", "Hidden round", "the model searched the archive, but did not repeat what it found")
    return Diagnosis("ok", "Hidden round", "the model read folded text back, and the next request replayed that")


def _thinking(session: Session, thought: bool) -> Diagnosis:
    if session.events.filter(kind="thinking-dropped", reason="provider_refused").exists():
        return Diagnosis("fail", "Thinking", "the provider refused thinking that foldctl took to be valid")
    if not thought:
        return Diagnosis("note", "Thinking", "not tried: the model returned none")
    dropped = session.events.filter(kind="thinking-dropped").exists()
    return Diagnosis("ok", "Thinking", "taken back" + ", less what the fold made invalid" * dropped)


def _cache(requests: Sequence[Request], priced: bool) -> Diagnosis:
    """A provider may miss now and then, so half is enough."""
    answered = (request for request in requests if request.status == 200)
    pairs = [(last, new) for last, new in pairwise(answered) if last.prompt >= CACHED_FROM and not new.revised]
    hits = sum(new.cache_read >= last.prompt / 2 for last, new in pairs)
    text = f"{hits} of {len(pairs)} requests that extended the last one read it from the cache"
    if not pairs or not (priced or hits):
        return Diagnosis("note", "Cache", text)
    return Diagnosis("ok" if hits >= len(pairs) / 2 else "fail", "Cache", text)
