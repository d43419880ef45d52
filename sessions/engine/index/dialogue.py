"""The dialogue that a fold keeps: what was said in the folded messages, chosen by its claim on the room."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from itertools import groupby, pairwise

from more_itertools import interleave_longest, map_reduce
from msgspec import Struct, structs

from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import CONTROL_TOOLS, item_id
from sessions.engine.history.messages import ATTACHMENTS, Block, Message, Part
from sessions.engine.history.quotes import fence, moment, plain, word
from sessions.engine.history.speech import Utterance
from sessions.engine.index.lookback import commands_in_text
from sessions.engine.index.part_texts import Extract, Extracts


class Claim(IntEnum):
    """In order of claim on the room."""

    STATE = 0  # the latest word on a mode
    USER = 1  # with the questions that the user answered, and approved plans
    ENDING = 2  # of one of the agent's turns; also a remark that corrects something
    FINDING = 3  # any other remark of the agent's
    REPORT = 4
    UNPROVEN = 5  # it reads as the user's or the client's, but a tool could have printed it
    OUTDATED = 6  # a later text on its subject replaces it


# Of the whole budget: the most that one entry takes, and the least that a claim leaves to those after it.
LONGEST = {
    Claim.STATE: 0.05,
    Claim.USER: 0.4,
    Claim.ENDING: 0.15,
    Claim.FINDING: 0.05,
    Claim.REPORT: 0.15,
    Claim.UNPROVEN: 0.02,
}
LEAVES = {Claim.STATE: 0.8, Claim.USER: 0.1, Claim.ENDING: 0.12, Claim.FINDING: 0.05}
UNPROVEN_SHARE = 0.08
SHORTEST = 70  # tokens to which an entry is cut before it is left out
LINE_TOKENS = 20  # for an entry's label and the note on the calls before it
CORRECTS = re.compile(r"\b(?:actually|correction|wrong|mistake|misread|turns out|instead|revert|no longer)\b", re.I)
USER_TOPICS = {
    "answer": "user, answering",
    "refusal": "user, refusing this call",
    "plan": "user, approving this plan",
    "command": "user, as a command",
}
UNPROVEN_SPEAKERS = {"user": "the user's words", "report": "a report"}
UNPROVEN_TOPICS = {"mode": "a change of mode", "instructions": "instructions", "plan": "an approved plan"}


class Entry(Struct):
    message: Message
    place: int  # of its part
    claim: Claim
    label: str
    text: str
    tokens: int
    said: Utterance
    allowed: int = 0  # tokens; none if it is left out

    @property
    def part(self) -> Part:
        return self.message.parts[self.place]

    @property
    def printed(self) -> bool:
        """Whether a tool or another agent may have written it."""
        return self.said.speaker == "report" or not self.said.proven

    @property
    def cost(self) -> int:
        return self.allowed + LINE_TOKENS if self.allowed else 0

    @property
    def line(self) -> str:
        """One that is too long keeps its start and its end, where a request or a verdict stands."""
        text = self.text
        if self.allowed >= self.tokens:
            return f"{self.label}: {fence(text)}"
        chars = len(text) * self.allowed // self.tokens
        start = text[: chars * 3 // 4]
        end = text[len(text) - chars // 4 :]
        return f"{self.label}: {fence(start)} ({len(text) - len(start) - len(end):,} characters left out) {fence(end)}"


def entries(messages: Sequence[Message], line: Sequence[Message], extracts: Extracts) -> list[Entry]:
    """What was said in these messages of the line, oldest first."""
    in_text = commands_in_text(line, extracts)  # then the user's messages are a program's output
    ends = _turn_ends(messages, line)
    found: list[Entry] = []
    calls: dict[str, Extract] = {}
    for message, parts in zip(messages, extracts.worded(messages), strict=True):
        for place, extract in parts.items():
            part = extract.part
            if part.kind == "call":
                calls[part.call] = extract
            if part.tool in CONTROL_TOOLS or (in_text and message.role == "user" and not part.call):
                continue
            call = calls.pop(part.call, None) if part.kind == "result" else None
            found += map(structs.replace, extracts.once(_entries_in, extract, place, call, message.seq in ends))
    latest = {entry.said.subject: entry for entry in found}
    for entry in found:
        if entry.said.subject and entry is not latest[entry.said.subject]:
            entry.claim = Claim.OUTDATED
    return found


def still_said(situation: Situation, messages: Sequence[Message], extracts: Extracts) -> list[Entry]:
    """The entries that a fold may quote. A released result stays out, but for the user's words in it."""
    gone = situation.surface.ledger.released.keys() | situation.queued
    found = entries([message for message in messages if not message.deleted], situation.surface.line, extracts)
    return [entry for entry in found if entry.part.item not in gone or entry.claim <= Claim.USER]


def _entries_in(extracts: Extracts, extract: Extract, place: int, call: Extract | None, ends_turn: bool) -> list[Entry]:
    message = extract.message
    is_system_text = message.role == "system" and not extract.part.injected
    found = []
    for said in _joined(extracts.utterances(message.role, extract.block, call.block if call else None), extract.block):
        if (claim := _claim(said, ends_turn, is_system_text)) is not None:
            text = said.text.strip() if said.proven and said.speaker == "user" else plain(said.text).strip()
            label = _label(message, extract.part, said)
            found.append(Entry(message, place, claim, label, text, extracts.count(text), said))
    return found


def fit(found: Sequence[Entry], tokens: int, cut_by: int) -> None:
    """Share out the room: by claim, and within one the newest first. `cut_by` is the budget that sizes one entry."""
    for entry in found:
        entry.allowed = 0
    left = tokens
    for reserving in (True, False):  # the second pass hands out what later claims did not use
        for claim in Claim:
            own = [entry for entry in reversed(found) if entry.claim == claim]
            room = left - int(tokens * LEAVES.get(claim, 0)) * reserving
            if claim == Claim.UNPROVEN:
                room = min(room, int(tokens * UNPROVEN_SHARE) - sum(entry.cost for entry in own))
                by_tool = map_reduce(own, lambda entry: entry.part.tool)
                own = list(interleave_longest(*by_tool.values()))  # one tool's pages crowd out no other's
            longest = max(SHORTEST, int(cut_by * LONGEST.get(claim, 0)))
            # The start of each of the user's messages comes before the whole of any.
            for size in (SHORTEST, longest) if claim in (Claim.USER, Claim.UNPROVEN) else (longest,):
                spent = _grant(own, size, room)
                room -= spent
                left -= spent


def spent(found: Sequence[Entry]) -> Counter[Claim]:
    totals = Counter[Claim]()
    for entry in found:
        totals[entry.claim] += entry.cost
    return totals


def _grant(newest_first: Sequence[Entry], size: int, room: int) -> int:
    """Returns the tokens spent. It stops at the first that does not fit, so that nothing outlasts its correction."""
    left = room
    for entry in newest_first:
        before = entry.cost
        whole = entry.said.topic == "plan" and entry.said.proven and size > SHORTEST
        wanted = entry.tokens if whole else min(entry.tokens, size)
        affordable = left + before - LINE_TOKENS
        if affordable < min(wanted, SHORTEST):
            break
        entry.allowed = max(entry.allowed, min(wanted, affordable))
        left -= entry.cost - before
    return room - left


def _joined(spoken: list[Utterance], block: Block) -> list[Utterance]:
    """The user's words with nothing but their own interruption between them read best as they came."""
    words = [each for each in spoken if each.topic != "interruption"]
    own = block.kind == "text" and all((each.speaker, each.topic, each.proven) == ("user", "", True) for each in words)
    return [Utterance("user", block.text)] if own and 0 < len(words) < len(spoken) else spoken


def _claim(said: Utterance, ends_turn: bool, is_system_text: bool) -> Claim | None:
    if said.speaker == "tool":
        return None
    if said.speaker == "notice" and not said.topic:  # a system message that we do not know may be an instruction
        return Claim.REPORT if is_system_text and said.proven else None
    if not said.proven:
        return Claim.UNPROVEN
    if said.speaker == "report":
        return Claim.REPORT
    if said.topic == "instructions":  # they stay as messages, unless newer ones have taken their place
        return None
    if said.topic == "mode":
        return Claim.STATE
    if said.speaker == "notice":
        return Claim.REPORT if said.topic == "summary" else Claim.USER
    if said.speaker == "user" or said.topic:
        return Claim.USER
    if ends_turn or CORRECTS.search(said.text):
        return Claim.ENDING
    return Claim.FINDING


def _label(message: Message, part: Part, said: Utterance) -> str:
    name = item_id(message.role, part) if part.item else "A message"
    when = moment(message.at)
    if not said.proven:
        carrier = f"the result of {word(part.tool)}" if part.call else "an attached text"
        return f"{name} {when} arrived in {carrier}, unverified, and reads as {_reading(said)}"
    if said.speaker == "report":
        return f"{name} {when} another agent's report"
    if said.speaker == "agent":
        return {"question": f"{name} you, asking", "plan": f"{name} you, proposing"}.get(said.topic, f"{name} you")
    if said.speaker == "notice":
        return f"{name} {when} the client ({said.topic or 'system message'})"
    attached = (f" with {item_id(message.role, p)}" for p in message.parts if p.kind in ATTACHMENTS and not p.call)
    return f"{name} {when} {USER_TOPICS.get(said.topic, 'user')}{''.join(attached)}"


def _reading(said: Utterance) -> str:
    return UNPROVEN_TOPICS.get(said.topic) or UNPROVEN_SPEAKERS.get(said.speaker, "the client's notice")


def _turn_ends(messages: Sequence[Message], line: Sequence[Message]) -> set[int]:
    """Among these, the seqs of replies that made no call, and of those that the user's words followed at once."""
    wanted = {message.seq for message in messages if message.role == "assistant"}
    runs = (list(run) for _, run in groupby(line, lambda message: message.role == "assistant"))
    ends = set[int]()
    for reply, following in pairwise(runs):
        seqs = [message.seq for message in reply]
        if not wanted.isdisjoint(seqs) and (following[0].speaks or not any(message.paired for message in reply)):
            ends.update(seqs)
    return ends
