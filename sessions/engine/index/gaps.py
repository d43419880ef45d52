"""The line that stands for the calls between two things said. It names and quotes them, and draws no conclusion."""

import re
from collections.abc import Mapping, Sequence

from more_itertools import map_reduce, unique_everseen

from sessions.engine.history import outcomes
from sessions.engine.history.messages import Part
from sessions.engine.history.quotes import fence, word
from sessions.engine.index.actions import FOLDER_CHANGE, file_name
from sessions.engine.index.lookback import Call

COMMAND_CHARS = 80  # enough for a program, its verb and its first arguments
FAILED_COMMAND_CHARS = 240  # more, since any part of it may be what failed
NAMED_FILES = 6  # for each tool
NAMED_COMMANDS = 3
# A search or a listing, perhaps through filters. It did nothing, so it is only counted.
ONLY_LOOKS = re.compile(
    rf"(?:{FOLDER_CHANGE.pattern})?(?:rg|grep|find|ls|wc|nl|cat|sed -n|head|tail|git (?:log|status|diff|show)) "
    r"(?:2>&1|2>/dev/null|(?!-delete|-exec|xargs)[^&;>\n])*+"
)


def describe(parts: Sequence[Part], known: Mapping[int, Call]) -> str:
    """Such as `T4-T9: Read a.py b.py; Bash ⟦make⟧ (exit 2)`. `known` has the calls within the look-back, by item."""
    ids = "-".join(unique_everseen((f"T{parts[0].item}", f"T{parts[-1].item}")))
    by_tool = map_reduce(parts, lambda part: part.tool)
    return f"{ids}: {'; '.join(_calls_to(tool, own, known) for tool, own in by_tool.items())}"


def opening(text: str, chars: int) -> str:
    """The start of a text's first line, fenced, with … after it if there is more."""
    text = text.strip()
    if folder := FOLDER_CHANGE.match(text):
        chars += folder.end()
    start = text[:chars].partition("\n")[0]
    return fence(start) + "…" * (start != text)


def _calls_to(tool: str, parts: list[Part], known: Mapping[int, Call]) -> str:
    """A count says that there may be more calls than are named."""
    calls = [known[part.item] for part in parts if part.item in known]
    files = [f"{word(file_name(path))}{outcome(call)}" for call in calls for path in call.action.targets]
    commands = [
        f"{opening(command, FAILED_COMMAND_CHARS if call.failed else COMMAND_CHARS)}{outcome(call)}"
        for call in calls
        if not call.action.targets and (command := call.action.shell_command) and not ONLY_LOOKS.fullmatch(command)
    ]
    count = [f"×{len(parts)}"] * (len(parts) > 1)
    return " ".join([word(tool), *count, *_last(files, NAMED_FILES), *_last(commands, NAMED_COMMANDS)])


def _last(names: Sequence[str], most: int) -> list[str]:
    """Without repeats, in the order in which each last came."""
    return list(unique_everseen(reversed(names)))[:most][::-1]


def outcome(call: Call) -> str:
    """What the client reported of a call that failed, after a space. Of any other, nothing."""
    if not call.output or not call.failed:
        return ""
    code = outcomes.exit_code(call.output.text)
    return " (error)" if code in ("", "0") else f" (exit {code})"
