"""The planner: one function for the live path, the dry run and the simulation."""

from collections.abc import Sequence

from msgspec import structs

from sessions.engine.conditions.budgets import budgets
from sessions.engine.conditions.cuts import Cuts, Selection
from sessions.engine.conditions.kept import deleted_may_go, is_bystander
from sessions.engine.conditions.situation import MARGIN, URGENT, Cause, Decision, Plan, Situation
from sessions.engine.history.ledger import OURS, Applied, Change, Fold
from sessions.engine.history.messages import Message, Texts
from sessions.engine.index import dialogue
from sessions.engine.index.frames import Files, make_fold
from sessions.engine.index.part_texts import Extracts
from sessions.engine.index.tiers import sampled_index
from sessions.engine.index.working_index import working_fold
from sessions.engine.planning.pricing import price_change
from sessions.engine.planning.releases import make_releases

CHARS_PER_TOKEN = 3  # of an index, which is dense with ids and paths
INDEX_SHARE = 0.1  # of the limit, at most
SLIVER = 0.1
DEEP = ("compact", "waste", "cold")
# Strict chat templates want a reply in words between two user messages, and count a kept tool round as none.
BRIDGE = f"{OURS} Folded messages follow."


def plan(
    situation: Situation, cause: Cause, texts: Texts, cut_at: int | None = None, files: Files | None = None
) -> Plan | Decision:
    """A priced revision, or the reason why there is none. `cut_at` is a slot that a person chose to start the tail."""
    if cause == "release":
        return revise(situation, cause, texts)
    selection = choose(situation, cause, cut_at)
    if isinstance(selection, Decision):
        return revise(situation, cause, texts) if _deleted_results(situation) else selection
    policy = situation.policy
    if policy.index == "working":
        selection, fold = working_fold(
            situation, selection, Extracts.around(texts), files, _index_room(situation, selection)
        )
    else:
        chars = _index_chars(situation, selection.tokens)
        body = sampled_index(selection.span, texts, chars, policy.index_line_chars, situation.safeguards)
        fold = make_fold(selection, body, situation.surface.ledger, texts, files, own_tools=situation.own_context_tools)
    return revise(situation, cause, texts, selection, fold)


def choose(situation: Situation, cause: Cause, cut_at: int | None = None) -> Selection | Decision:
    """The first cut that reaches the target and the minimums, or else the deepest that is safe."""
    policy = situation.policy
    cuts = Cuts(situation)
    if cut_at is not None:
        chosen = cuts.before(cut_at)
        valid = chosen is not None and any(cut == chosen for cut, _, _ in cuts.walk(chosen))
        return cuts.select(chosen) if chosen and valid else Decision("no-safe-cut", "nothing_before_cut")
    keep = policy.keep_recent
    least_messages = policy.min_fold_messages
    least_tokens = policy.min_fold_tokens
    if policy.timing == "economic":
        least_tokens = round(budgets(situation).least * situation.meter.scale)
    if cause in URGENT:
        keep = min(keep, policy.emergency_keep_recent)
        least_messages = min(least_messages, policy.emergency_min_fold_messages)
        least_tokens = min(least_tokens, policy.emergency_min_fold_tokens)
    forced = cause in ("limit", "overflow") or situation.over_limit
    if forced or cause in ("person", "compact"):
        least_messages = least_tokens = 1
    excess = _excess(situation, cause)
    must_go = _excess_over_limit(situation) if forced else 0
    deepest = cuts.last(keep)
    best = None
    if policy.timing == "economic":
        deepest = max(deepest, cuts.within(budgets(situation).tail))
    if cause in ("person", "compact") and deepest < cuts.first:
        deepest = cuts.last(min(keep, policy.emergency_keep_recent, 2))
    deepest = min(deepest, cuts.before_expanded())
    for cut, messages, tokens in cuts.walk(cuts.last(1)):
        if cut > deepest and (not forced or (best and best[1] >= must_go)):
            break
        if messages >= least_messages and tokens * situation.meter.scale >= least_tokens:
            best = cut, tokens
            if tokens >= excess:
                break
    if best is None:
        return Decision("no-safe-cut", "below_minimum" if any(cuts.walk(deepest)) else "all_recent")
    return cuts.select(best[0])


def revise(
    situation: Situation, cause: Cause, texts: Texts, selection: Selection | None = None, fold: Fold | None = None
) -> Plan | Decision:
    """Add the releases that share this cache break, and price the whole."""
    surface = situation.surface
    items = _deleted_results(situation) | situation.queued
    if selection:
        items |= _bystanders(selection, texts)
    if selection and items:
        covered = (message for message in surface.line if message.slot in selection.slots)
        items -= {part.item for message in covered for part in message.parts if part.kind != "call"}
    if selection and fold:
        fold = structs.replace(fold, guarded=situation.safeguards, unpaired=_unpaired(surface.line, selection.slots))
    if fold and situation.templated:
        fold = structs.replace(fold, sections=tuple(structs.replace(each, bridge=BRIDGE) for each in fold.sections))
    change = Change(fold, make_releases(situation, items, texts))
    if not fold and not change.releases:
        return Decision("idle", "nothing_to_release")
    after = surface.under(surface.ledger.plus(Applied(0, change)))
    if fold and cause != "person" and after.tokens >= surface.tokens and after.size >= surface.size:
        return Decision("no-safe-cut", "no_saving")
    # If what must stay is over our limit by itself, a sliver folded at every step would only break the cache each time.
    sliver = after.tokens > surface.tokens * (1 - SLIVER) and cause in ("emergency", "limit")
    if sliver and situation.on(after).over_limit:
        return Decision("no-safe-cut", "no_saving")
    return Plan(cause, change, price_change(situation, after), surface.ledger.version)


def _unpaired(line: Sequence[Message], folded: set[int]) -> tuple[str, ...]:
    """The calls to a provider's own tools that it answered in a later reply, of which just one half is folded."""
    calls: dict[str, int] = {}
    parted = []
    for message in line:
        for part in message.parts if message.role == "assistant" else ():
            if part.kind == "call":
                calls[part.call] = message.slot
            elif part.kind == "result" and (calls.get(part.call, message.slot) in folded) != (message.slot in folded):
                parted.append(part.call)
    return tuple(parted)


def _index_room(situation: Situation, selection: Selection) -> int:
    """The most that the working index may take. A large newest input comes before it."""
    most = budgets(situation).index
    if limit := situation.thresholds.limit:
        rest = situation.surface.tokens - selection.tokens - situation.surface.ledger.fold_tokens
        most = min(most, int(limit * MARGIN / situation.meter.scale) - rest)
    return most


def _deleted_results(situation: Situation) -> set[int]:
    """Large results that make room when they must: their steps stay for what was said, which no index can quote."""
    pieces = situation.surface.pieces if deleted_may_go(situation) else []
    deleted = (piece for piece in pieces[:-1] if piece.message and piece.message.deleted)
    return {part.item for piece in deleted for part in situation.surface.shown(piece) if is_bystander(part)}


def _bystanders(selection: Selection, texts: Texts) -> set[int]:
    """Large results that stay only because they share a step with something that must, and in which nobody speaks."""
    parts = [part for message in selection.kept if not message.deleted for part in message.parts]
    needed = {part.call for part in parts if part.instructs}
    large = {p.item for p in parts if is_bystander(p) and p.call not in needed}
    said = dialogue.entries(selection.kept, selection.kept, Extracts.around(texts)) if large else []
    return large - {entry.part.item for entry in said}


def _index_chars(situation: Situation, span_tokens: int | None = None) -> int:
    """The policy's budget, less for a small window or a span that the index would not shrink."""
    caps = [situation.policy.index_max_chars]
    if situation.thresholds.limit:
        caps.append(int(situation.thresholds.limit * INDEX_SHARE / situation.meter.scale * CHARS_PER_TOKEN))
    if span_tokens is not None:
        caps.append(span_tokens * CHARS_PER_TOKEN // 3)
    return min(caps)


def _index_growth(situation: Situation) -> float:
    working = situation.policy.index == "working"
    most = budgets(situation).index if working else _index_chars(situation) / CHARS_PER_TOKEN
    return most - situation.surface.ledger.fold_tokens


def _excess(situation: Situation, cause: Cause) -> float:
    """Tokens, on our scale, that a span must hold to reach the target."""
    size = situation.size
    if size <= situation.thresholds.target or cause in DEEP or (situation.over_limit and not situation.tight_on_tokens):
        return float("inf")  # the target says nothing about this fold, so it goes as deep as it may
    return (size - situation.thresholds.target) / situation.meter.scale + _index_growth(situation)


def _excess_over_limit(situation: Situation) -> float:
    """Tokens that must go even from the recent messages, for the request to fit with some room."""
    room = MARGIN * 0.9 / max(situation.fullness, MARGIN)
    return situation.surface.tokens * (1 - room) + _index_growth(situation)
