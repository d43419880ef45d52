"""What has become of each item on a branch, and what a queued one waits for."""

from collections.abc import Iterator

from msgspec import Struct

from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import item_id
from sessions.engine.history.messages import Message, Part
from sessions.engine.history.ranges import unpack
from sessions.engine.planning.releases import releases_due


class ItemState(Struct, frozen=True):
    id: str
    display_id: str  # with the R of a released item
    state: str  # available, queued, released, folded or summarized
    wait: str = (
        ""  # awaiting_step_boundary, awaiting_payback, awaiting_approval, protocol_protection, paused or mode_off
    )


class States:
    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.ledger = situation.surface.ledger
        self.summarized = {slot for fold in self.ledger.tiers.values() if fold.summary for slot in unpack(fold.span)}
        mode = situation.policy.mode
        due = "awaiting_step_boundary" if releases_due(situation) else "awaiting_payback"
        automatic = "paused" if situation.paused else due
        self.wait = {"auto": automatic, "review": "awaiting_approval", "off": "mode_off"}[mode]

    def of(self, message: Message, part: Part) -> ItemState:
        name = item_id(message.role, part)
        ledger = self.ledger
        # An attachment inside a result shares that result's fate.
        owners = {
            part.item,
            *(p.item for p in message.parts if p.kind == "result" and part.call and p.call == part.call),
        }
        if message.slot in ledger.covered:
            return ItemState(name, name, "summarized" if message.slot in self.summarized else "folded")
        if not owners.isdisjoint(ledger.released):
            return ItemState(name, item_id(message.role, part, released=True), "released")
        if not owners.isdisjoint(ledger.queued):
            bound = message.role == "assistant" and part.kind != "call"
            return ItemState(name, name, "queued", "protocol_protection" if bound else self.wait)
        return ItemState(name, name, "available")

    def newest_first(self) -> Iterator[tuple[Message, int]]:
        """Each item of the branch once, as a message and the place of its part there: a result rather than its call."""
        seen = {0}
        for message in reversed(self.situation.surface.line):
            for place in reversed(range(len(message.parts))):
                if message.parts[place].item not in seen:
                    seen.add(message.parts[place].item)
                    yield message, place
