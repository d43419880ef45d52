"""Replaying stored sessions under several policies, side by side. Nothing is written."""

from collections.abc import Iterator, Mapping, Sequence

from django.conf import settings
from msgspec import Struct, structs

from sessions.engine.gists import Gists
from sessions.engine.messages import Head, Message
from sessions.engine.meter import HIGHEST_SCALE, LOWEST_SCALE
from sessions.engine.policy import resolve
from sessions.engine.simulate import Outcome, Recording, simulate
from sessions.engine.thresholds import Bounds
from sessions.models import Branch, Request, Session
from sessions.services.archive import contents, situations, store
from sessions.services.archive.state import SessionState
from sessions.services.live import requests
from sessions.services.policy import catalog, policies
from sessions.services.users import people

Policies = Mapping[str, Mapping[str, object] | None]  # settings by label; None is the policy that the session has now
LEAST_GROWTH = 5_000  # tokens; over less, two requests say little about the provider's scale


class Comparison(Struct, frozen=True):
    session: Session
    outcomes: dict[str, Outcome]


def simulate_session(session: Session, candidates: Policies) -> Comparison:
    """Raises InvalidPolicy. Every policy meets the same prices and limits: those that the session has now."""
    current = policies.resolved(people.caller(session.owner_id), session.model, session.pk)
    resolved = {
        label: current if values is None else resolve([("simulation", policies.validate(values))])
        for label, values in candidates.items()
    }
    lines = recordings(session)
    return Comparison(session, {label: simulate(lines, policy) for label, policy in resolved.items()})


def recordings(session: Session) -> list[Recording]:
    """The main conversation, through the client's own compactions, and then each sub-agent's."""
    caller = people.caller(session.owner_id)
    answered = session.requests.filter(status=200)
    used = set(answered.values_list("branch__number", flat=True))
    with store.reading(session.pk) as state:
        gists, numbers = Gists(state.archive), list(_lines(state, used))
        lines = [(situations.freeze(state, state.branch(n), caller), state.branch(n).head_id) for n in numbers]
    sizes: dict[int, list[tuple[int, int, int]]] = {}
    counted = answered.filter(estimated=False, purpose=Request.Purpose.STEP).order_by("length")
    for branch, length, unfolded, prompt in counted.values_list("branch__number", "length", "unfolded", "prompt"):
        sizes.setdefault(branch, []).append((length, unfolded, prompt))
    found, replayed = [], set[int]()
    for snapshot, head_id in lines:
        situation, route, history = snapshot.situation, snapshot.route, snapshot.surface.history
        meter, known = situation.meter, sizes.get(snapshot.branch, [])
        # A live request brought its head, and the meter has its scale.
        head, scale = _calibrated(route.head, history, [] if route.live else known, meter.scale)
        ttl, slots = settings.FOLDCTL_CACHE_TTL or meter.ttl, {message.slot for message in history}
        found.append(
            Recording(
                history=history,
                texts=gists,
                branch=snapshot.branch,
                inherited=frozenset(slots & replayed),
                head=head,
                system=contents.head_text(head_id),
                bounds=_as_shown(situation.bounds, max((prompt for _, _, prompt in known), default=0)),
                prices=catalog.prices(route.model, situation.policy, 0, session.active_at.timestamp(), ttl),
                ttl=ttl,
                caches=meter.caches or not known,
                long_lives=meter.long_lives or route.model.startswith("claude-"),
                binds=route.binds,
                scale=scale,
                tools_tokens=requests.context_tools(snapshot.protocol).tokens,
            )
        )
        replayed |= slots
    return found


def _lines(state: SessionState, used: set[int]) -> Iterator[int]:
    """Of a branch and a retry or rewind of it, only the one that the agent went on with."""
    branches, dropped = [branch for branch in state.branches.values() if branch.number in used], set[int]()
    for child in branches:
        if child.parent is not None and child.kind in (Branch.Kind.RETRY, Branch.Kind.REWIND):
            dropped.add(min(state.branch(child.parent), child, key=lambda branch: branch.active_at).number)
    for branch in sorted(branches, key=lambda branch: (branch.aside, branch.number)):
        if branch.number not in dropped:
            yield branch.number


def _calibrated(
    head: Head, history: Sequence[Message], sizes: list[tuple[int, int, int]], scale: float
) -> tuple[Head, float]:
    """Most logs leave out the system prompt and tools. Recorded usage shows their size, and the provider's scale."""
    if not sizes:
        return head, scale
    (start, first, _), (end, last, _) = sizes[0], sizes[-1]
    before, growth = (sum(message.tokens for message in part) for part in (history[:start], history[start:end]))
    scale = min(max((last - first) / growth, LOWEST_SCALE), HIGHEST_SCALE) if growth >= LEAST_GROWTH else 1.0
    return structs.replace(head, tokens=max(head.tokens, round(first / scale) - before)), scale


def _as_shown(bounds: Bounds, largest: int) -> Bounds:
    """A line that the session's own prompts passed did not hold for it: some accounts have a longer window."""
    if bounds.window and largest > bounds.window:
        return structs.replace(bounds, window=None, client_line=None)
    return structs.replace(bounds, client_line=None) if largest > (bounds.client_line or largest) else bounds
