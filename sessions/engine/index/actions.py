"""What a call did, told from the shape of its arguments and never from the tool's name."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, repeat, takewhile

from more_itertools import batched
from msgspec import Struct

from sessions.engine.history.messages import Block
from sessions.engine.index.listings import distinct_lines

PATH_KEY = re.compile(r"path|file(?:_?name)?$", re.IGNORECASE)
FOLDER_KEY = re.compile(r"workdir|cwd|working", re.IGNORECASE)
COMMAND_KEYS = ("command", "cmd")
SEARCH_KEY = re.compile(r"pattern|query|regex|glob|command|cmd", re.IGNORECASE)
# One command that prints one file, perhaps after a `cd` and through a filter that only cuts lines.
SHOWS_FILE = re.compile(
    r"(?:cd \S+ && )?(?:cat|nl|sed -n|head|tail|bat|open|type|Get-Content)(?: +(?:-\S+|['\"]?[\d,;p$]+['\"]?))*"
    r" +['\"]?(?P<file>[\w./@~\\:+-]+)['\"]?(?: *\| *(?:sed -n|head|tail)[^|;&>]*)?"
)
FOLDER_CHANGE = re.compile(r"cd (\S{1,200}) && ")
OLD_KEY = re.compile(r"old|search|find|original", re.IGNORECASE)
NEW_KEY = re.compile(r"new|replace", re.IGNORECASE)
EVERYWHERE_KEY = re.compile(r"replace_?all", re.IGNORECASE)
ADDED_KEY = re.compile(r"new|insert|code|text$", re.IGNORECASE)
WHOLE_KEY = re.compile(r"contents?|file_?text", re.IGNORECASE)
FILE = re.compile(r"(?<![\w./@~-])[\w./@~-]{0,250}[\w]\.[A-Za-z]\w{0,7}(?![\w./(-])")
TEXT_KEY = re.compile(r"(?:old|new)_?(?:str|string|text)|contents?|file_?text", re.IGNORECASE)  # never a flag
PATCH_FILE = re.compile(r"^\*\*\* (\w+) File: (\S[^\n]*)\n(?:\*\*\* Move to: ([^\n]*)\n)?", re.MULTILINE)
DIFF_FILE = re.compile(r"^--- (?:a/)?([^\t\n]+)[^\n]*\n\+\+\+ (?:b/)?([^\t\n]+)[^\n]*\n(?=@@)", re.MULTILINE)
NO_FILE = "/dev/null"
HUNK = re.compile(r"^@@.*\n", re.MULTILINE)
SWAP_START = re.compile(r"^[<-]{5,9} SEARCH\n", re.MULTILINE)
SWAP_MIDDLE = re.compile(r"^={5,9}\n", re.MULTILINE)
SWAP_END = re.compile(r"^[>+]{5,9} REPLACE", re.MULTILINE)
HEREDOC = re.compile(r"\b(?:cat|tee) [^\n]{0,300}?<<-? ?['\"]?(\w+)[^\n]*\n")
ACTION_END = re.compile(r"(?:```|</[\w:-]{1,40}>|\}|^Action(?: Input)?:.*)\s*\Z", re.MULTILINE)
# Codex's `exec` takes JavaScript, whose strings are the arguments of the tools that it calls.
SCRIPT = re.compile(r"\btools\.\w+\(")
SCRIPT_STRING = re.compile(
    r"""(?:["']?\b(\w{1,40})["']?: ?)?"""
    r"""(?:"((?:[^"\\\n]|\\.)*+)"|'((?:[^'\\\n]|\\.)*+)'|`((?:[^`\\]|\\.)*+)`)"""
)
SCRIPT_ESCAPE = re.compile(r"\\([nt\\\"'`$])")
MOST_EDITS = 500  # of one call; more are a generated patch
COMMAND_CHARS = 2_000  # files are looked for in the start of a command, not in the script that follows


class Edit(Struct, frozen=True, dict=True):
    path: str
    old: str  # what the model had to quote; "" where it wrote text afresh
    new: str
    whole: bool = False  # the file holds `new` and nothing else
    deletes: bool = False  # the file
    moved_to: str = ""
    everywhere: bool = False  # it replaces each `old` in the file

    @cached_property
    def quoted(self) -> set[str]:
        return distinct_lines(self.old.split("\n"))

    @cached_property
    def removed(self) -> set[str]:
        """The lines that it takes out. Short ones count only where it takes out no others."""
        lines = set(map(str.strip, self.old.split("\n"))).difference(map(str.strip, self.new.split("\n")))
        return distinct_lines(lines) or {line for line in lines if any(map(str.isalnum, line))}


class Action(Struct, frozen=True, dict=True):
    arguments: list[tuple[str, str]]  # each value with its innermost key
    edits: list[Edit]
    files: list[str]  # that it edits or else names
    path: str  # the file or folder that has an argument to itself, if one has
    printed: str  # the one file whose text is all of its output, if there is one

    @cached_property
    def brief(self) -> str:
        """The two longest arguments, which are usually the command or pattern and its place or purpose."""
        values = (value for key, value in self.arguments if not value.isdigit() and not FOLDER_KEY.search(key))
        return " | ".join(sorted(values, key=len, reverse=True)[:2])

    @cached_property
    def shell_command(self) -> str:
        """What it gave a shell to run, or all of its input if that has no keys."""
        commands = [value for key, value in self.arguments if key in COMMAND_KEYS]
        return " ".join(commands or [value for key, value in self.arguments if not key])

    @property
    def command(self) -> str:
        return self.shell_command or self.brief

    @cached_property
    def targets(self) -> list[str]:
        """The files that it is plainly there to read or edit. What a shell command does besides is not known."""
        if self.printed:
            return [self._in_its_folder(self.printed)]
        patches = any(value.lstrip().startswith("*** Begin Patch") for _, value in self.arguments)
        return self.files if self.edits and (self.path or patches) else []

    def _in_its_folder(self, path: str) -> str:
        """A relative path, in the folder that the call names for itself."""
        folders = [value for key, value in self.arguments if FOLDER_KEY.search(key)]
        if changed := FOLDER_CHANGE.match(self.shell_command):
            folders.append(changed[1].strip("'\""))
        return path if path.startswith("~") or ":" in path else posixpath.join("", *folders, path)

    @property
    def text(self) -> str:
        return "\n".join(value for _, value in self.arguments)


def action_of(block: Block) -> Action:
    """A call, or the command that ends the reply of an agent that has no tools."""
    arguments = _flatten(block.text) if block.kind == "call" else [("", _command(block.text))]
    paths = [value for key, value in arguments if PATH_KEY.search(key) and value and "\n" not in value]
    named = paths + [path for _, value in arguments for path in _files_in(value[:COMMAND_CHARS])]
    edits = list(islice(_edits(arguments, named[0] if named else "", paths), MOST_EDITS))
    files = list(dict.fromkeys([edit.path for edit in edits] or named))
    return Action(arguments, edits, files, "".join(paths[:1]), "" if edits else _printed(arguments, paths))


def file_name(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _files_in(text: str) -> list[str]:
    dotted = [word for word in text.split() if "." in word]  # far faster than the pattern
    return FILE.findall(" ".join(dotted))


def _printed(arguments: list[tuple[str, str]], paths: list[str]) -> str:
    if paths:
        searches = any(SEARCH_KEY.search(key) for key, _ in arguments)
        return paths[0] if len(paths) == 1 and not searches else ""
    commands = (SHOWS_FILE.fullmatch(value.strip()) for _, value in arguments if len(value) < COMMAND_CHARS)
    return next((found["file"] for found in commands if found), "")


def acts_in_text(replies: Sequence[list[Block]]) -> bool:
    """Whether this agent writes its commands as text, and gets their output back as user messages."""
    if any(block.kind == "call" for blocks in replies for block in blocks):
        return False
    return len(replies) >= 3 and sum(map(ends_in_action, replies)) >= 0.7 * len(replies)


def ends_in_action(reply: list[Block]) -> bool:
    return bool(reply) and reply[-1].kind == "text" and bool(ACTION_END.search(reply[-1].text[-400:]))


def _command(reply: str) -> str:
    fenced = reply.rstrip().removesuffix("```").rpartition("```")
    return fenced[2].partition("\n")[2] if fenced[1] and reply.rstrip().endswith("```") else reply


def _flatten(text: str) -> list[tuple[str, str]]:
    try:
        waiting = [("", json.loads(text))]
    except (ValueError, RecursionError):
        return _strings_in(text) if SCRIPT.search(text) and not text.startswith("*** ") else [("", text)]
    found = []
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += [(key, member) for member in reversed(value)]
        elif value is not None:
            found.append((key, value if isinstance(value, str) else json.dumps(value)))
    return found


def _strings_in(script: str) -> list[tuple[str, str]]:
    def unescaped(found: re.Match[str]) -> str:
        return {"n": "\n", "t": "\t"}.get(found[1], found[1])

    strings = ((key, "".join(forms)) for key, *forms in SCRIPT_STRING.findall(script))
    return [(key, SCRIPT_ESCAPE.sub(unescaped, text)) for key, text in strings if text] or [("", script)]


def _edits(arguments: list[tuple[str, str]], path: str, paths: list[str]) -> Iterator[Edit]:
    texts = [(key, value) for key, value in arguments if _is_text(key, value)]
    olds = [value for key, value in texts if OLD_KEY.match(key)]
    news = [value for key, value in texts if NEW_KEY.match(key)]
    if paths and olds and news:
        everywhere = any(EVERYWHERE_KEY.fullmatch(key) and value == "true" for key, value in arguments)
        yield from map(
            partial(Edit, everywhere=everywhere), paths if len(paths) == len(olds) else repeat(path), olds, news
        )
        return
    for key, value in texts:
        whole = bool(paths and WHOLE_KEY.fullmatch(key))
        if SWAP_START.match(value) or (not whole and SWAP_START.search(value)):
            yield from _swaps(value, path)
        elif whole or (paths and ADDED_KEY.match(key)):
            yield Edit(path, "", value, whole)
        elif PATCH_FILE.search(value):
            yield from _patch(value)
        elif DIFF_FILE.search(value):
            yield from _unified_diff(value)
        elif (start := HEREDOC.search(value)) and (target := FILE.search(start[0])):
            appends = ">>" in start[0] or " -a " in start[0]
            written = re.split(rf"\n\t*{start[1]}\b", value[start.end() :], maxsplit=1)[0]
            yield Edit(target[0], "", written, whole=not appends)


def _is_text(key: str, value: str) -> bool:
    return bool(TEXT_KEY.fullmatch(key)) or (value not in ("true", "false") and not PATH_KEY.search(key))


def _swaps(text: str, path: str) -> Iterator[Edit]:
    for swap in SWAP_START.split(text)[1:]:
        old, *new = SWAP_MIDDLE.split(SWAP_END.split(swap)[0], 1)
        yield Edit(path, old, "".join(new))


def _patch(text: str) -> Iterator[Edit]:
    """In the format of `apply_patch`."""
    for verb, path, moved_to, changes in batched(PATCH_FILE.split(text)[1:], 4):
        for old, new in _hunks(changes) or [("", "")]:
            yield Edit(path.strip(), old, new, deletes=verb == "Delete", moved_to=moved_to or "")


def _unified_diff(text: str) -> Iterator[Edit]:
    for before, after, changes in batched(DIFF_FILE.split(text)[1:], 3):
        for old, new in _hunks(changes):
            yield Edit(before if after == NO_FILE else after, old, new, deletes=after == NO_FILE)


def _hunks(changes: str) -> list[tuple[str, str]]:
    """Each one's old and new text. Models often leave the leading space off an empty line."""
    hunks = []
    for hunk in filter(None, HUNK.split(changes)):
        lines = list(takewhile(lambda line: line[:1] in " +-\\", hunk.rstrip("\n").split("\n")))
        old, new = ("\n".join(line[1:] for line in lines if line[:1] in ("", " ", sign)) for sign in "-+")
        hunks.append((old, new))
    return hunks
