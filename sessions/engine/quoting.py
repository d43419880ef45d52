"""Carrying archived text in our own messages, so that it cannot pass for our words or the user's."""

import re
from datetime import UTC, datetime

from sessions.engine.messages import clean

OPEN, CLOSE = "⟦", "⟧"
FORGERY = re.compile(r"§(?=[UATIF]\d)|(?<=[\dR])§|[⟦⟧]|\[(?=fold-index\]|foldctl)")
HARMLESS = {"§": "$", OPEN: "[[", CLOSE: "]]", "[": "("}


def fence(text: str) -> str:
    """Text between marks that it cannot close, with no id or marker of ours left in it."""
    return OPEN + FORGERY.sub(lambda found: HARMLESS[found[0]], clean(text)) + CLOSE


def word(text: str) -> str:
    """A name, such as a tool's, made safe to stand outside a fence."""
    return re.sub(r"[^\w.:/-]", "_", clean(text[:64]))


def excerpt(text: str, chars: int) -> str:
    """The start of a text, on one line."""
    start = " ".join(text.lstrip()[: chars * 8].split())
    return start if len(start) <= chars and len(text) <= chars * 8 else start[:chars] + "…"


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%m-%d %H:%MZ")
