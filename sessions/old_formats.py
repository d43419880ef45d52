"""Values as released versions stored them, turned into today's form. Migrations and the export reader share these."""

import re
from typing import Any

Plain = dict[str, Any]


def upgrade_change(change: Plain) -> Plain:
    """Returns a revision's change with its fold in sections. Up to 0.2.0, a fold was stored as one text."""
    fold = change.get("fold")
    if not fold or "text" not in fold:
        return change
    tier = fold.get("name") or f"f{fold['span'][0][0]}-{fold['span'][-1][1]}"
    new = {name: value for name, value in fold.items() if name not in ("text", "tokens", "name")}
    new |= {"tier": tier, "sections": _sections(fold)}
    if marker := re.search(f"tier={re.escape(tier)} file=(.*)", fold["text"]):
        new["names_file"] = "tier" if marker[1].endswith(f"{tier}.md") else "archive"
    return change | {"fold": new}


def upgrade_entry(entry: Plain) -> Plain:
    if not isinstance(entry.get("change"), dict):  # an edit has a `change` too, which is a word
        return entry
    return entry | {"change": upgrade_change(entry["change"])}


def upgrade_route(route: Plain) -> Plain:
    """Returns a branch's route with one state for the client's tools. Up to 0.2.0, there were three flags."""
    new = {name: value for name, value in route.items() if name not in ("context_tools", "served", "denied")}
    if route.get("denied"):
        new["client_tools"] = "denied"
    elif route.get("served"):
        new["client_tools"] = "mcp" if route.get("context_tools") else "partial"
    elif route.get("context_tools"):
        new["client_tools"] = "own"
    return new


def _sections(fold: Plain) -> list[Plain]:
    sizes = fold.get("sections")
    if not sizes:
        return [{"slot": -1, "text": fold["text"], "tokens": fold["tokens"], "summary": fold.get("summary", False)}]
    texts = re.split(r"\n(?=\[foldctl\])", fold["text"], maxsplit=len(sizes))
    sections = [
        {"slot": slot, "text": text, "tokens": tokens, "lasting": True}
        for (slot, tokens), text in zip(sizes, texts, strict=False)
    ]
    if len(texts) > len(sizes):
        tokens = fold["tokens"] - sum(each["tokens"] for each in sections)
        sections.append({"slot": fold["cut"], "text": texts[-1], "tokens": tokens})
    return sections
