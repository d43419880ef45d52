"""Learning from a provider's refusal, so that the same one does not come again."""

from collections.abc import Sequence

from msgspec import structs

from sessions.engine.conditions.meter import Usage
from sessions.engine.history import ranges
from sessions.engine.history.ledger import DroppedThinking
from sessions.engine.history.messages import Message
from sessions.protocols import WIRES
from sessions.protocols.wire import Refusal
from sessions.services.accounts import callers
from sessions.services.archive import events, store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.policy import policies
from sessions.services.proxy import replies
from sessions.services.proxy.requests import Sent
from sessions.services.revisions import plans

GUESS = 0.9  # of a refused size, where the provider does not name its limit


def recover(sent: Sent, refusal: Refusal, hidden: Sequence[Message], now: float) -> Sent | None:
    """Learn from a refusal and shrink the surface. If that changed it, returns the call to prepare again."""
    if refusal.kind == "unknown" or (refusal.kind == "images" and not refusal.limit):
        return None
    with store.editing(sent.session_id) as state:
        branch = replies.branch_of(state, sent)
        changed = _learn(state, branch, sent, refusal, hidden)
    caller = _remember(sent, refusal)
    if refusal.kind != "thinking":
        changed = plans.force(sent.session_id, branch.number, caller, "overflow", now)
    return structs.replace(sent, branch=branch.number, caller=caller) if changed else None


def _learn(state: SessionState, branch: BranchState, sent: Sent, refusal: Refusal, hidden: Sequence[Message]) -> bool:
    """What this branch learns. Returns whether that alone changed its surface."""
    situation = sent.situation
    surface = sent.situation.surface
    if refusal.kind == "thinking":
        made = [
            m for m in (*branch.surface.line, *hidden) if m.role == "assistant" and m.slot not in branch.ledger.dropped
        ]
        thinking = [message for message in made if message.thinking]
        events.log(state, branch.number, "thinking-dropped", "provider_refused", messages=len(thinking))
        state.enter(branch, DroppedThinking(ranges.pack(message.slot for message in made)))
        return bool(thinking)
    if refusal.size:
        branch.meter.calibrate(surface.tokens, Usage(refusal.size))
    if refusal.kind == "too_large":
        branch.route = structs.replace(branch.route, max_bytes=int(surface.size * GUESS))
    elif refusal.kind == "images":
        branch.route = structs.replace(branch.route, max_images=refusal.limit)
    elif not refusal.limit or branch.meter.estimate(surface.tokens) <= refusal.limit:
        branch.route = structs.replace(branch.route, limit=int(branch.meter.estimate(surface.tokens) * GUESS))
    events.log(state, branch.number, "overflow", refusal.kind, situation, stated_limit=refusal.limit)
    return False


def _remember(sent: Sent, refusal: Refusal) -> callers.Caller:
    """What holds for every session on this model. Returns the caller with the settings that include it."""
    user = sent.caller.user_id
    if refusal.window:
        policies.learn(user, sent.upstream, sent.model, window=refusal.window)
    elif refusal.kind == "overflow" and refusal.limit and refusal.limit > 0:
        policies.learn(user, sent.upstream, sent.model, limit=refusal.limit)
    elif refusal.bound and not WIRES[sent.protocol].binds(sent.model):
        policies.learn(user, sent.upstream, sent.model, binds=True)
    return callers.caller(user)
