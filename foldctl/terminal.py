"""Printing. Text from a transcript, a log or a file's name must not steer the terminal, so it all passes here."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime

import typer

COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# Controls, what overrides the direction of text, line separators, and lone surrogates.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
GAP = 2
READABLE = 28  # cells of a column
NARROWEST = 12
USERS_ZONE = os.environ.get("TZ")  # this module loads before Django does


def printable(text: str) -> str:
    """Lines and tabs stay, a tool's colours go, and any other control is spelled out."""
    plain = COLOUR.sub("", text).replace("\r\n", "\n")
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), plain)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def echo(text: str = "", err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def line(text: str, bold: bool = False, dim: bool = False) -> None:
    """One line, with its indent. In a terminal it is cut to fit."""
    safe = fitted(printable(text).replace("\n", " ").replace("\t", " ").rstrip())
    typer.echo(typer.style(safe, bold=bold or None, dim=dim or None) if bold or dim else safe)


def fitted(text: str) -> str:
    return _cell(text, shutil.get_terminal_size().columns, right=False).rstrip() if sys.stdout.isatty() else text


def use_local_time() -> None:
    """Give the process the user's time zone back, since Django put it on UTC as it started."""
    os.environ.pop("TZ", None)
    if USERS_ZONE is not None:
        os.environ["TZ"] = USERS_ZONE
    if hasattr(time, "tzset"):
        time.tzset()


def moment(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M")


def echo_json(value: object) -> None:
    """One line of UTF-8, for a struct or anything else that msgspec encodes. It decodes to the exact text."""
    import json

    import msgspec

    typer.echo(printable_json(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))))


def printable_json(text: str) -> bytes:
    """JSON escapes only the first 32 controls."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = (), optional: Sequence[str] = ()
) -> None:
    """A line for each row. A narrow terminal loses `optional` columns in that order, then the ends of wide ones."""
    from rich.cells import cell_len

    lines = [list(headings), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = {n: max(map(cell_len, column)) for n, column in enumerate(zip(*lines, strict=True))}
    if sys.stdout.isatty():
        widths = _narrowed(widths, [headings.index(heading) for heading in optional])
    for cells in lines:
        row = (" " * GAP).join(_cell(cells[n], width, headings[n] in right) for n, width in widths.items())
        typer.echo(typer.style(row.rstrip(), bold=True) if cells is lines[0] else row.rstrip())


def _narrowed(widths: dict[int, int], optional: list[int]) -> dict[int, int]:
    room = shutil.get_terminal_size().columns

    def fits(most: int) -> bool:
        return sum(min(width, most) + GAP for width in widths.values()) - GAP <= room

    while optional and not fits(READABLE):
        del widths[optional.pop(0)]
    most = next(filter(fits, range(room, NARROWEST, -1)), NARROWEST)
    return {n: min(width, most) for n, width in widths.items()}


def _cell(text: str, width: int, right: bool) -> str:
    from rich.cells import cell_len, set_cell_size

    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if right else text + " " * spare
