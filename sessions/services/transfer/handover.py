"""A branch's surface as Markdown, to start a new session from."""

import re

from sessions import models
from sessions.engine.items import role_of
from sessions.engine.messages import ATTACHMENTS, Block, clean
from sessions.protocols import WIRES
from sessions.services.archive import contents, situations
from sessions.services.live import rendering

HEADINGS = {"system": "System", "user": "User", "assistant": "Assistant", "tool": "Tool results"}


def surface_markdown(session: models.Session, branch: int | None = None) -> str:
    """What the model would now be sent, without its thinking, to start a new session from."""
    snapshot = situations.snapshot(session.pk, branch)
    wire, scope = WIRES[snapshot.protocol], (session.pk, session.epoch)
    sections, last = [f"# {session.title or f'Session {session.pk}'}"], ""
    for message in rendering.splice(wire, snapshot.surface, snapshot.archive, scope):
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
    caption = f"Called `{block.tool}`:\n\n" if block.kind == "call" else "Failed:\n\n" if block.error else ""
    return f"{caption}{fence}\n{block.text}\n{fence}"
