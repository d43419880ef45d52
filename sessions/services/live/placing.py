"""Putting a request's history on a branch: the one that it extends, or a new one that leaves the nearest."""

import copy
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from sessions.engine import ranges
from sessions.engine.align import Alignment, align
from sessions.engine.cuts import split_steps
from sessions.engine.ledger import TIMELESS, Applied, Edited, Rounds
from sessions.engine.messages import Message, label
from sessions.engine.meter import Meter
from sessions.models import Branch
from sessions.protocols.setups import TITLES
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.live.arrivals import Arrival
from sessions.services.revising import revisions

Kind = Branch.Kind
CANDIDATES = 32
SERVER_HELD = "server-held"


class Match(Struct):
    branch: BranchState
    alignment: Alignment
    paired: int
    shared: int  # leading messages that stand where the branch has them, edited or not
    extends: bool
    edited: bool = False


def place(state: SessionState, arrival: Arrival) -> BranchState:
    """Afterwards the branch's history is the request's, position by position."""
    if arrival.envelope.server_held:
        return _append_held(state, arrival)
    match = best_match(state, arrival)
    if match is None:
        branch = _root(state, arrival)
        _take_in(state, branch, arrival, [None] * len(arrival.keys))
        return branch
    branch, alignment = match.branch, match.alignment
    if match.edited:
        _rescue_rewritten(branch, arrival, alignment)
        match = _match(branch, arrival, alignment)
    if not match.extends and not _amend_reply(state, arrival, match):
        branch = _leave(state, arrival, match)
    _take_in(state, branch, arrival, alignment, match.edited)
    if match.paired > match.shared and not _ledger_holds(branch):
        branch = fork(state, branch, branch.length, Kind.COMPACTION, afresh=True)
    return branch


def best_match(state: SessionState, arrival: Arrival) -> Match | None:
    keys, best = arrival.keys, None
    branches = [b for b in state.branches.values() if b.protocol == arrival.wire.NAME and b.thread != SERVER_HELD]
    branches.sort(key=lambda b: (b.thread == arrival.thread, b.kind != Kind.SIDE, b.active_at, b.number), reverse=True)
    for branch in branches[:CANDIDATES]:
        length, same_thread = branch.length, branch.thread == arrival.thread
        if keys[:length] == branch.keys:
            match = Match(branch, [*branch.history, *[None] * (len(keys) - length)], length, length, same_thread)
        else:
            match = _match(branch, arrival, align(branch.history, arrival.identities))
        if best is None or (match.paired, match.extends) > (best.paired, best.extends):
            best = match
        else:
            branch.rest()
        unpaired = range(best.shared, len(keys))
        if best.extends and not any(best.alignment[n] is None and keys[n] in state.keys for n in unpaired):
            break
    return best if best and any(message and message.role != "system" for message in best.alignment) else None


def fork(
    state: SessionState,
    parent: BranchState,
    length: int,
    kind: str,
    thread: str | None = None,
    realigned: bool = False,
    afresh: bool = False,
) -> BranchState:
    """A branch that shares `length` messages and the ledger made by then; if `realigned`, the whole ledger.

    `afresh` leaves out its revisions and hidden rounds.
    """
    left = parent.history[length].slot if length < parent.length and not realigned else len(state.messages)
    seqs = [
        seq
        for seq in ranges.unpack(parent.entry_seqs)
        if state.entry_ats[seq] <= left or isinstance(state.entries[seq], TIMELESS)
        if not (afresh and isinstance(state.entries[seq], Applied | Rounds))
    ]
    slots = [message.slot for message in parent.history[:length]]
    thread = parent.thread if thread is None else thread
    branch = state.add_branch(kind, parent.protocol, thread, parent, slots, seqs, length)
    branch.meter, branch.route, branch.head_id = copy.deepcopy(parent.meter), parent.route, parent.head_id
    if kind == Kind.COMPACTION:
        branch.meter.compacted = 0
    if thread == parent.thread and state.editing:
        revisions.hand_over(state, parent, branch)
    parent.rest()
    return branch


def _match(branch: BranchState, arrival: Arrival, alignment: Alignment) -> Match:
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(alignment, branch.history, strict=False)))
    extends = shared == branch.length and branch.thread == arrival.thread
    edited = any(old and old.key != key for old, key in zip(alignment, arrival.keys, strict=True))
    return Match(branch, alignment, sum(old is not None for old in alignment), shared, extends, edited)


def _rescue_rewritten(branch: BranchState, arrival: Arrival, alignment: Alignment) -> None:
    """Words rewritten inside a fold, not merely pruned, are new to the model, so they must not take a folded place."""
    for n, old in enumerate(alignment):
        folded = old and old.key != arrival.keys[n] and old.slot in branch.ledger.covered
        if old and folded and old.role != "assistant" and not old.paired and _tokens(arrival, n) * 2 > old.tokens:
            alignment[n] = None


def _tokens(arrival: Arrival, position: int) -> int:
    return sum(part.tokens for part in arrival.fresh(position).parts)


def _amend_reply(state: SessionState, arrival: Arrival, match: Match) -> bool:
    """Take the client's form of the last reply, if it has another shape than ours but makes the same calls."""
    branch = match.branch
    ours = list(takewhile(lambda message: message.made_on, reversed(branch.history)))[::-1]
    start = branch.length - len(ours)
    theirs = list(takewhile(lambda n: arrival.identities[n].role == "assistant", range(start, len(arrival.keys))))
    if not ours or not theirs or match.shared < start or branch.thread != arrival.thread:
        return False
    parts = [part for message in ours for part in message.parts]
    if {p.call for p in parts if p.call} != {p.call for n in theirs for p in arrival.fresh(n).parts if p.call}:
        return False
    state.touch(branch).take_back(start)
    amended = [state.add_message(arrival.fresh(n), ours[0].at, (), None, parts, ours[0].made_on) for n in theirs]
    if hidden := branch.ledger.rounds.get(ours[0].slot):
        state.enter(branch, Rounds(tuple(message.slot for message in amended), hidden))
    match.alignment[start:] = [*amended, *[None] * (len(arrival.keys) - start - len(amended))]
    return True


def _leave(state: SessionState, arrival: Arrival, match: Match) -> BranchState:
    realigned = match.paired > match.shared
    if arrival.thread != match.branch.thread:
        kind = Kind.SUBAGENT if arrival.client.parent else Kind.FORK
    else:
        kind = Kind.COMPACTION if realigned else Kind.RETRY if match.shared == len(arrival.keys) else Kind.REWIND
    return fork(state, match.branch, match.shared, kind, arrival.thread, realigned)


def _root(state: SessionState, arrival: Arrival) -> BranchState:
    """A history that shares nothing with any other."""
    protocol, thread, parent = arrival.wire.NAME, arrival.thread, label(arrival.client.parent)
    latest = {b.thread: b for b in sorted(state.branches.values(), key=lambda b: b.active_at) if b.kind != Kind.SIDE}
    before = latest.get(thread)
    # The known agents' own conversations always have tools.
    if not arrival.own_tools and (arrival.agent in TITLES or (before and before.ledger.tools)):
        return state.add_branch(Kind.SIDE, protocol, thread)
    if before is None:
        return state.add_branch(Kind.SUBAGENT if parent else Kind.MAIN, protocol, thread, latest.get(parent or thread))
    # After compacting, a client comes back with much the same system prompt and tools.
    if not 0.7 <= (arrival.head.tokens + 100) / (before.route.head.tokens + 100) <= 1.4 and before.route.model:
        return state.add_branch(Kind.SUBAGENT, protocol, thread, before)
    branch = state.add_branch(Kind.COMPACTION, protocol, thread, before)
    branch.meter = Meter(scale=before.meter.scale, caches=before.meter.caches)
    return branch


def _append_held(state: SessionState, arrival: Arrival) -> BranchState:
    """Such requests bring only their new messages, which are archived one after another."""
    held = (b for b in state.branches.values() if (b.thread, b.protocol) == (SERVER_HELD, arrival.wire.NAME))
    branch = next(held, None) or state.add_branch(Kind.SIDE, arrival.wire.NAME, SERVER_HELD)
    state.changes["server_held"] = True
    if branch.keys[-len(arrival.keys) :] != arrival.keys:
        for n in range(len(arrival.keys)):
            state.extend(branch, [state.add_message(arrival.fresh(n), arrival.now, branch.history)])
    return branch


def _take_in(
    state: SessionState, branch: BranchState, arrival: Arrival, alignment: Alignment, edited: bool = False
) -> None:
    start = 0 if edited else branch.length
    history, edits = branch.history[:start], []
    for n in range(start, len(alignment)):
        message = alignment[n]
        if message is None or message.key != arrival.keys[n]:
            was, message = message, state.add_message(arrival.fresh(n), arrival.now, history, edits=message)
            edits += [Edited(was.slot, message.seq)] if was else []
        history.append(message)
    for edit in edits:
        state.enter(branch, edit)
    state.extend(branch, history[branch.length :])


def _ledger_holds(branch: BranchState) -> bool:
    """Whether the client's changes left each hidden round's reply whole, and no fold between a call and its result."""
    covered, slots = branch.ledger.covered, {message.slot for message in branch.history}
    replies = (entry.replaces for entry in branch.ledger.entries if isinstance(entry, Rounds))
    if not all(slots.issuperset(reply) or slots.isdisjoint(reply) for reply in replies):
        return False
    return all(_one_side(step, covered) for step in split_steps(branch.surface.line)[1])


def _one_side(step: Sequence[Message], covered: frozenset[int]) -> bool:
    return len({message.slot in covered for message in step if message.paired}) <= 1
