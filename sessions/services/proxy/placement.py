"""Putting a request's history on a branch: the one that it extends, or a new one that leaves the nearest."""

import copy
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from msgspec import Struct, field, structs

from sessions.agents import speakers
from sessions.agents.clients import TITLES
from sessions.engine.conditions.cuts import split_steps
from sessions.engine.conditions.meter import Meter
from sessions.engine.history import edits, ranges
from sessions.engine.history.alignment import Alignment, align
from sessions.engine.history.edits import Edit
from sessions.engine.history.items import items_in
from sessions.engine.history.ledger import TIMELESS, Edited, Omitted, Rounds, Unlinked
from sessions.engine.history.messages import Block, Message, label, last_reply
from sessions.models import Branch, Request
from sessions.services.archive import scope, summaries
from sessions.services.archive.branches import BranchState
from sessions.services.archive.state import SessionState
from sessions.services.proxy import forks
from sessions.services.proxy.arrivals import Arrival
from sessions.services.proxy.forks import Prefix
from sessions.services.revisions import lifecycle

Kind = Branch.Kind
SERVER_HELD = "server-held"


class Taken(Exception):
    """Another request with no id has gone on with this session since it was found."""


class Match(Struct):
    """A request against one branch."""

    branch: BranchState
    alignment: Alignment
    paired: int
    identical: int
    shared: int  # leading messages that stand where the branch has them, edited or not
    reaches_end: bool  # the request has the branch's last message
    inserts: bool = False  # and new ones among the old
    edits: dict[int, Edit] = field(default_factory=dict)  # by place in the request, once `_compare` has run

    @property
    def extends(self) -> bool:
        return self.reaches_end and not self.inserts

    @property
    def whole(self) -> bool:
        return self.identical == self.branch.length

    @property
    def omitted(self) -> list[Message]:
        if self.paired == self.branch.length:
            return []
        present = {message.slot for message in self.alignment if message}
        return [message for message in self.branch.history if message.slot not in present]


class Placed(Struct, frozen=True):
    branch: BranchState
    refold_at: int | None = None  # the cut of a fold that had to be withdrawn


def place(state: SessionState, arrival: Arrival) -> Placed:
    """Afterwards the branch's history is the request's, position by position."""
    if arrival.envelope.server_held:
        return Placed(_append_held(state, arrival))
    match = _best_match(state, arrival) if arrival.thread else continuation(state, arrival)
    if not match and not arrival.thread and state.editing and state.live:
        raise Taken
    if match and match.branch.thread != arrival.thread:
        match = None
    if match and not match.extends:
        _amend_reply(state, arrival, match)
    if match and match.extends:
        branch = match.branch
    else:
        branch, match = _leave(state, arrival, match)
    checked = branch.route.checked
    omitted = match.omitted if match.extends else []
    entered = _take_in(state, branch, arrival, match, omitted)
    if not arrival.thread:
        state.touch(branch).history_hash = arrival.history_hash
    if not checked and state.editing:
        lifecycle.drop_foreign(state, branch)
    ledger = branch.ledger
    realigned = not match.extends and match.paired > match.shared
    in_ledger = any(message.slot in ledger.covered or message.slot in ledger.rounds for message in omitted)
    if checked and not (entered or realigned or in_ledger):
        return Placed(branch)
    return Placed(branch, _retract(state, branch, entered, checked))


def continuation(state: SessionState, arrival: Arrival) -> Match | None:
    """For a request with no id: a branch whose latest exchange it presents whole, or only with parts taken out."""
    for branch in _recent(state, arrival):
        match = _match(branch, arrival)
        if match.whole:
            awaited = branch.length == len(arrival.keys) and _is_awaited(state, branch)
            if not awaited and (arrival.reply or branch.length == len(arrival.keys)):
                return match
        elif _answers_last_reply(state, arrival, match):
            return match
    logs = (branch for branch in state.branches.values() if not branch.route.live and branch.thread)
    matches = (_match(branch, arrival) for branch in logs if branch.protocol == arrival.wire.NAME)
    whole = (match for match in matches if match.whole and last_reply(match.branch.history))
    return None if state.live else next(whole, None)


def branch_at(state: SessionState, number: int, history: Sequence[Message]) -> BranchState:
    """The branch that ends with this history. If another request has gone on from there, a new one."""
    branch = state.branch(number)
    last = history[-1].slot if history else -1
    length = next((n + 1 for n in reversed(range(branch.length)) if branch.history[n].slot == last), 0)
    if length == branch.length:
        return state.touch(branch)
    return _fork(state, branch, length, Kind.RETRY, branch.history[:length])


def _fork(state: SessionState, parent: BranchState, length: int, kind: str, kept: Sequence[Message]) -> BranchState:
    """A branch that shares `length` messages, with the ledger as it was after the last of those that are `kept`."""
    left = scope.leaves_at(state, parent, max((message.slot for message in kept), default=-1))
    seqs = [
        seq
        for seq in ranges.unpack(parent.entry_seqs)
        if state.entry_ats[seq] <= left or isinstance(state.entries[seq], TIMELESS)
    ]
    branch = _branch_off(state, Prefix(parent, length), kind, parent.thread, seqs)
    if state.editing:
        lifecycle.hand_over(state, parent, branch)
    parent.rest()
    return branch


def _branch_off(state: SessionState, prefix: Prefix, kind: str, thread: str, entries: list[int]) -> BranchState:
    parent = prefix.branch
    slots = [message.slot for message in parent.history[: prefix.length]]
    branch = state.add_branch(kind, parent.protocol, thread, parent, slots, entries, prefix.length)
    branch.meter = copy.deepcopy(parent.meter)
    branch.route = structs.replace(parent.route, proven=True)
    branch.head_id = parent.head_id
    return branch


def _recent(state: SessionState, arrival: Arrival) -> list[BranchState]:
    """The branches of the request's own thread."""
    own = [b for b in state.branches.values() if (b.thread, b.protocol) == (arrival.thread, arrival.wire.NAME)]
    own.sort(key=lambda branch: (branch.kind != Kind.SIDE, branch.active_at, branch.number), reverse=True)
    return own[: forks.BRANCHES]


def _best_match(state: SessionState, arrival: Arrival) -> Match | None:
    """For a request with an id: the branch that it fits best, unless that may be another conversation's.

    Sub-agents can share an id. Likeness is enough only where the branch holds nothing that the request lacks.
    """
    equals = [match for match in _best_fits(state, arrival) if any(m and m.role != "system" for m in match.alignment)]
    if len(equals) == 1 and equals[0].whole:
        return equals[0]
    unseen = [_unseen(state, arrival, match) for match in equals]
    for match, keys in zip(equals, unseen, strict=True):
        if not keys or (_holds_exchange(match) and all(keys <= others for others in unseen)):
            return match
    return None


def _best_fits(state: SessionState, arrival: Arrival) -> list[Match]:
    """The branches that hold equally much of what the request's conversation has sent before, likeliest first."""
    equals: list[Match] = []
    most = 0
    for branch in _recent(state, arrival):
        match = _match(branch, arrival)
        known = sum(map(bool, match.alignment[: arrival.reply.stop]))
        if known >= most:
            match = _without_new_input(state, arrival, match)
            known -= list(match.edits.values()).count("rewritten")
        if known < most:
            branch.rest()
            continue
        equals = [*equals, match] if known == most else [match]
        most = known
        if match.whole and not _misses_known(state, arrival, match) and not _may_have_twin(state, branch):
            return [match]
    return sorted(equals, key=_rank, reverse=True)


def _without_new_input(state: SessionState, arrival: Arrival, match: Match) -> Match:
    """Other words after the last reply are no edit: the branch's may be those of another conversation."""
    _compare(state, arrival, match)
    alignment = match.alignment
    differing = [n for n, edit in match.edits.items() if n >= arrival.reply.stop and edit != "respelled"]
    if differing:
        edits = {n: edit for n, edit in match.edits.items() if n < differing[0]}
        match = _measure(match.branch, arrival, [*alignment[: differing[0]], *[None] * (len(alignment) - differing[0])])
        match.edits = edits
    answered = not any(match.alignment[arrival.reply.stop :])
    match.reaches_end &= answered or match.branch.history[-1] in match.alignment
    return match


def _may_have_twin(state: SessionState, branch: BranchState) -> bool:
    """Whether another branch may end alike, while the two differ in what their clients have taken out."""
    reply = last_reply(branch.history)
    if len(state.branches) == 1 or not reply or not (branch.ledger.omitted or branch.ledger.edits):
        return False
    last = branch.history[reply[-1]]
    return any(message.match_key == last.match_key and message.slot != last.slot for message in state.messages)


def _unseen(state: SessionState, arrival: Arrival, match: Match) -> set[bytes]:
    """The keys of the messages that the request does not present, and that its model could read from there."""
    last = max((message.slot for message in match.alignment if message), default=-1)
    messages = (state.messages[seq] for seq in scope.readable(state, match.branch))
    keys = {message.key for message in messages if message.slot <= last and message.role != "system"}
    return keys.difference(arrival.keys)


def _holds_exchange(match: Match, start: int = 0) -> bool:
    """Whether the request presents a reply that this branch was given, from the slot `start` on.

    A reply without an id of its own counts only with its question, since a model says the same to many.
    """
    own = match.branch.history[match.branch.shared :]
    asked = {reply.slot: question for question, reply in pairwise(match.branch.history)}
    for n, reply in enumerate(match.alignment):
        if not reply or reply.role != "assistant" or reply.slot < start:
            continue
        is_example = not reply.made_on and own and reply.at == own[0].at  # it came in the opening request
        has_question = n and match.alignment[n - 1] is asked.get(reply.slot) and match.edits.get(n - 1) != "rewritten"
        if reply.issued or (has_question and not is_example):
            return True
    return False


def _holds_latest_exchange(match: Match) -> bool:
    history = match.branch.history
    reply = last_reply(history)
    return bool(reply) and _holds_exchange(match, history[reply.start].slot)


def _rank(match: Match) -> tuple[int, int, bool, int]:
    return match.identical, match.paired, match.extends, -match.branch.length


def _misses_known(state: SessionState, arrival: Arrival, match: Match) -> bool:
    """Whether the request holds stored messages that this branch lacks, so that another may fit better."""
    start = match.shared if match.identical == match.paired else 0
    pairs = zip(match.alignment[start : arrival.reply.stop], arrival.keys[start:], strict=False)
    return any(key in state.keys and (old is None or old.key != key) for old, key in pairs)


def _match(branch: BranchState, arrival: Arrival) -> Match:
    history = branch.history
    keys = arrival.keys
    length = len(history)
    if keys[:length] == branch.keys:
        return Match(branch, [*history, *[None] * (len(keys) - length)], length, length, length, True)
    return _measure(branch, arrival, align(history, arrival.identities))


def _measure(branch: BranchState, arrival: Arrival, alignment: Alignment) -> Match:
    places = [n for n, old in enumerate(alignment) if old]
    return Match(
        branch,
        alignment,
        paired=len(places),
        identical=sum(old is not None and old.key == key for old, key in zip(alignment, arrival.keys, strict=True)),
        shared=sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(alignment, branch.history, strict=False))),
        reaches_end=bool(places) and alignment[places[-1]] in _possible_ends(branch.history),
        inserts=bool(places) and places[-1] >= len(places),
    )


def _possible_ends(history: list[Message]) -> list[Message]:
    """Its last message. In a request that we saw no reply to, any that only passing reminders follow."""
    unanswered = history[last_reply(history).stop :]
    reminders = sum(1 for _ in takewhile(lambda message: not message.paired, reversed(unanswered[1:])))
    return history[-1 - reminders :]


def _compare(state: SessionState, arrival: Arrival, match: Match) -> None:
    """Find out what the client did to each message that it changed."""
    if match.identical == match.paired:
        return
    changed = {n: old for n, old in enumerate(match.alignment) if old and old.key != arrival.keys[n]}
    for (n, old), blocks in zip(changed.items(), state.archive.read(list(changed.values())), strict=True):
        # What was deleted cannot be compared, and its changed form must not be stored either.
        match.edits[n] = "pruned" if old.deleted else edits.compare(old.role, blocks, arrival.parsed(n).blocks)


def _is_awaited(state: SessionState, branch: BranchState) -> bool:
    """Whether the same history is with the provider right now: then this is a twin, not a retry."""
    return Request.objects.filter(branch_id=branch.id, length=branch.length, status=Request.PENDING).exists()


def _answers_last_reply(state: SessionState, arrival: Arrival, match: Match) -> bool:
    """Whether a request differs from a branch only in what clients take out of a history that they go on with."""
    history = match.branch.history
    reply = last_reply(history)
    if not reply or reply.stop < len(history) or not history[-1].made_on or match.inserts:
        return False
    asked = history[last_reply(history[: reply.start]).stop : reply.start]
    passing = {message.slot for message in asked if not message.paired}
    omitted = {message.slot for message in match.omitted} - {message.slot for message in history[reply.start :]}
    if not omitted <= passing or len(omitted) == len(asked):
        return False
    _compare(state, arrival, match)
    if "rewritten" in match.edits.values():
        return False
    return match.paired + len(omitted) == len(history) or _is_reshaped(state, arrival, match)


def _own_reply(arrival: Arrival, match: Match) -> tuple[list[Message], list[int]]:
    """The branch's last reply as the provider made it, and the places of what the client has in its stead."""
    ours = list(takewhile(lambda message: message.made_on, reversed(match.branch.history)))[::-1]
    before = [n for n, old in enumerate(match.alignment) if old and ours and old.slot < ours[0].slot]
    start = before[-1] + 1 if before else len(arrival.keys)
    theirs = list(takewhile(lambda n: arrival.identities[n].role == "assistant", range(start, len(arrival.keys))))
    asked = match.branch.history[: -len(ours)]
    newest_input = {message.slot for message in asked[last_reply(asked).stop :]}
    answers = any(old and old.slot in newest_input for old in match.alignment[start - 1 : start])
    return (ours, theirs) if answers and theirs and not match.inserts else ([], [])


def _is_reshaped(state: SessionState, arrival: Arrival, match: Match) -> bool:
    """Whether the client says what the last reply said, in other messages than the provider used."""
    ours, theirs = _own_reply(arrival, match)
    made = [block for blocks in state.archive.read(ours) for block in blocks]
    sent = [block for n in theirs for block in arrival.parsed(n).blocks]
    return bool(ours) and edits.compare("assistant", made, sent) == "respelled"


def _amend_reply(state: SessionState, arrival: Arrival, match: Match) -> None:
    """Take the client's form of the last reply, if that makes the same calls. The match then extends its branch."""
    branch = match.branch
    ours, theirs = _own_reply(arrival, match)
    parts = [part for message in ours for part in message.parts]
    if not ours or {p.call for p in parts if p.call} != {
        p.call for n in theirs for p in arrival.fresh(n).parts if p.call
    }:
        return
    reshaped = _is_reshaped(state, arrival, match)
    state.touch(branch).take_back(len(ours))
    amended = [state.add_message(arrival.fresh(n), ours[0].at, (), None, parts, ours[0].made_on) for n in theirs]
    slots = tuple(message.slot for message in amended)
    if hidden := branch.ledger.rounds.get(ours[0].slot):
        state.enter(branch, Rounds(slots, hidden) if reshaped else Unlinked(slots))
    state.extend(branch, amended)
    match.alignment[theirs[0] :] = [*amended, *[None] * (len(arrival.keys) - theirs[-1] - 1)]
    again = _measure(branch, arrival, match.alignment)
    match.paired = again.paired
    match.shared = again.shared
    match.reaches_end = True
    match.edits = {n: edit for n, edit in match.edits.items() if n < theirs[0]}


def _leave(state: SessionState, arrival: Arrival, match: Match | None) -> tuple[BranchState, Match]:
    """A new branch for a request that extends none, and the match by which its messages take their places."""
    if compacted := _compacted(state, arrival, match):
        match = match if match and match.branch is compacted else _match(compacted, arrival)
        _compare(state, arrival, match)
        kept = compacted.history if match.paired > match.shared else compacted.history[: match.shared]
        if match.paired:
            return _fork(state, compacted, match.shared, Kind.COMPACTION, kept), match
        branch = _begin_again(state, compacted, Kind.COMPACTION)
    elif match and not _skips_replies(match):
        kind = Kind.RETRY if match.shared == len(arrival.keys) else Kind.REWIND
        return _fork(state, match.branch, match.shared, kind, list(filter(None, match.alignment))), match
    else:
        branch = _start(state, arrival)
    return branch, _match(branch, arrival)


def _skips_replies(match: Match) -> bool:
    """Whether the request has only an excerpt of the branch, as a sub-agent may be handed one."""
    last = max((message.slot for message in match.alignment if message), default=-1)
    return any(message.role == "assistant" and message.slot < last for message in match.omitted)


def _compacted(state: SessionState, arrival: Arrival, match: Match | None) -> BranchState | None:
    """The branch that the request's history is proven to take the place of."""
    branches = _recent(state, arrival)
    if not arrival.thread or not branches:
        return None
    tail_of = match.branch if match and _holds_latest_exchange(match) else None
    if branch := summarized(state, arrival, match):
        # A client may have the summary made of all but the tail that it keeps.
        return tail_of if tail_of and branch.parent == tail_of.number and branch.kind == Kind.REWIND else branch
    new = list(_new_blocks(arrival, match))
    said = bool(new) and (arrival.client.compacted or summaries.has_providers_summary(new))
    if tail_of and (said or _announces_summary(new)):
        return tail_of
    conversations = [branch for branch in branches if branch.kind != Kind.SIDE]
    if said and sum(_opens_conversation(state, branch) for branch in conversations) <= 1:
        return next(iter(conversations), None)
    return None


def summarized(state: SessionState, arrival: Arrival, match: Match | None = None) -> BranchState | None:
    """The branch whose summary the request brings, unless a model wrote the same for another conversation."""
    found = summaries.summarized(state, _recent(state, arrival), list(_new_blocks(arrival, match)))
    if found and set(found[1:]) <= set(scope.compacted_from(state, found[0])):
        return found[0]
    return None


def _new_blocks(arrival: Arrival, match: Match | None) -> Iterator[Block]:
    for n, identity in enumerate(arrival.identities):
        is_known = match and match.alignment[n] and match.edits.get(n) != "rewritten"
        if identity.role != "tool" and not is_known:
            yield from arrival.parsed(n).blocks


def _announces_summary(blocks: list[Block]) -> bool:
    """Whether a known agent's wording for its summary is there. Anyone can write it, so alone it proves nothing."""
    texts = (block for block in blocks if block.kind == "text")
    return any(said.topic == "summary" for block in texts for said in speakers.utterances("user", block))


def _opens_conversation(state: SessionState, branch: BranchState) -> bool:
    """Whether the branch began with no reply of its thread's earlier branches, and is no compaction of one."""
    if branch.parent is None or state.branch(branch.parent).thread != branch.thread:
        return True
    shared = ranges.unpack(branch.path)[: branch.shared]
    is_new = not any(state.messages[slot].role == "assistant" for slot in shared)
    return is_new and branch.kind not in (Kind.COMPACTION, Kind.RETRY)


def _start(state: SessionState, arrival: Arrival) -> BranchState:
    """A branch for a history that its own thread has not had. Of another thread's, it takes an identical prefix."""
    prefix = forks.longest_prefix(state, arrival)
    if not prefix or (arrival.thread and prefix.branch.thread == arrival.thread):
        return _root(state, arrival)
    seqs = forks.inheritable(state, prefix)
    branch = _branch_off(state, prefix, Kind.SUBAGENT if arrival.client.parent else Kind.FORK, arrival.thread, seqs)
    for entry in forks.lost_rounds(prefix, branch.ledger.entries):
        state.enter(branch, entry)
    return branch


def _root(state: SessionState, arrival: Arrival) -> BranchState:
    """A history that shares nothing with any other."""
    protocol = arrival.wire.NAME
    thread = arrival.thread
    parent = label(arrival.client.parent)
    latest = {b.thread: b for b in sorted(state.branches.values(), key=lambda b: b.active_at) if b.kind != Kind.SIDE}
    before = latest.get(thread)
    # The known agents' own conversations always have tools.
    if not arrival.own_tools and (arrival.agent in TITLES or (before and before.ledger.tools)):
        return state.add_branch(Kind.SIDE, protocol, thread)
    if before is None:
        return state.add_branch(Kind.SUBAGENT if parent else Kind.MAIN, protocol, thread, latest.get(parent or thread))
    # This guess decides only which history the session's page shows first. Neither kind may read `before`.
    if not 0.7 <= (arrival.head.tokens + 100) / (before.route.head.tokens + 100) <= 1.4 and before.route.model:
        return state.add_branch(Kind.SUBAGENT, protocol, thread, before)
    return _begin_again(state, before, Kind.FORK)


def _begin_again(state: SessionState, before: BranchState, kind: str) -> BranchState:
    """An empty branch that knows only how the provider counts and caches."""
    branch = state.add_branch(kind, before.protocol, before.thread, before)
    branch.meter = Meter(scale=before.meter.scale, caches=before.meter.caches)
    before.rest()
    return branch


def _append_held(state: SessionState, arrival: Arrival) -> BranchState:
    """The provider holds some of this history, so only what is new is archived, one request after another."""
    held = (b for b in state.branches.values() if (b.thread, b.protocol) == (SERVER_HELD, arrival.wire.NAME))
    branch = next(held, None) or state.add_branch(Kind.SIDE, arrival.wire.NAME, SERVER_HELD)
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


def _take_in(
    state: SessionState, branch: BranchState, arrival: Arrival, match: Match, omitted: Sequence[Message]
) -> list[Edited]:
    """Store what is new or changed. Returns the edits that it entered."""
    if omitted:
        state.enter(branch, Omitted(tuple(message.slot for message in omitted)))
    start = min([branch.length, *match.edits])
    history = branch.history[:start]
    entered = []
    for n in range(start, len(match.alignment)):
        message = match.alignment[n]
        if message is None or n in match.edits:
            was = message
            message = state.add_message(arrival.fresh(n), arrival.now, history, edits=message)
            if was:
                entered.append(Edited(was.slot, message.seq, match.edits[n]))
        history.append(message)
    for edit in entered:
        state.enter(branch, edit)
    state.extend(branch, history[branch.length :])
    return entered


def _retract(state: SessionState, branch: BranchState, entered: list[Edited], checked: bool) -> int | None:
    """Take out of the ledger what no longer fits the client's history. Returns the cut of a fold that went."""
    ledger = branch.ledger
    if not ledger.rounds and not ledger.revisions:
        return None
    tainted = scope.Tainted()
    if not checked or (not branch.thread and any(edit.change != "respelled" for edit in entered)):
        tainted = scope.tainted(state, branch, scope.readable(state, branch))
    rewritten = {edit.slot for edit in entered if edit.change == "rewritten"}
    present = {message.slot for message in branch.history}
    void = set(rewritten)
    for rounds in [
        entry for entry in ledger.entries if isinstance(entry, Rounds) and entry.replaces[0] in ledger.rounds
    ]:
        broken = not present.issuperset(rounds.replaces) and not present.isdisjoint(rounds.replaces)
        if broken or rounds in tainted.rounds or not rewritten.isdisjoint(rounds.replaces):
            state.enter(branch, Unlinked(rounds.replaces))
            void.update(rounds.messages)
    if not _folds_hold(branch):
        void |= ledger.covered
    items = items_in(state.messages[slot] for slot in rewritten)
    stale = [
        each for each in ledger.revisions if each in tainted.revisions or lifecycle.hides(each.change, void, items)
    ]
    foreign = not checked and bool(tainted.rounds or tainted.revisions)
    return lifecycle.withdraw(state, branch, stale, "foreign_text" if foreign else "client_edit")


def _folds_hold(branch: BranchState) -> bool:
    """Whether the newest step is still in sight, and no fold stands between a call and its result."""
    covered = branch.ledger.covered
    steps = split_steps(branch.surface.line)[1] if covered else []
    sides = ({message.slot in covered for message in step if message.paired} for step in steps)
    return all(len(each) <= 1 for each in sides) and not any(m.slot in covered for step in steps[-1:] for m in step)
