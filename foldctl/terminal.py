"""Printing. Text from a transcript, a log or a file's name must not steer the terminal, so it all passes here."""

import re
import sys
from collections.abc import Iterable, Sequence

import typer

COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# Controls, what overrides the direction of text, line separators, and lone surrogates.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
GAP = 2
NARROWEST = 12


def printable(text: str) -> str:
    """Lines and tabs stay, a tool's colours go, and any other control is spelled out."""
    plain = COLOUR.sub("", text).replace("\r\n", "\n")
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), plain)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def echo(text: str = "", err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def echo_json(value: object) -> None:
    """One line of UTF-8, for a struct or anything else that msgspec encodes. It decodes to the exact text."""
    import json

    import msgspec

    line = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
    typer.echo(UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line).encode())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """A line for each row. In a terminal the widest columns are cut to fit; in a pipe nothing is."""
    import shutil

    from rich.cells import cell_len

    lines = [list(headings), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        widths = _fitted(widths, shutil.get_terminal_size().columns - GAP * (len(widths) - 1))
    for cells in lines:
        columns = zip(cells, widths, headings, strict=True)
        line = (" " * GAP).join(_cell(text, width, heading in right) for text, width, heading in columns)
        typer.echo(typer.style(line.rstrip(), bold=True) if cells is lines[0] else line.rstrip())


def _fitted(widths: list[int], room: int) -> list[int]:
    most = min(max(widths), room)
    while most > NARROWEST and sum(min(width, most) for width in widths) > room:
        most -= 1
    return [min(width, max(most, NARROWEST)) for width in widths]


def _cell(text: str, width: int, right: bool) -> str:
    from rich.cells import cell_len, set_cell_size

    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if right else text + " " * spare
