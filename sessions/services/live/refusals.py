"""Learning from a provider's refusal, so that the same one does not come again."""

from collections.abc import Sequence

from msgspec import structs

from sessions.engine import ranges
from sessions.engine.ledger import DroppedThinking
from sessions.engine.messages import Message
from sessions.engine.meter import Usage
from sessions.protocols.wire import Refusal
from sessions.services.archive import events
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.live.arrivals import Arrival
from sessions.services.live.sending import Sent
from sessions.services.policy import policies
from sessions.services.users import people

GUESS = 0.9  # of a refused size, where the provider does not name its limit


def learn(state: SessionState, branch: BranchState, sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> bool:
    """What this branch learns. Returns whether that alone changed its surface."""
    situation, surface = sent.situation, sent.situation.surface
    if refusal.kind == "thinking":
        replies = [
            m for m in (*branch.surface.line, *hidden) if m.role == "assistant" and m.slot not in branch.ledger.dropped
        ]
        thinking = [message for message in replies if message.thinking]
        events.log(state, branch.number, "thinking-dropped", "provider_refused", messages=len(thinking))
        state.enter(branch, DroppedThinking(ranges.pack(message.slot for message in replies)))
        return bool(thinking)
    if refusal.size:
        branch.meter.calibrate(surface.tokens, Usage(refusal.size))
    if refusal.kind == "too_large":
        branch.route = structs.replace(branch.route, max_bytes=int(surface.size * GUESS))
    elif not refusal.limit or branch.meter.estimate(surface.tokens) <= refusal.limit:
        branch.route = structs.replace(branch.route, limit=int(branch.meter.estimate(surface.tokens) * GUESS))
    events.log(state, branch.number, "overflow", refusal.kind, situation, stated_limit=refusal.limit)
    return False


def remember(arrival: Arrival, refusal: Refusal) -> people.Caller:
    """What holds for every session on this model. Returns the caller with the settings that include it."""
    user = arrival.caller.user_id
    if refusal.window:
        policies.learn(user, arrival.upstream, arrival.model, window=refusal.window)
    elif refusal.kind == "overflow" and refusal.limit and refusal.limit > 0:
        policies.learn(user, arrival.upstream, arrival.model, limit=refusal.limit)
    elif refusal.bound and not arrival.wire.binds(arrival.model):
        policies.learn(user, arrival.upstream, arrival.model, binds=True)
    return people.caller(user)
