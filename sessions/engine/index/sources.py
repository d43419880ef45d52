"""What a call brought into the conversation, and from what kind of source. That ranks a text, and is never stated."""

import re
from typing import Literal

from more_itertools import map_reduce
from msgspec import Struct

from sessions.engine.history import outcomes
from sessions.engine.history.items import CONTROL_TOOLS
from sessions.engine.history.quotes import plain
from sessions.engine.index.actions import COMMAND_KEYS, FOLDER_KEY, Action
from sessions.engine.index.listings import distinct_lines, without_numbers
from sessions.engine.index.part_texts import Extract, Extracts

Source = Literal[
    "draft",  # a plan that the user has yet to approve
    "fetched",  # what the agent went back for after a fold
    "brief",  # a document or a ticket that the user named
    "document",
    "outside",  # issues, reviews, pages, MCP servers, and what another agent was asked
    "code",  # any other file that the agent read or wrote
    "verdict",  # of a command that failed, or that printed little
    "output",  # of any other search or command
]

DOCUMENT = re.compile(r"\.(?:md|mdx|markdown|txt|rst|adoc|org)$", re.IGNORECASE)
PLAN_FILE = re.compile(r"\.claude[/\\]plans[/\\]")
NETWORK = re.compile(r"(?:^|[\s;&|(])(?:gh|glab|curl|wget|jira|bd|linear) ")
# The arguments of tools that search the workspace, read a running command's output, or keep the task list.
LOCAL_KEYS = {"pattern", "session_id", "cell_id", "status", "taskId", "subject"}
LINE_RANGE = re.compile(r"sed -n '?(\d+),\d+p")
VERDICT_CHARS = 1_500  # about a screen


class Text(Struct, frozen=True):
    source: Source
    text: str
    lines: frozenset[str]  # the distinct ones, by which a repeat is known
    path: str = ""  # of the file whose text it is
    start: int = 0  # the line of that file at which it begins, where that is known
    arguments: str = ""  # of any other call


def texts_of(extracts: Extracts, request: Extract, output: Extract) -> list[Text]:
    """One for each file that a call edited, or else one for its output. None for a call that is dialogue."""
    action = request.action
    if request.part.tool in CONTROL_TOOLS and request.part.tool != "context_expand":
        return []
    if request.part.kind == "call" and extracts.utterances("assistant", request.block):
        return []
    if action.edits and action.targets:
        return [] if output.failed else _written(action)
    printed = _printed(extracts, request, output)
    if action.printed and not output.failed and not _is_mcp(request):
        text, start = without_numbers(printed)
        [path] = action.targets
        return [Text(_of_file(path), text, _lines(text), path, start or _first_line(action))]
    arguments = _arguments(action)
    source = _source(request)
    if source == "output" and (output.failed or len(printed) < VERDICT_CHARS):
        source = "verdict"
    return [Text(source, printed, _lines(f"{arguments}\n{printed}"), arguments=arguments)]


def _first_line(action: Action) -> int:
    """The line from which a call asked for a file, or 0."""
    asked = [value for key, value in action.arguments if key == "offset"] + LINE_RANGE.findall(action.shell_command)
    return int(asked[0]) if asked and asked[0].isdecimal() and len(asked[0]) < 10 else 0


def _written(action: Action) -> list[Text]:
    pieces = map_reduce((edit for edit in action.edits if edit.new), lambda edit: edit.path, lambda edit: edit.new)
    texts = {path: "\n…\n".join(each) for path, each in pieces.items()}
    return [Text(_of_file(path), text, _lines(text), path) for path, text in texts.items()]


def _printed(extracts: Extracts, request: Extract, output: Extract) -> str:
    """Without the client's header and notices, and without anyone's words, which the dialogue has."""
    text = output.text
    if output.part.kind == "result":
        spoken = extracts.utterances("user", output.block, request.block)
        text = plain("\n".join(said.text for said in spoken if said.speaker == "tool"))
    return outcomes.output(text).rstrip()


def _arguments(action: Action) -> str:
    """A command with the folder that it ran in, or else every argument under its key."""
    arguments = action.arguments
    if any(key in COMMAND_KEYS for key, _ in arguments):
        arguments = [(key, value) for key, value in arguments if key in COMMAND_KEYS or FOLDER_KEY.search(key)]
    return "\n".join(value if key in ("", *COMMAND_KEYS) else f"{key}: {value}" for key, value in arguments)


def _of_file(path: str) -> Source:
    if PLAN_FILE.search(path):
        return "draft"
    return "document" if DOCUMENT.search(path) else "code"


def _source(request: Extract) -> Source:
    action = request.action
    keys = {key for key, _ in action.arguments}
    if request.part.tool == "context_expand":
        return "fetched"
    if "plan" in keys:
        return "draft"
    if _is_mcp(request) or NETWORK.search(action.command):
        return "outside"
    is_local = action.path or keys <= {""} or keys & {*COMMAND_KEYS, *LOCAL_KEYS}
    return "output" if is_local else "outside"


def _is_mcp(request: Extract) -> bool:
    return request.part.tool.startswith("mcp__")


def _lines(text: str) -> frozenset[str]:
    return frozenset(distinct_lines(text.split("\n")))
