"""Items: the addressable parts of history, and their `§T19§` ids."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from sessions.engine.history.messages import ATTACHMENTS, Block, Message, Parsed, Part, Role, clean

ID = re.compile(r"§?([UATIF])(\d{1,9})R?§?")
LETTERS = {"call": "T", "result": "T", "image": "I", "file": "F"}  # words are the user's (U) or the agent's (A)
CONTROL_TOOLS = ("context_release", "context_compact", "context_status", "context_search", "context_expand")
TOOL_SERVER = "fold"  # the name under which an agent knows our MCP server
SERVED_TOOLS = {
    prefix + tool: tool for prefix in (f"mcp__{TOOL_SERVER}__", f"{TOOL_SERVER}_") for tool in CONTROL_TOOLS
}
CALL_REACH = 512  # messages; a result further from its call than this is an item of its own
FRAMING = 4  # tokens that a provider spends around each block
IMAGE_TOKENS = 1_500  # providers scale images down to about this
TEXT_BYTES_PER_TOKEN = 5  # of a text file in base64
FILE_BYTES_PER_TOKEN = 30  # a PDF page is some 60 KB of base64 and 2,000 tokens


def letter(role: Role, part: Part) -> str:
    if part.kind in LETTERS:
        return LETTERS[part.kind]
    return "A" if role == "assistant" else "U"


def role_of(role: Role, part: Part | Block) -> Role:
    """Whose a part is. Some protocols carry tools' results in the user's messages."""
    return "tool" if part.call and part.kind != "call" else role


def item_id(role: Role, part: Part, released: bool = False) -> str:
    return f"§{letter(role, part)}{part.item}{'R' * released}§"


def parse_id(text: str) -> tuple[str, int] | None:
    """The letter and number of an id or its R alias, with or without the § signs."""
    found = ID.fullmatch(text.strip())
    return (found[1], int(found[2])) if found else None


def measure(parsed: Parsed, count: Callable[[str], int]) -> list[Part]:
    """A message's parts, not yet numbered."""
    parts = []
    seen = Counter[str]()
    for block in parsed.blocks:
        tool = SERVED_TOOLS.get(block.tool) or clean(block.tool)
        part = Part(block.kind, FRAMING + _tokens(block, count), call=clean(block.call), tool=tool)
        part.error = block.error
        part.injected = block.injected
        part.standing = clean(block.standing)
        if block.kind in (*ATTACHMENTS, "result"):
            part.size = len(block.data) + len(block.text)
        if block.kind in ATTACHMENTS:
            part.nth = seen[block.call]
            seen[block.call] += 1
        parts.append(part)
    return parts


def _tokens(block: Block, count: Callable[[str], int]) -> int:
    if block.kind == "image":
        return IMAGE_TOKENS
    if block.kind == "file" and block.data:
        is_text = block.media_type.startswith("text/")
        return len(block.data) // (TEXT_BYTES_PER_TOKEN if is_text else FILE_BYTES_PER_TOKEN)
    return count(block.text) + count(block.tool)


def price_reasoning(reply: Sequence[Part], output: int) -> None:
    """Charge the reply's thinking with the `output` tokens that its text lacks: providers show less than they count."""
    if thought := next((part for part in reply if part.kind == "thinking"), None):
        thought.tokens += max(0, output - sum(part.tokens for part in reply))


def number(role: Role, parts: list[Part], before: Sequence[Message], was: Iterable[Part], ids: Iterator[int]) -> None:
    """Give parts their item numbers: a result takes its call's, and an edited message keeps those of `was`."""
    known = {_place(part): part.item for part in was}
    for part in parts:
        if role == "system" or part.kind in ("thinking", "other"):
            continue
        if part.call and part.kind != "call" and (call := _call_of(part.call, parts, before)):
            part.tool = call.tool
            if part.kind == "result":
                part.item = call.item
        if not part.item:
            part.item = known[_place(part)] = known.get(_place(part)) or next(ids)


def _place(part: Part) -> tuple[str, str, int]:
    return part.kind, part.call, part.nth


def _call_of(call: str, own: list[Part], before: Sequence[Message]) -> Part | None:
    recent = (part for message in islice(reversed(before), CALL_REACH) for part in message.parts)
    return next((p for group in (own, recent) for p in group if p.kind == "call" and p.call == call), None)


def items_in(messages: Iterable[Message]) -> set[int]:
    return {part.item for message in messages for part in message.parts if part.item}
