"""A request as it comes in: which of its messages we have seen, without parsing those again."""

import time
from collections.abc import Container, Iterable
from functools import cached_property
from itertools import repeat

from sessions.agents.base.client import Client
from sessions.agents.clients import TITLES, with_body
from sessions.engine.history.messages import Identity, Parsed, digest, label, last_reply
from sessions.pacing import paced
from sessions.protocols.wire import Envelope, Outgoing, Wire
from sessions.services.accounts.callers import Caller
from sessions.services.archive import contents
from sessions.services.archive.contents import NewMessage
from sessions.services.archive.snapshots import read_head
from sessions.services.archive.state import short_hash

GENERATION = 100_000
UNKNOWN = Identity("user", b"", b"")

# By a fingerprint of the bytes. When the young generation is full, it becomes the old one.
_young: dict[bytes, Identity] = {}
_old: dict[bytes, Identity] = {}


class Arrival:
    def __init__(
        self, caller: Caller, wire: Wire, upstream: str, envelope: Envelope, client: Client, now: float | None = None
    ) -> None:
        self.caller = caller
        self.launch = caller.launch
        self.wire = wire
        self.protocol = wire.NAME
        self.upstream = upstream
        self.envelope = envelope
        self.now = time.time() if now is None else now
        self.model = label(envelope.model)
        self.agent = label(client.agent, 100)
        self.known_agent = self.agent in TITLES
        self.compacted = client.compacted
        self.head, self.own_tools = read_head(wire.NAME, envelope.head)
        self.session_id: int | None = None  # once it is known
        envelope.subscribed = bool(client.subscription)
        self._parsed: dict[int, Parsed] = {}
        self._fresh: dict[int, NewMessage] = {}
        self.identities = list(map(_young.get, envelope.fingerprints, repeat(UNKNOWN)))
        for position in paced([n for n, identity in enumerate(self.identities) if identity is UNKNOWN]):
            self.identities[position] = self._identify(position)
        self.own_tools = _callable_tools(self.own_tools, self.identities)
        self.keys = [identity.key for identity in self.identities]
        self.reply = last_reply(self.identities)
        self.client = with_body(client, envelope, b"".join(self.keys[:1]))
        self.parent = label(self.client.parent)
        self.session_key = label(self.client.session or envelope.session_hint)
        self.thread = label(self.client.thread) or self.session_key

    @cached_property
    def as_sent(self) -> list[Outgoing]:
        """The client's own messages, for when no surface takes their place."""
        pairs = zip(self.identities, self.envelope.messages, strict=True)
        return [Outgoing(identity.role, raw) for identity, raw in pairs]

    @cached_property
    def history_hash(self) -> int:
        return short_hash(digest(b"".join(self.keys)))

    @cached_property
    def previous_history_hash(self) -> int:
        """That of the request which its last reply answered."""
        return short_hash(digest(b"".join(self.keys[: self.reply.start])))

    def set_apart(self) -> None:
        """Put the launch's id before each of the request's own, so that they name no other launch's session."""
        self.session_key = label(f"{self.launch}/{self.session_key}")
        self.thread = label(f"{self.launch}/{self.thread}")
        if self.parent:
            self.parent = label(f"{self.launch}/{self.parent}")

    def parsed(self, position: int) -> Parsed:
        if position not in self._parsed:
            self._parsed[position] = contents.parse(self.wire.NAME, self.envelope.messages[position])
        return self._parsed[position]

    def fresh(self, position: int) -> NewMessage:
        if position not in self._fresh:
            raw = bytes(self.envelope.messages[position])
            self._fresh[position] = NewMessage.of(self.wire.NAME, raw, self.parsed(position), self.identities[position])
        return self._fresh[position]

    def count_unknown(self, stored: Container[bytes]) -> None:
        """Count the newest messages' tokens now, so that no lock is held meanwhile."""
        for position in paced(reversed(range(len(self.keys)))):
            if self.keys[position] in stored:
                break
            self.fresh(position)

    def _identify(self, position: int) -> Identity:
        global _young, _old
        fingerprint = self.envelope.fingerprints[position]
        identity = _old.get(fingerprint) or self.parsed(position).identity(self.wire.NAME)
        if len(_young) >= GENERATION:
            _young, _old = {}, _young
        _young[fingerprint] = identity
        return identity


def _callable_tools(declared: frozenset[str], identities: Iterable[Identity]) -> frozenset[str]:
    """Return the names of the client's tools that the model can call now. Messages may add or withdraw some."""
    offered = dict(switch for identity in identities for switch in identity.switches)
    return frozenset(name for name in declared.union(offered) if offered.get(name, True))
