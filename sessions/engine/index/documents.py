"""The plan or brief that the user pointed the agent to, for as long as it is being followed."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from sessions.engine.conditions.cuts import Selection
from sessions.engine.conditions.situation import Situation
from sessions.engine.history.items import item_id
from sessions.engine.history.messages import Message
from sessions.engine.history.quotes import excerpt, fence, moment, word
from sessions.engine.index.part_texts import Extract, Extracts

DOCUMENT = re.compile(r"(?<![\w.-])[\w.-]{1,120}\.(?:md|mdx|markdown|txt|rst|adoc|org)\b", re.IGNORECASE)
ISSUE = re.compile(r"(?:#|\b(?:issues?|pull|pr)[/ ]#?)(\d{1,7})\b", re.IGNORECASE)
TICKET = re.compile(r"(?<![\w./-])[A-Za-z]{2,10}-(?=[\w.]{0,9}\d)\w{1,8}(?:\.\d{1,3})?(?![\w/-])")  # PAY-142
SHOWS_ISSUE = re.compile(r"(?:\b(?:issue|pr|mr) view |/(?:issues|pull)/)(\d{1,7})\b")
SHOWS_TICKET = re.compile(r"\b(?:show|view|browse)\b|get_?issue", re.IGNORECASE)
# People name these to have them changed, unless they say to go by them.
UPKEEP = re.compile(r"readme|change(?:log|s)|licen[cs]e|requirements\.txt|cmakelists|index\.")
GO_BY = re.compile(r"\b(?:follow|according|described|as per|instructions|steps)", re.IGNORECASE)
LATEST_REQUESTS = 12  # of the user's messages; a document that none of them names is followed only if it is still used
STILL_USED = 40  # replies within which the agent last named it
REACH = 1_500  # messages from the end, in which a document is looked for
SHORTEST = 100  # tokens
LABEL_CHARS = 120
LONGEST_REQUEST = 20_000  # characters


class Text(Struct):
    """Some of a document, and the item that holds it."""

    source: Extract
    origin: str  # its file, or the command that printed it
    text: str
    remark: str = ""


def followed(situation: Situation, selection: Selection, extracts: Extracts, tokens: float) -> dict[int, str]:
    """The lines for the index, by the item that each quotes. The document that was named last comes first."""
    line = situation.surface.line
    gone = situation.surface.ledger.released.keys() | situation.queued
    lines: dict[int, str] = {}
    for name, request in _named(line, extracts):
        for each in _texts(name, line[-REACH:], extracts):
            item = each.source.part.item
            if (
                each.source.message.slot in selection.slots
                and item not in gone
                and item not in lines
                and tokens >= SHORTEST
            ):
                lines[item] = _quote(each, request, tokens)
                tokens -= extracts.count(lines[item])
    return lines


def _named(line: Sequence[Message], extracts: Extracts) -> Iterator[tuple[str, Extract]]:
    """The documents that the user named and that are still in use, each with the latest words that named it."""
    replies = [message for message in line[-4 * STILL_USED :] if message.role == "assistant"][-STILL_USED:]
    requests = list(islice((message for message in reversed(line) if message.speaks), 10 * LATEST_REQUESTS))
    recent = [(extract, extract.text.casefold()) for parts in extracts.of(replies) for extract in parts]
    seen = set[str]()

    def is_in_use(name: str) -> bool:
        return any(name in extracts.once(_mentions, extract) for extract, folded in recent if name in folded)

    for rank, parts in enumerate(extracts.of(requests)):
        for request in (extract for extract in parts if extract.part.kind == "text"):
            for name in extracts.once(_guides, request):
                if name not in seen and (rank < LATEST_REQUESTS or is_in_use(name)):
                    seen.add(name)
                    yield name, request


def _mentions(extracts: Extracts, extract: Extract) -> list[str]:
    return _names(extract.text, DOCUMENT, ISSUE, TICKET)


def _guides(extracts: Extracts, request: Extract) -> list[str]:
    """The documents that the user's words name as something to go by."""
    said = extracts.utterances("user", request.block)
    words = " ".join(each.text for each in said if each.speaker == "user" and each.proven)
    return [name for name in _names(words, DOCUMENT, ISSUE, TICKET) if not UPKEEP.match(name) or GO_BY.search(words)]


def _names(text: str, *patterns: re.Pattern[str]) -> list[str]:
    return [name.casefold() for pattern in patterns for name in pattern.findall(text[:LONGEST_REQUEST])]


def _texts(name: str, line: Sequence[Message], extracts: Extracts) -> list[Text]:
    """The document as the agent wrote and then edited it, or else what its calls printed of it."""
    replies = extracts.of([message for message in line if message.role == "assistant"])
    calls = [
        extract for parts in replies for extract in parts if extract.part.kind == "call" and name in extract.caseless
    ]
    failed = {part.item for message in line for part in message.parts if part.error}
    calls = [call for call in calls if call.part.item not in failed]
    written = None
    for call in calls:
        for edit in (edit for edit in call.action.edits if name in _names(edit.path, DOCUMENT)):
            if edit.whole:
                written = Text(call, edit.path, edit.new)
            elif written and edit.old and edit.old in written.text:
                written.text = written.text.replace(edit.old, edit.new, 1)
                written.remark = f" with your edits up to {item_id('assistant', call.part)}"
    return [written] if written else _printed(name, calls, line, extracts)


def _printed(name: str, calls: list[Extract], line: Sequence[Message], extracts: Extracts) -> list[Text]:
    """In order. An output whose lines later ones show again is left out."""
    reads = {call.part.item: call for call in calls if extracts.once(_prints, call, name)}
    edits = [call for call in calls if any(name in _names(edit.path, DOCUMENT) for edit in call.action.edits)]
    holders = [m for m in line if m.role != "assistant" and any(part.item in reads for part in m.parts)]
    outputs = [
        extract
        for parts in extracts.of(holders)
        for extract in parts
        if extract.part.item in reads and not extract.failed
    ]
    texts: list[Text] = []
    shown = set[str]()
    for output in reversed(outputs):
        lines = output.listed.distinct
        if not lines or len(lines - shown) > len(lines) / 4:
            action = reads[output.part.item].action
            text = "\n".join(line for passage in output.listed.passages for line in passage.lines).strip()
            outdated = edits and edits[-1].part.item > output.part.item
            remark = f" before your edit {item_id('assistant', edits[-1].part)}" if outdated else ""
            texts.insert(0, Text(output, action.printed or action.brief, text, remark))
        shown |= lines
    return texts


def _prints(extracts: Extracts, call: Extract, name: str) -> bool:
    action = call.action
    if name in _names(action.printed, DOCUMENT) or name in _names(action.brief, SHOWS_ISSUE):
        return True
    return name in _names(action.command, TICKET) and bool(SHOWS_TICKET.search(f"{call.part.tool} {action.command}"))


def _quote(each: Text, request: Extract, tokens: float) -> str:
    source = each.source
    chars = int(tokens / source.density)
    rest = f" ({len(each.text) - chars:,} more characters left out)" * (len(each.text) > chars)
    label = f"{item_id('tool', source.part)} {word(source.part.tool)} {moment(source.message.at)}"
    origin = f"{fence(excerpt(each.origin, LABEL_CHARS))}{each.remark}, named in {item_id('user', request.part)}"
    return f"{label} {origin}: {fence(each.text[:chars])}{rest}"
