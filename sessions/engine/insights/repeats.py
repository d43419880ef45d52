"""Tool output that told the agent nothing new: a re-read of unchanged text, or a repeated command."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

from more_itertools import last, sliced
from msgspec import Struct

from sessions.engine.history.items import CONTROL_TOOLS
from sessions.engine.history.messages import Message, Part, Texts
from sessions.engine.index.actions import SEARCH_KEY
from sessions.engine.index.listings import NUMBERED
from sessions.engine.index.part_texts import BATCH, Extract

OutputKind = Literal["read", "command"]

LEAST_CHARS = 40  # a shorter output is a verdict, such as "ok", and nobody runs a command again for its text
MOST_COPIES = 8  # of one text; older ones will have left the prompt before these
LINE_NUMBER = re.compile(f"^{NUMBERED.pattern}", re.MULTILINE)
# What agents put around an output, and which differs from one call to the next.
FRAME = re.compile(
    r"(?:Command|Chunk ID|Wall time|Original token count|Total output lines): .*|Output:"
    r"|(?:Exit code:|Process exited with code) 0|[\[(].*\b(?:lines?|offset)\b.*[\])]"
)
REMINDER = "<system-reminder>"
DURATION = re.compile(r"(?<![\d.])\d[\d.]{0,12} ?(?:m?s|seconds)\b|\(cached\)")


class Output(Struct, frozen=True, gc=False):
    """The result of a call that read a file, ran a command or searched."""

    kind: OutputKind
    subject: str  # the file's path, or the command
    call: Message
    message: Message
    part: Part
    # If it holds nothing new: for each piece of its text, the earlier outputs that hold that piece, the latest first.
    sources: "Sequence[Sequence[Output]]"


def results(history: Sequence[Message], texts: Texts) -> Iterator[tuple[Extract, Extract]]:
    """Each call with its result. Only one batch of content is held at a time."""
    calls: dict[str, Extract] = {}
    for batch in sliced([message for message in history if message.paired], BATCH):
        for message, blocks in zip(batch, texts.read(batch), strict=True):
            for part, block in zip(message.parts, blocks, strict=False):  # a deleted message has no blocks to match
                if block.kind == part.kind == "call":
                    calls[part.call] = Extract(message, part, block)
                elif block.kind == part.kind == "result" and (call := calls.pop(part.call, None)):
                    yield call, Extract(message, part, block)


class FileReads:
    """The reads of one file. Neighbours are compared too, since a changed line often equals some other line."""

    def __init__(self) -> None:
        self.reads: list[Output] = []
        self._holders: dict[int, tuple[int, ...]] = {}  # for each line, the reads that returned it, the latest first
        self._pairs: set[int] = set()
        self._ends: set[str] = set()  # the last line of each read, after which another may have gone on

    def take(self, lines: list[str]) -> list[list[Output]]:
        """Note the next read's lines, and return its sources."""
        hashes = list(map(hash, lines))
        holders = [self._holders.get(line, ()) for line in hashes]
        pieces = {each: (len(self.reads), *each)[:MOST_COPIES] for each in set(holders)}
        moved = (pair for pair in pairwise(lines) if hash(pair) not in self._pairs and pair[0] not in self._ends)
        unchanged = all(pieces) and not any(moved)
        self._holders.update(zip(hashes, (pieces[each] for each in holders), strict=True))
        self._pairs.update(map(hash, pairwise(lines)))
        self._ends.add(lines[-1])
        return [[self.reads[number] for number in each] for each in sorted(pieces)] if unchanged else []

    def last_to_hold(self, lines: Iterable[str]) -> Output | None:
        """The read that was the last to return most of these lines; if none returned any, the latest."""
        holders = Counter(self._holders[line][0] for line in map(hash, lines) if line in self._holders)
        return self.reads[holders.most_common(1)[0][0]] if holders else last(self.reads, None)


class Repeats:
    """Takes one conversation's results in order. It does not know what was folded."""

    def __init__(self) -> None:
        self._files = defaultdict[str, dict[str, FileReads]](dict)  # by name, and then by path
        self._commands: dict[int, list[Output]] = {}  # the copies of each output, the latest first

    def add(self, call: Extract, result: Extract) -> Output | None:
        """None unless the call read a file, ran a command or searched."""
        if call.part.tool.endswith(CONTROL_TOOLS) or len(result.block.text) < LEAST_CHARS or call.action.edits:
            return None
        if call.action.printed:
            return None if result.failed else self._read(call, result)
        return self._command(call, result)

    def _read(self, call: Extract, result: Extract) -> Output | None:
        lines = _lines(LINE_NUMBER.sub("", result.text))
        if sum(map(len, lines)) < LEAST_CHARS:
            return None
        path = call.action.printed
        file = self.file(path)
        file.reads.append(Output("read", path, call.message, result.message, result.part, file.take(lines)))
        return file.reads[-1]

    def _command(self, call: Extract, result: Extract) -> Output | None:
        words = [value for key, value in call.action.arguments if SEARCH_KEY.fullmatch(key) or key == "url"]
        text = "\n".join(_lines(result.text)) if words else ""
        if len(text) < LEAST_CHARS:
            return None
        command = " ".join(words)
        key = hash((call.part.tool, command, DURATION.sub("", text)))
        copies = self._commands.get(key, [])
        output = Output("command", command, call.message, result.message, result.part, [copies] if copies else [])
        self._commands[key] = [output, *copies][:MOST_COPIES]
        return output

    def file(self, path: str) -> FileReads:
        """A relative path stands for a longer one that ends in it."""
        path = "/" + path.replace("\\", "/").removeprefix("./").lstrip("/")
        namesakes = self._files[path.rpartition("/")[2]]
        if path not in namesakes:
            same = (file for other, file in namesakes.items() if other.endswith(path) or path.endswith(other))
            namesakes[path] = next(same, None) or FileReads()
        return namesakes[path]


def _lines(text: str) -> list[str]:
    lines = map(str.strip, text.partition(f"\n{REMINDER}")[0].split("\n"))
    return [line for line in lines if line and not FRAME.fullmatch(line)]
