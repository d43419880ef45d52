"""Which stored branch a request goes on from, and how the two differ."""

from itertools import pairwise, takewhile

from msgspec import Struct, field

from sessions.engine.history import edits, scope
from sessions.engine.history.alignment import Alignment, align
from sessions.engine.history.branches import Incoming, Line, Tree
from sessions.engine.history.edits import Edit
from sessions.engine.history.messages import Message, last_reply


class Match(Struct):
    """A request against one branch."""

    branch: Line
    alignment: Alignment
    paired: int  # the request's messages that take the place of one of the branch's
    identical: int  # those of them that are unchanged
    shared: int  # leading messages that stand where the branch has them, edited or not
    reaches_end: bool  # the request has the branch's last message
    inserts: bool = False  # the request has new messages between old ones
    edits: dict[int, Edit] = field(default_factory=dict)  # by place in the request, once `find_edits` has run

    @property
    def extends(self) -> bool:
        return self.reaches_end and not self.inserts

    @property
    def whole(self) -> bool:
        """Whether the request has every message of the branch, unchanged."""
        return self.identical == len(self.branch.history)

    @property
    def last_slot(self) -> int:
        return max((message.slot for message in self.alignment if message), default=-1)

    @property
    def omitted(self) -> list[Message]:
        present = {message.slot for message in self.alignment if message}
        return [message for message in self.branch.history if message.slot not in present]


class Resent(Struct, frozen=True):
    """A branch's last reply, which the client sends back in other messages than the provider used."""

    stored: list[Message]
    places: list[int]  # of the client's messages, in the request
    same_words: bool


def compare(branch: Line, request: Incoming) -> Match:
    history = branch.history
    keys = request.keys
    length = len(history)
    if keys[:length] == branch.keys:
        return Match(branch, [*history, *[None] * (len(keys) - length)], length, length, length, True)
    return _measure(branch, request, align(history, request.identities))


def _measure(branch: Line, request: Incoming, alignment: Alignment) -> Match:
    places = [n for n, old in enumerate(alignment) if old]
    return Match(
        branch,
        alignment,
        paired=len(places),
        identical=sum(old is not None and old.key == key for old, key in zip(alignment, request.keys, strict=True)),
        shared=sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(alignment, branch.history, strict=False))),
        reaches_end=bool(places) and alignment[places[-1]] in _possible_ends(branch.history),
        inserts=bool(places) and places[-1] >= len(places),
    )


def _possible_ends(history: list[Message]) -> list[Message]:
    """The last message and, if the history was never answered, any that only passing reminders follow."""
    unanswered = history[last_reply(history).stop :]
    reminders = sum(1 for _ in takewhile(lambda message: not message.paired, reversed(unanswered[1:])))
    return history[-1 - reminders :]


def find_edits(tree: Tree, request: Incoming, match: Match) -> None:
    """Note in the match what the client did to each message that it changed."""
    if match.identical == match.paired:
        return
    changed = {n: old for n, old in enumerate(match.alignment) if old and old.key != request.keys[n]}
    for (n, old), blocks in zip(changed.items(), tree.texts.read(list(changed.values())), strict=True):
        # What was deleted cannot be compared, and its changed form must not be stored either.
        match.edits[n] = "pruned" if old.deleted else edits.compare(old.role, blocks, request.parsed(n).blocks)


def resent_reply(tree: Tree, request: Incoming, match: Match) -> Resent | None:
    """The branch's last reply, if the request has the same question with a reply of the client's after it."""
    history = match.branch.history
    stored = list(takewhile(lambda message: message.made_on, reversed(history)))[::-1]
    before = [n for n, old in enumerate(match.alignment) if old and stored and old.slot < stored[0].slot]
    asked = history[: -len(stored)]
    if not before or before[-1] >= len(before) or match.alignment[before[-1]] not in asked[last_reply(asked).stop :]:
        return None
    made = [block for blocks in tree.texts.read(stored) for block in blocks]

    def is_part(n: int) -> bool:
        """A client may put the reply's thinking into a user message before it."""
        if request.identities[n].role == "assistant":
            return True
        return n == len(before) and edits.repeats_thinking(request.parsed(n).blocks, made)

    places = list(takewhile(is_part, range(len(before), len(request.keys))))
    if not places or request.identities[places[-1]].role != "assistant" or any(match.alignment[places[-1] + 1 :]):
        return None
    sent = [block for n in places for block in request.parsed(n).blocks]
    return Resent(stored, places, same_words=edits.compare("assistant", made, sent) == "respelled")


def without_id(tree: Tree, request: Incoming) -> Match | None:
    """Returns the match for a request with no id. It must present a branch whole, or only with parts taken out."""
    for branch in tree.candidates(request):
        match = compare(branch, request)
        if not match.whole:
            continues = _only_takes_out(tree, request, match)
        elif len(branch.history) == len(request.keys):
            continues = not tree.is_awaited(branch.number)  # or else it is a twin's request, and no retry
        else:
            continues = bool(request.reply)
        if continues:
            return match
    if tree.live:
        return None
    # The session was only imported, so the request may be its agent resuming it.
    logs = (branch for branch in tree.branches.values() if not branch.route.live and branch.thread)
    matches = (compare(branch, request) for branch in logs if branch.protocol == request.protocol)
    return next((match for match in matches if match.whole and last_reply(match.branch.history)), None)


def _only_takes_out(tree: Tree, request: Incoming, match: Match) -> bool:
    """Whether a request differs from a branch only in what clients take out of a history that they go on with."""
    history = match.branch.history
    reply = last_reply(history)
    if not reply or reply.stop < len(history) or not history[-1].made_on:
        return False
    asked = history[last_reply(history[: reply.start]).stop : reply.start]
    passing = {message.slot for message in asked if not message.paired}
    omitted = {message.slot for message in match.omitted} - {message.slot for message in history[reply.start :]}
    if not omitted <= passing or len(omitted) == len(asked):
        return False
    find_edits(tree, request, match)
    if "rewritten" in match.edits.values():
        return False
    if match.paired + len(omitted) == len(history) and not match.inserts:
        return True
    resent = resent_reply(tree, request, match)
    return resent is not None and resent.same_words


def with_id(tree: Tree, request: Incoming) -> Match | None:
    """Returns the match with the thread's branch that fits best, or None if that may be another conversation's.

    Sub-agents can share an id. Likeness is enough only where the branch holds nothing that the request lacks.
    """
    equals = [match for match in _best_fits(tree, request) if any(m and m.role != "system" for m in match.alignment)]
    if len(equals) == 1 and equals[0].whole:
        return equals[0]
    unseen = [_unseen(tree, request, match) for match in equals]
    for match, keys in zip(equals, unseen, strict=True):
        if not keys or (holds_exchange(match) and all(keys <= others for others in unseen)):
            return match
    return None


def _best_fits(tree: Tree, request: Incoming) -> list[Match]:
    """The branches that hold equally much of what the request's conversation has sent before, likeliest first."""
    equals: list[Match] = []
    most = 0
    for branch in tree.candidates(request):
        match = compare(branch, request)
        known = match.paired - sum(map(bool, match.alignment[request.reply.stop :]))
        if known >= most:
            match = _without_new_input(tree, request, match)
            known -= list(match.edits.values()).count("rewritten")
        if known < most:
            branch.rest()
            continue
        if match.whole and not _misses_known(tree, request, match) and not _may_have_twin(tree, branch):
            return [match]
        if known > most:
            equals.clear()
        equals.append(match)
        most = known
    return sorted(equals, key=lambda m: (m.identical, m.paired, m.extends, -len(m.branch.history)), reverse=True)


def _without_new_input(tree: Tree, request: Incoming, match: Match) -> Match:
    """Returns the match with its edits noted, and with any changed message after the last reply taken as new.

    Two conversations with one id may ask different questions there, and neither is an edit of the other.
    """
    find_edits(tree, request, match)
    if differing := [n for n, edit in match.edits.items() if n >= request.reply.stop and edit != "respelled"]:
        earlier = {n: edit for n, edit in match.edits.items() if n < differing[0]}
        unpaired = [None] * (len(request.keys) - differing[0])
        match = _measure(match.branch, request, [*match.alignment[: differing[0]], *unpaired])
        match.edits = earlier
    newest = match.alignment[request.reply.stop :]
    if any(newest) and match.branch.history[-1] not in newest:
        match.reaches_end = False
    return match


def _misses_known(tree: Tree, request: Incoming, match: Match) -> bool:
    """Whether the request holds stored messages that this branch lacks, so that another may fit better."""
    start = match.shared if match.identical == match.paired else 0
    pairs = zip(match.alignment[start : request.reply.stop], request.keys[start:], strict=False)
    return any(key in tree.keys and (old is None or old.key != key) for old, key in pairs)


def _may_have_twin(tree: Tree, branch: Line) -> bool:
    """Whether another branch may end alike, while the two differ in what their clients have taken out."""
    reply = last_reply(branch.history)
    if len(tree.branches) == 1 or not reply or not (branch.ledger.omitted or branch.ledger.edits):
        return False
    last = branch.history[reply[-1]]
    return any(message.match_key == last.match_key and message.slot != last.slot for message in tree.messages)


def _unseen(tree: Tree, request: Incoming, match: Match) -> set[bytes]:
    """The keys of the messages that the request does not present, and that its model could read from there."""
    last = match.last_slot
    messages = (tree.messages[seq] for seq in scope.readable(tree, match.branch))
    keys = {message.key for message in messages if message.slot <= last and message.role != "system"}
    return keys.difference(request.keys)


def holds_exchange(match: Match, start: int = 0) -> bool:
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
