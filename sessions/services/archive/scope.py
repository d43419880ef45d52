"""A stored session as the engine's `Tree`, with the few facts that its rules need from the database."""

import threading
from collections.abc import Iterator
from functools import partial

from cachetools import LRUCache, cached

from sessions.engine.history import compactions, ranges, scope
from sessions.engine.history.branches import Tree
from sessions.models import Branch, Request, Revision
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState


def tree(state: SessionState) -> Tree:
    return Tree(
        branches=state.branches,
        messages=state.messages,
        entries=state.entries,
        entry_ats=state.entry_ats,
        keys=state.keys,
        texts=state.archive,
        live=state.live,
        is_awaited=partial(_is_awaited, state),
        is_proven=partial(_is_proven, state),
        planned_after=partial(_planned_after, state),
    )


def readable(state: SessionState, branch: BranchState) -> frozenset[int]:
    """The seqs of the messages that the branch may read."""
    return scope.readable(tree(state), branch)


def compacted_from(state: SessionState, branch: BranchState) -> Iterator[BranchState]:
    """The branches that the client's compactions took this one from, latest first. For people: no proof is asked."""
    return (state.branch(earlier.number) for earlier in tree(state).compacted_from(branch))


@cached(LRUCache(1024), key=lambda state, branch: (state.id, state.epoch, branch.number), lock=threading.Lock())
def compacted_tokens(state: SessionState, branch: BranchState) -> int:
    """The tokens that those compactions took out, on the provider's scale. It is settled once a branch starts."""
    tokens = 0.0
    counted = set[int]()
    for earlier in compacted_from(state, branch):
        counted = counted or set(ranges.unpack(branch.path))
        slots = set(ranges.unpack(earlier.path)) - counted
        tokens += earlier.meter.scale * sum(state.messages[slot].tokens for slot in slots)
        counted |= slots
    return round(tokens)


def _is_awaited(state: SessionState, number: int) -> bool:
    branch = state.branch(number)
    return Request.objects.filter(branch_id=branch.id, length=branch.length, status=Request.PENDING).exists()


def _is_proven(state: SessionState, number: int) -> bool:
    branch = state.branch(number)
    if branch.kind != Branch.Kind.COMPACTION:
        return False
    return branch.route.proven or not branch.route.live or _is_earlier_proven(state, branch)


@cached(LRUCache(4096), key=lambda state, branch: (state.id, state.epoch, branch.number), lock=threading.Lock())
def _is_earlier_proven(state: SessionState, branch: BranchState) -> bool:
    """Whether there is proof of a compaction that 0.2.0 stored without asking for any."""
    first = Request.objects.filter(branch_id=branch.id).order_by("pk").first()
    if first is None or first.imported:  # an agent's log says where it compacted
        return first is not None
    return compactions.opens_with_summary(tree(state), branch, first.length)


def _planned_after(state: SessionState, number: int) -> dict[int, int]:
    ledgers = {each.id: each.entry_seqs for each in state.branches.values()}
    numbers = [applied.revision for applied in state.branch(number).ledger.revisions]
    rows = Revision.objects.filter(session_id=state.id, number__in=numbers).values_list("number", "branch", "entries")
    return {revision: max(ranges.unpack(ledgers[pk])[:entries], default=-1) for revision, pk, entries in rows}
