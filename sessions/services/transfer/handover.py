"""A branch's surface as Markdown, to start a new session from."""

import re

from sessions import models
from sessions.engine.history.items import role_of
from sessions.engine.history.messages import ATTACHMENTS, Block, clean
from sessions.protocols import WIRES
from sessions.services.archive import contents, snapshots
from sessions.services.proxy import splices

HEADINGS = {"system": "System", "user": "User", "assistant": "Assistant", "tool": "Tool results"}


def surface_markdown(session: models.Session, branch: int | None = None) -> str:
    """What the model would now be sent, without its thinking, to start a new session from."""
    snapshot = snapshots.snapshot(session.pk, branch)
    wire = WIRES[snapshot.protocol]
    scope = (session.pk, session.epoch)
    sections = [f"# {session.title or f'Session {session.pk}'}"]
    last = ""
    for message in splices.splice(wire, snapshot.surface, snapshot.archive, scope):
        blocks = contents.parse(snapshot.protocol, message.raw).blocks
        for block in blocks:
            heading = "Earlier messages, folded" if message.index else HEADINGS[role_of(message.role, block)]
            if text := _markdown(block):
                sections += [f"## {heading}", text] if heading != last else [text]
                last = heading
    return clean("\n\n".join(sections)) + "\n"


def _markdown(block: Block) -> str:
    if block.kind in ATTACHMENTS:
        return f"[{' '.join(filter(None, (block.kind, block.media_type, block.text[:200])))}]"
    if block.kind in ("text", "thinking"):
        return block.text.strip() if block.kind == "text" else ""
    # A longer fence than any inside, so that a tool's output cannot pass for a heading or the user's words.
    fence = "`" * max((len(run) + 1 for run in re.findall("```+", block.text)), default=3)
    caption = "Failed:\n\n" if block.error else ""
    if block.kind == "call":
        caption = f"Called `{block.tool}`:\n\n"
    return f"{caption}{fence}\n{block.text}\n{fence}"
