"""What each part of a prompt is charged to: a cause, and within it a tool, a server, a command or a file."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

from more_itertools import sliced

from sessions.engine.history.items import CONTROL_TOOLS, TOOL_SERVER
from sessions.engine.history.messages import Block, Message, Part, Texts, label
from sessions.engine.index.actions import COMMAND_CHARS, COMMAND_KEYS, file_name
from sessions.engine.index.part_texts import BATCH, Extract
from sessions.engine.insights.repeats import Output, Repeats

Cause = Literal[
    "system", "definitions", "mcp", "user", "notices", "results", "rereads", "replies", "thinking", "output",
    "rebuilds", "foldctl", "unrecorded",
]  # fmt: skip
Place = tuple[int, int]  # a message's seq, and a part's place in it

LEAST_NAMED = 60  # tokens; finding what made a shorter result costs more than knowing it is worth
LEAST_PREFIXED = 3
MOST_PROGRAMS = 3
MCP_NAME = re.compile(r"mcp__(.+?)(?:__|$)")
SHELL = re.compile(r"(?:\S*/)?(?:ba|z|da)?sh +-l?c +['\"]?")
QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|\\\n|(?:^|(?<=\s))#.*""")
SEPARATOR = re.compile(r"&&|\|\||[;\n]")
PREAMBLE = re.compile(r"\w+=.*|-.*|\d+[smh]?|sudo|env|time|timeout|nice|command|exec|do|then|else|[!{]")
WORD = re.compile(r"[a-z][\w:.-]*")
SILENT = {
    "cd", "pushd", "popd", "echo", "printf", "export", "set", "source", ".", "sleep", "true", "mkdir", "for", "while",
    "if", "done", "fi", "}",
}  # fmt: skip
HAVE_SUBCOMMANDS = {
    "git", "gh", "go", "cargo", "npm", "pnpm", "yarn", "bun", "bunx", "npx", "deno", "uv", "uvx", "poetry", "pip",
    "make", "just", "mise", "docker", "kubectl", "terraform", "dotnet", "mvn", "gradle", "gradlew", "swift", "bundle",
    "rake", "rails", "mix", "composer", "flutter", "aws", "gcloud",
}  # fmt: skip
LEADS_ON = {"run", "exec", "-m", "compose", "pr", "issue"}  # subcommands that say nothing without the next word
TAKES_VALUE = {"-C", "-c", "--prefix", "--cwd", "--filter", "--repo", "-R"}


class Account(NamedTuple):
    cause: Cause
    name: str = ""
    detail: str = ""  # the command behind a shell's output, or a tool of an MCP server


class Repeat(NamedTuple):
    path: str
    sources: list[list[Place]]  # for each piece of its text, the earlier reads that hold it


THINKING = Account("thinking", "carried")
ROUNDS = Account("foldctl", "rounds")
SUMMARIES = Account("foldctl", "summaries")
UNRECORDED = Account("unrecorded")


@lru_cache(maxsize=4096)
def account_of(cause: Cause, tool: str, command_line: str = "") -> Account:
    return Account(cause, label(tool), command_name(command_line))


def written_as(part: Part) -> Account:
    """What the model's writing of it is charged to."""
    if part.tool.endswith(CONTROL_TOOLS):
        return ROUNDS
    return Account("thinking", "written") if part.kind == "thinking" else account_of("output", part.tool)


def server_of(tool: str) -> str:
    return found[1] if (found := MCP_NAME.match(tool)) else ""


def definitions(head: Sequence[Block], prefixed: bool) -> Iterator[Account]:
    """One for each block. A `prefixed` agent marks a server's tools only by the first word of their names."""
    prefixes = Counter(block.tool.partition("_")[0] for block in head if prefixed and "_" in block.tool)
    for block in head:
        prefix = block.tool.partition("_")[0]
        server = server_of(block.namespace or block.tool) or prefix * (prefixes[prefix] >= LEAST_PREFIXED)
        if not block.tool:
            yield Account("system", "prompt")
        elif server == TOOL_SERVER or block.tool.endswith(CONTROL_TOOLS):
            yield Account("foldctl", "tools")
        elif server:
            yield Account("mcp", label(server), label(block.tool))
        else:
            yield Account("definitions", label(block.tool))


def command_name(command: str) -> str:
    """The programs that a command line runs, with their subcommands: `cd app && go test ./... | tail` is `go test`."""
    script = command.strip().partition("<<")[0]
    if shell := SHELL.match(script):
        script = script[shell.end() :].rstrip("'\"")
    pipelines = SEPARATOR.split(QUOTED.sub(" ", script))
    names = list(dict.fromkeys(filter(None, (_program(each.partition("|")[0]) for each in pipelines))))
    return label("; ".join(names[:MOST_PROGRAMS]) + "; …" * (len(names) > MOST_PROGRAMS))


def _program(command: str) -> str:
    words = command.strip("() \t").split()
    words = words[len(list(takewhile(PREAMBLE.fullmatch, words))) :]
    if not words or words[0] in SILENT:
        return ""
    name = [words[0].rpartition("/")[2]]
    wanted = name[0] in HAVE_SUBCOMMANDS
    for before, word in pairwise(words):
        if word == "-m" and name[-1].startswith("python"):
            name.append(word)
            wanted = True
        elif wanted and not word.startswith("-") and before not in TAKES_VALUE:
            if not WORD.fullmatch(word):
                break
            name.append(word)
            wanted = word in LEADS_ON
    return " ".join(name)


class Causes:
    """Of one session's messages. It reads only the calls with long results, and the files that were read twice."""

    def __init__(self, archive: Sequence[Message], texts: Texts) -> None:
        self.command_lines: dict[Place, str] = {}  # by the place of the result
        self._repeats: dict[Place, Repeat] = {}
        pairs = list(_long_results(archive))
        reads = []
        for (_, result), call in zip(pairs, _extracts(archive, [call for call, _ in pairs], texts), strict=True):
            if call is None:
                continue
            if words := [value for key, value in call.action.arguments if key in COMMAND_KEYS]:
                self.command_lines[result] = " ".join(words)[:COMMAND_CHARS]
            if call.action.printed:
                reads.append((call, result))
        self._find_repeats(archive, texts, reads)

    def _find_repeats(self, archive: Sequence[Message], texts: Texts, reads: list[tuple[Extract, Place]]) -> None:
        times = Counter(file_name(call.action.printed) for call, _ in reads)
        reads = [(call, place) for call, place in reads if times[file_name(call.action.printed)] > 1]
        repeats = Repeats()
        for (call, place), result in zip(reads, _extracts(archive, [place for _, place in reads], texts), strict=True):
            if result and (output := repeats.add(call, result)) and output.sources:
                sources = [list(map(_place_of, copies)) for copies in output.sources]
                self._repeats[place] = Repeat(label(output.subject, 500), sources)

    def account(self, message: Message, place: Place, prompt: Container[Hashable]) -> Account:
        """A read of text that has left the `prompt`, even in part, was needed. It is a tool's output like any other."""
        repeat = self._repeats.get(place)
        if repeat and all(any(copy in prompt for copy in copies) for copies in repeat.sources):
            return Account("rereads", repeat.path)
        part = message.parts[place[1]]
        if part.tool.endswith(CONTROL_TOOLS):
            return ROUNDS
        if part.kind == "thinking":
            return THINKING
        if message.role == "assistant":
            return account_of("replies", part.tool)
        if part.call:
            return account_of("results", part.tool, self.command_lines.get(place, ""))
        if part.instructs and part.injected:
            return Account("system", "instructions")
        if message.role == "system":
            return Account("system", "prompt")
        if part.injected or part.kind == "other":
            return Account("notices")
        return Account("user", "text" if part.kind == "text" else "attachments")


def _place_of(output: Output) -> Place:
    return output.message.seq, output.message.parts.index(output.part)


def _long_results(archive: Sequence[Message]) -> Iterator[tuple[Place, Place]]:
    """Where each one's call is, and where it is."""
    calls = {}
    for message in archive:
        for number, part in enumerate(message.parts):
            if part.kind == "call":
                calls[part.call] = message.seq, number
            elif _is_long_result(part) and part.call in calls:
                yield calls[part.call], (message.seq, number)


def _is_long_result(part: Part) -> bool:
    return part.kind == "result" and part.tokens >= LEAST_NAMED


def _extracts(archive: Sequence[Message], places: Sequence[Place], texts: Texts) -> Iterable[Extract | None]:
    for batch in sliced(places, BATCH):
        seqs = list({seq for seq, _ in batch})
        read = dict(zip(seqs, texts.read([archive[seq] for seq in seqs]), strict=True))
        for seq, number in batch:
            message = archive[seq]
            whole = len(read[seq]) == len(message.parts)  # a deleted message is stored blank
            yield Extract(message, message.parts[number], read[seq][number]) if whole else None
