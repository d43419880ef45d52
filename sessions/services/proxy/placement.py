"""Committing a request to the branch that `engine/history/placement.py` decides on."""

import copy
from collections.abc import Sequence

from msgspec import Struct, structs

from sessions.engine.conditions.cuts import split_steps
from sessions.engine.conditions.meter import Meter
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import Edited, Omitted, Rounds, Unlinked
from sessions.engine.history.matches import Resent
from sessions.engine.history.messages import Message
from sessions.engine.history.placement import Placement, decide, retry
from sessions.engine.history.scope import ForeignEntries, foreign_entries
from sessions.engine.planning import baseline
from sessions.services.archive import scope
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.proxy.arrivals import Arrival
from sessions.services.revisions import lifecycle

SERVER_HELD = "server-held"


class Taken(Exception):
    """Another request with no id has gone on with this session since it was found."""


class Placed(Struct, frozen=True):
    branch: BranchState
    refold_at: int | None = None  # the cut of a fold that had to be withdrawn


def place(state: SessionState, arrival: Arrival) -> Placed:
    """Store the request. Afterwards the branch's history is the request's, position by position."""
    if arrival.envelope.server_held:
        return Placed(_append_held(state, arrival))
    placement = decide(scope.tree(state), arrival)
    if not arrival.thread and placement.case in ("fork", "subagent", "side", "main") and state.editing and state.live:
        raise Taken
    latest = state.branch() if state.branches else None
    branch = _branch_for(state, placement, arrival.protocol, arrival.thread)
    branch.meter.marks = arrival.envelope.marks
    checked = branch.route.checked
    entered = _take_in(state, branch, arrival, placement)
    if latest and latest is not branch and latest.thread == branch.thread and placement.case in ("extend", "edit"):
        baseline.carry_over(latest.meter, latest.history, branch.meter, branch.history)
    if not arrival.thread:
        state.touch(branch).history_hash = arrival.history_hash
    if not checked and state.editing:
        lifecycle.drop_foreign(state, branch)
    ledger = branch.ledger
    in_ledger = any(message.slot in ledger.covered or message.slot in ledger.rounds for message in placement.omitted)
    if not checked or entered or in_ledger or any(placement.moved):
        return Placed(branch, _retract(state, branch, entered, checked))
    return Placed(branch)


def branch_at(state: SessionState, number: int, history: Sequence[Message]) -> BranchState:
    """The branch that ends with this history. If another request has gone on from there, a new one."""
    branch = state.branch(number)
    last = history[-1].slot if history else -1
    length = next((n + 1 for n in reversed(range(branch.length)) if branch.history[n].slot == last), 0)
    if length == branch.length:
        return state.touch(branch)
    return _branch_for(state, retry(scope.tree(state), branch, length), branch.protocol, branch.thread)


def _branch_for(state: SessionState, placement: Placement, protocol: str, thread: str) -> BranchState:
    """The stored branch that the placement stays on, or the new one that it describes."""
    if placement.branch is None:
        return state.add_branch(placement.case, protocol, thread)
    parent = state.branch(placement.branch.number)
    if placement.case in ("extend", "edit"):
        return parent
    slots = [message.slot for message in placement.shared]
    branch = state.add_branch(placement.case, protocol, thread, parent, slots, placement.entries, len(slots))
    if placement.unlinked:
        state.enter(branch, Unlinked(placement.unlinked))
    if placement.continues:
        branch.meter = copy.deepcopy(parent.meter)
        branch.route = structs.replace(parent.route, proven=True)
        branch.head_id = parent.head_id
    elif placement.replaces:  # all that still holds is how the provider counts and caches
        branch.meter = Meter(scale=parent.meter.scale, caches=parent.meter.caches)
    if placement.replaces:
        if placement.continues and state.editing:
            lifecycle.hand_over(state, parent, branch)
        parent.rest()
    return branch


def _take_in(state: SessionState, branch: BranchState, arrival: Arrival, placement: Placement) -> list[Edited]:
    """Store the messages that are new or changed. Returns the edits that it entered."""
    if placement.resent:
        _replace_reply(state, branch, arrival, placement.resent)
    if placement.omitted:
        state.enter(branch, Omitted(tuple(message.slot for message in placement.omitted)))
    start = min([branch.length, *placement.edits])
    stored = dict(enumerate([*branch.history[start:], *placement.moved], start))
    history = branch.history[:start]
    entered = []
    for n in range(start, len(arrival.keys)):
        message = was = stored.get(n)
        if message is None or n in placement.edits:
            message = state.add_message(arrival.fresh(n), arrival.now, history, edits=was)
            if was:
                entered.append(Edited(was.slot, message.seq, placement.edits[n]))
        history.append(message)
    for edit in entered:
        state.enter(branch, edit)
    state.extend(branch, history[branch.length :])
    return entered


def _replace_reply(state: SessionState, branch: BranchState, arrival: Arrival, resent: Resent) -> None:
    """Take the client's form of the last reply. It keeps the hidden rounds only if it says the same."""
    first = resent.stored[0]
    parts = [part for message in resent.stored for part in message.parts]
    state.touch(branch).take_back(len(resent.stored))
    reply = [state.add_message(arrival.fresh(n), first.at, (), None, parts, first.made_on) for n in resent.places]
    slots = tuple(message.slot for message in reply)
    if hidden := branch.ledger.rounds.get(first.slot):
        state.enter(branch, Rounds(slots, hidden) if resent.same_words else Unlinked(slots))
    state.extend(branch, reply)


def _append_held(state: SessionState, arrival: Arrival) -> BranchState:
    """The provider holds some of this history, so only what is new is archived, one request after another."""
    held = (b for b in state.branches.values() if (b.thread, b.protocol) == (SERVER_HELD, arrival.protocol))
    branch = next(held, None) or _branch_for(state, _first_held(state, arrival), arrival.protocol, SERVER_HELD)
    state.changes["server_held"] = True
    answered = arrival.reply.stop
    new = [n for n in range(answered) if arrival.keys[n] not in state.keys]
    if branch.keys[-(len(arrival.keys) - answered) :] != arrival.keys[answered:]:
        new += range(answered, len(arrival.keys))
    for n in new:
        state.extend(branch, [state.add_message(arrival.fresh(n), arrival.now, branch.history)])
    if not arrival.thread:
        for other in state.branches.values():
            state.touch(other).history_hash = arrival.history_hash if other is branch else None
    return branch


def _first_held(state: SessionState, arrival: Arrival) -> Placement:
    """The conversation goes on from its last request that came whole, if there was one."""
    before = scope.tree(state).latest(arrival.thread)
    if before and before.protocol == arrival.protocol:
        return Placement("fork", before, shared=before.history)
    return Placement("subagent" if arrival.parent else "main")


def _retract(state: SessionState, branch: BranchState, entered: list[Edited], checked: bool) -> int | None:
    """Take out of the ledger what no longer fits the client's history. Returns the cut of a fold that went."""
    ledger = branch.ledger
    if not ledger.rounds and not ledger.revisions:
        return None
    foreign = ForeignEntries()
    if not checked or (not branch.thread and any(edit.change != "respelled" for edit in entered)):
        foreign = foreign_entries(scope.tree(state), branch, scope.readable(state, branch))
    rewritten = {edit.slot for edit in entered if edit.change == "rewritten"}
    present = {message.slot for message in branch.history}
    void = set(rewritten)
    linked = [entry for entry in ledger.entries if isinstance(entry, Rounds) and entry.replaces[0] in ledger.rounds]
    for rounds in linked:
        broken = not present.issuperset(rounds.replaces) and not present.isdisjoint(rounds.replaces)
        if broken or rounds in foreign.rounds or not rewritten.isdisjoint(rounds.replaces):
            state.enter(branch, Unlinked(rounds.replaces))
            void.update(rounds.messages)
    if not _folds_hold(branch):
        void |= ledger.covered
    items = items_in(state.messages[slot] for slot in rewritten)
    stale = [
        each for each in ledger.revisions if each in foreign.revisions or lifecycle.hides(each.change, void, items)
    ]
    if not checked and (foreign.rounds or foreign.revisions):
        return lifecycle.withdraw(state, branch, stale, "foreign_text")
    return lifecycle.withdraw(state, branch, stale, "client_edit")


def _folds_hold(branch: BranchState) -> bool:
    """Whether the newest step is still in sight, and no fold stands between a call and its result."""
    covered = branch.ledger.covered
    steps = split_steps(branch.surface.line)[1] if covered else []
    sides = ({message.slot in covered for message in step if message.paired} for step in steps)
    return all(len(each) <= 1 for each in sides) and not any(m.slot in covered for step in steps[-1:] for m in step)
