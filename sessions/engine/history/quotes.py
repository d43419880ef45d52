"""Carrying archived text in our own messages, so that it cannot pass for our words or the user's."""

import re
from datetime import UTC, datetime

from sessions.engine.history.messages import clean

OPEN = "⟦"
CLOSE = "⟧"
FORGERY = re.compile(r"§(?=[UATIF]\d)|(?<=[\dR])§|[⟦⟧]|\[(?=fold-index\]|foldctl)")
HARMLESS = {"§": "$", OPEN: "(|", CLOSE: "|)", "[": "("}  # none may hold a sign that FORGERY looks for
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][\w]|[=>@-_])")


def fence(text: str) -> str:
    """Text between brackets that it cannot close, with no id or marker of ours left in it."""
    text = clean(text)
    if "§" in text or OPEN in text or CLOSE in text or "[fold" in text:  # far faster than the pattern
        text = FORGERY.sub(lambda found: HARMLESS[found[0]], text)
    return OPEN + text + CLOSE


def fenced(text: str) -> set[str]:
    """Every quotation in a text of ours, with its brackets."""
    return {OPEN + piece.rpartition(OPEN)[2] + CLOSE for piece in text.split(CLOSE) if OPEN in piece}


def plain(text: str) -> str:
    """Output as a terminal would have left it: without escape codes, and without lines that were written over."""
    if "\x1b" in text:
        text = ESCAPE.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return text


def word(text: str) -> str:
    """A name, such as a tool's, made safe to stand outside a fence."""
    return re.sub(r"[^\w.:/-]", "_", clean(text[:64]))


def excerpt(text: str, chars: int) -> str:
    """The start of a text, on one line."""
    start = " ".join(plain(text.lstrip()[: chars * 8]).split())
    return start if len(start) <= chars and len(text) <= chars * 8 else start[:chars] + "…"


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(" ")[5:16] + "Z"  # as 01-31 14:05Z; strftime is much slower
