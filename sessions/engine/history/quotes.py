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
    return OPEN + FORGERY.sub(lambda found: HARMLESS[found[0]], clean(text)) + CLOSE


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
    return datetime.fromtimestamp(at, UTC).strftime("%m-%d %H:%MZ")
