"""A file as a run of JSON records, whether it holds one a line or a whole document, and the lines that are damaged."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from sessions.agents.base.compression import EXPORT_START, MB, Unreadable
from sessions.agents.base.log import Damage
from sessions.errors import Translatable
from sessions.protocols.jsonbytes import Json, dumps

MAX_RECORD = 128 * MB  # characters in one line, or in a file that is one JSON document
MAX_LINES = 5_000_000
MAX_DEPTH = 100
MAX_DAMAGED = 10_000
RETRIES = 8  # places in a torn line at which a whole record is looked for
TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
UNFINISHED = "The last line is unfinished."
NO_BASE = "The conversation began in another file, which was not found. Import the two together."
NOT_AS_EXPECTED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, msgspec.ValidationError)
SPACE = re.compile(r"[\s\ufeff]*")
_decoder = json.JSONDecoder()  # unlike msgspec, it takes half a surrogate pair and stops where a value ends

Record = tuple[int, Json]  # with its line


class Source:
    def __init__(
        self, stream: IO[bytes], broken: str, name: str, modified: float, folder: Path | None, others: "Finder"
    ) -> None:
        """`broken` is why the stream ends early, if it does. `folder` is where attachments may be looked for."""
        start = stream.read(len(EXPORT_START))
        encoding = json.detect_encoding(start)
        self.limited = start != EXPORT_START
        stream.seek(0)
        self.text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        self.name = name
        self.modified = modified
        self.folder = folder
        self.others = others
        self.damage = [Damage(0, broken, b"")] if broken else []
        self.line = 0

    def records(self) -> Iterator[Record]:
        """Yields each JSON object with its line. The members of a list count as records."""
        for value in self._values():
            for record in value if isinstance(value, list) else (value,):
                if isinstance(record, dict):
                    yield self.line, record
                else:
                    self.report(self.line, "It is not a JSON object.", dumps(record))

    def each(self, values: Iterable[Any], line: int, take: Callable[[Any], None]) -> None:
        """Take a document's messages one by one, so that a damaged one costs no other."""
        for n, value in enumerate(values, 1):
            try:
                take(value)
            except NOT_AS_EXPECTED as error:
                self.report(line, f"Message {n}: {explain(error)}", dumps(value))

    def report(self, line: int, reason: str, raw: bytes) -> None:
        self.damage.append(Damage(line, reason, raw))
        if len(self.damage) > MAX_DAMAGED:
            first = self.damage[0]
            raise Unreadable(
                "It is not a log, or more than {limit:,} lines are damaged. Line {line}: {reason}",
                limit=MAX_DAMAGED,
                line=first.line,
                reason=Translatable(first.reason),
            )

    def _values(self) -> Iterator[Any]:
        started = False
        while line := self._bounded(self.text.readline):
            self.line += 1
            if self.line > MAX_LINES and self.limited:
                raise Unreadable("It has more than {limit:,} lines, the limit for one file.", limit=MAX_LINES)
            if line.isspace():
                continue
            if not started and _may_open_document(line.strip()):
                after = self._bounded(self.text.readline)
                if not after.startswith('{"') or line.lstrip().startswith(("[{", "[\n")) or line.endswith("[\n"):
                    yield from self._document(line + after + self._bounded(self.text.read))
                    return
                yield from self._line(line)  # it was a damaged first line
                line = after
                self.line += 1
            started = True
            yield from self._line(line)

    def _bounded(self, read: Callable[[int], str]) -> str:
        # In pieces, so that an endless line is refused at its limit and a short file reserves nothing.
        pieces = [read(MB)]
        while len(pieces[-1]) == MB and not (read == self.text.readline and pieces[-1].endswith("\n")):
            if len(pieces) * MB >= MAX_RECORD and self.limited:
                raise Unreadable(
                    "Line {line} starts a record of more than {limit} MB, the limit.",
                    line=self.line + 1,
                    limit=MAX_RECORD // MB,
                )
            pieces.append(read(MB))
        return "".join(pieces)

    def _line(self, line: str) -> Iterator[Any]:
        try:
            value = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        else:
            if not _too_deep(value, line):
                yield value
                return
        # Agents write two records on one line, and after a crash a whole one behind a torn one.
        rest = line.rstrip("\n")
        try:
            for _, end, value in _split(whole := rest):
                rest = whole[end:]
                yield value
        except (ValueError, Unreadable) as error:
            cut, value = _last_record(rest)
            reason = UNFINISHED if whole == line and isinstance(error, json.JSONDecodeError) else _cause(error)
            self.report(self.line, reason, rest[:cut].encode(errors="surrogateescape"))
            yield from value

    def _document(self, text: str) -> Iterator[Any]:
        first = self.line
        counted = 0
        try:
            for start, _, value in _split(text):
                self.line += text.count("\n", counted, start)
                counted = start
                yield value
        except json.JSONDecodeError as error:
            where = f"line {first + error.lineno - 1}, column {error.colno}"
            raise Unreadable("Invalid JSON at {where}: {detail}.", where=where, detail=error.msg) from None
        except ValueError as error:  # a number of thousands of digits
            raise Unreadable("Invalid JSON: {detail}.", detail=error) from None


Finder = Callable[[str], Iterator[Source]]  # opens in turn the logs near one whose file names match a pattern


def explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"The field {error} is missing."
    return f"A field has the wrong form ({str(error)[:200]})."


def _cause(error: Exception) -> str:
    return (
        f"Invalid JSON at column {error.colno}: {error.msg}." if isinstance(error, json.JSONDecodeError) else str(error)
    )


def _may_open_document(line: str) -> bool:
    return line[0] == "[" or (line[0] == "{" and line[-1] in "{[,")


def _last_record(line: str) -> tuple[int, list[Any]]:
    """Returns the start and values of a whole record written behind a torn one, known by the same first key."""
    opening = line[: line.find('"', 2) + 1]
    at = len(line)
    for _ in range(RETRIES):
        if len(opening) < 4 or (at := line.rfind(opening, 1, at)) < 0:
            break
        with suppress(ValueError, Unreadable):
            if line[at - 1] not in ":[, ":
                return at, [value for _, _, value in _split(line[at:])]
    return len(line), []


def _split(text: str) -> Iterator[tuple[int, int, Any]]:
    """Yields the start, the end and the value of each JSON value in the text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise json.JSONDecodeError("a byte that is not UTF-8", text, error.start) from None
    end = 0
    while (start := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = _decoder.raw_decode(text, start)
        except RecursionError:
            raise Unreadable(TOO_DEEP) from None
        if _too_deep(value, text[start:end]):
            raise Unreadable(TOO_DEEP)
        yield start, end, value


def _too_deep(value: Any, text: str) -> bool:
    return text.count("{") + text.count("[") > MAX_DEPTH and nests_deeper(value, MAX_DEPTH)


def nests_deeper(value: Any, depth: int) -> bool:
    level: list[Any] = [[value]]
    for _ in range(depth + 1):
        members = (member for each in level for member in (each.values() if type(each) is dict else each))
        if not (level := [member for member in members if type(member) in (dict, list)]):
            return False
    return True
