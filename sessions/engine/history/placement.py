"""Where a request belongs among a session's branches. This decides, and changes nothing.

The first case that applies wins. Only the first two stay on a stored branch; the others start a new one.

| Case       | The request                                               | Its branch has                         |
|------------|-----------------------------------------------------------|----------------------------------------|
| extend     | begins with all of a branch, unchanged                    | all that it had                        |
| edit       | reaches a branch's end, with messages changed or left out | the same, and the changes              |
| compaction | is proven to take the place of a branch                   | the ledger, if it keeps any message    |
| retry      | is a branch's beginning, and no more                      | the ledger as it was where it leaves   |
| rewind     | leaves a branch before its end, and goes another way      | the same                               |
| fork       | begins exactly as another thread's branch does            | what was derived from that prefix only |
| subagent   | does the same, and names a parent thread                  | the same                               |

Any other request starts from nothing, and `_unrelated` gives its branch a kind. `services/proxy/intake.py` then
stores the request. The branch that a rewind leaves stays archived as it is.
"""

from typing import Literal

from msgspec import Struct

from sessions.engine.history import compactions, matches, ranges, scope
from sessions.engine.history.alignment import Alignment, common_prefix
from sessions.engine.history.branches import COMPARED_BRANCHES, Incoming, Line, Tree, latest_first
from sessions.engine.history.edits import Edit
from sessions.engine.history.ledger import TIMELESS, Rounds
from sessions.engine.history.matches import Match, Resent
from sessions.engine.history.messages import Message, clean

Case = Literal["extend", "edit", "compaction", "retry", "rewind", "fork", "subagent", "side", "main"]
HEAD_GROWTH = (0.7, 1.4)  # one agent's system prompt and tools change by less between requests
HEAD_SLACK = 100  # tokens, so that two very short ones count as alike


class Placement(Struct, frozen=True):
    case: Case  # and the kind of a new branch
    branch: Line | None = None  # that the request stays on, or the new branch's parent
    # For a new branch:
    shared: list[Message] = []  # the parent's messages that it begins with
    moved: Alignment = []  # for each message after those, the stored one that it is, if any
    entries: list[int] = []  # the seqs of the ledger entries that it inherits
    unlinked: tuple[int, ...] = ()  # the slots of replies that come without their hidden rounds
    continues: bool = False  # it goes on from the parent's prompt, so the parent's measurements hold
    replaces: bool = False  # the client has left the parent for it
    # What the client changed:
    edits: dict[int, Edit] = {}  # by place in the request
    omitted: list[Message] = []
    resent: Resent | None = None


def decide(tree: Tree, request: Incoming) -> Placement:
    find = matches.with_id if request.thread else matches.without_id
    match = find(tree, request)
    if match and match.branch.thread != request.thread:  # an imported log, which is only forked from
        match = None
    return (
        _extend_or_edit(tree, request, match)
        or _compaction(tree, request, match)
        or _retry_or_rewind(tree, request, match)
        or _fork_or_subagent(tree, request)
        or _unrelated(tree, request)
    )


def _extend_or_edit(tree: Tree, request: Incoming, match: Match | None) -> Placement | None:
    if not match:
        return None
    if match.extends and match.whole:
        return Placement("extend", match.branch)
    if match.extends:
        return Placement("edit", match.branch, edits=match.edits, omitted=match.omitted)
    resent = matches.resent_reply(tree, request, match)
    if not resent or not _makes_same_calls(request, resent):
        return None
    edits = {n: edit for n, edit in match.edits.items() if n < resent.places[0]}
    omitted = [message for message in match.omitted if message not in resent.stored]
    return Placement("edit", match.branch, edits=edits, omitted=omitted, resent=resent)


def _makes_same_calls(request: Incoming, resent: Resent) -> bool:
    made = {part.call for message in resent.stored for part in message.parts if part.call}
    return made == {clean(block.call) for n in resent.places for block in request.parsed(n).blocks if block.call}


def _compaction(tree: Tree, request: Incoming, match: Match | None) -> Placement | None:
    parent = compactions.compacted(tree, request, match)
    if not parent:
        return None
    if not match or match.branch is not parent:
        match = matches.compare(parent, request)
        matches.find_edits(tree, request, match)
    if not match.paired:
        return Placement("compaction", parent, replaces=True)
    if match.paired == match.shared:
        return _leave(tree, match, "compaction", match.last_slot)
    return _leave(tree, match, "compaction", max(message.slot for message in parent.history))


def _retry_or_rewind(tree: Tree, request: Incoming, match: Match | None) -> Placement | None:
    if not match:
        return None
    last = match.last_slot
    if any(message.role == "assistant" and message.slot < last for message in match.omitted):
        return None  # it has only an excerpt of the branch, as a sub-agent may be handed one
    if match.shared == len(request.keys):
        return _leave(tree, match, "retry", last)
    return _leave(tree, match, "rewind", last)


def _leave(tree: Tree, match: Match, case: Case, last_slot: int) -> Placement:
    """A branch that the client goes on with instead of the matched one, and that keeps it up to `last_slot`."""
    return Placement(
        case,
        match.branch,
        shared=match.branch.history[: match.shared],
        moved=match.alignment[match.shared :],
        entries=_entries_until(tree, match.branch, last_slot),
        continues=True,
        replaces=True,
        edits=match.edits,
        omitted=match.omitted if match.extends else [],
    )


def retry(tree: Tree, branch: Line, length: int) -> Placement:
    """A new branch with the first `length` messages of this one."""
    shared = branch.history[:length]
    entries = _entries_until(tree, branch, max((message.slot for message in shared), default=-1))
    return Placement("retry", branch, shared=shared, entries=entries, continues=True, replaces=True)


def _entries_until(tree: Tree, branch: Line, last_slot: int) -> list[int]:
    """Returns the ledger entries that a branch inherits if it leaves this one after `last_slot`.

    Those are the ones made before this branch went past that slot, so a later fold stays behind, and the `TIMELESS`.
    """
    left = tree.first_after(branch, last_slot)
    seqs = ranges.unpack(branch.entry_seqs)
    return [seq for seq in seqs if tree.entry_ats[seq] <= left or isinstance(tree.entries[seq], TIMELESS)]


def _fork_or_subagent(tree: Tree, request: Incoming) -> Placement | None:
    parent, length = longest_prefix(tree, request)
    if not parent or (request.thread and parent.thread == request.thread):
        return None  # a branch of its own thread that it did not match may be another conversation's
    return fork(tree, parent, length, "subagent" if request.parent else "fork")


def fork(tree: Tree, parent: Line, length: int, case: Case = "fork", rounds: bool = True) -> Placement:
    """Another conversation that begins with the parent's first `length` messages.

    Without `rounds`, hidden rounds stay behind, as they must where it is not clear whose reply this is.
    """
    shared = parent.history[:length]
    entries = scope.derived_from_prefix(tree, parent, length, rounds)
    inherited = (tree.entries[seq] for seq in entries)
    kept = {slot for entry in inherited if isinstance(entry, Rounds) for slot in entry.replaces}
    lost = tuple(m.slot for m in shared if m.slot in parent.ledger.rounds and m.slot not in kept)
    return Placement(case, parent, shared=shared, entries=entries, unlinked=lost, continues=True)


def longest_prefix(tree: Tree, request: Incoming) -> tuple[Line | None, int]:
    """Returns the branch that shares the most leading messages with the request, and how many.

    A prefix without a reply in it does not count, since many conversations open alike.
    """
    branches = [branch for branch in tree.branches.values() if branch.protocol == request.protocol]
    recent = latest_first(branches)[:COMPARED_BRANCHES]
    prefixes = ((branch, common_prefix(branch.history, request.identities)) for branch in recent)
    branch, length = max(prefixes, key=lambda prefix: prefix[1], default=(None, 0))
    if any(identity.role == "assistant" for identity in request.identities[:length]):
        return branch, length
    return None, 0


def _unrelated(tree: Tree, request: Incoming) -> Placement:
    """An empty branch. Its kind decides how the session's page shows it, and never lets it read its parent."""
    before = tree.latest(request.thread)
    # The known agents' own conversations always have tools.
    if not request.own_tools and (request.known_agent or (before and before.ledger.tools)):
        return Placement("side")
    if not before and request.parent:
        return Placement("subagent", tree.latest(request.parent))
    if not before:
        return Placement("main")
    growth = (request.head.tokens + HEAD_SLACK) / (before.route.head.tokens + HEAD_SLACK)
    if before.route.model and not HEAD_GROWTH[0] <= growth <= HEAD_GROWTH[1]:
        return Placement("subagent", before)
    return Placement("fork", before, replaces=True)
