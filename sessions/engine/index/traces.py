"""Short traces of what the agent did: the calls between two things said, the files changed, and its task list."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from sessions.engine.history.messages import Part
from sessions.engine.history.quotes import excerpt, fence, moment, word
from sessions.engine.index.lookback import Item
from sessions.engine.index.part_texts import Extract, Extracts

Count = Callable[[str], int]

CALL_CHARS = 140
OUTPUT_CHARS = 100
TASK_CHARS = 300
DONE_TASK_CHARS = 60
NAMED_FILES = 4
NAMED_FAILURES = 1
NAMED_COMMANDS = 2
COMMAND_CHARS = 80
# Commands whose effect lasts, and which no edit shows.
LASTING = re.compile(
    r"(?:&& |; )((?:git (?:commit|push|merge|rebase|reset|revert|checkout|switch|stash|mv|rm|tag)"
    r"|gh (?:pr|issue|release) (?:create|merge|close)|(?:npm|pnpm|yarn|pip|uv|cargo|go) (?:install|add|get|remove)"
    r"|mv|rm)\b[^&;|\n$]*)"
)
# The keys of the tools that keep a task list: one call for the whole list, or one for each task.
STATUS = ("status",)
STEP = ("content", "step", "title", "task")
WORDING = ("subject", "description")
TASK_ID = ("taskId", "task_id")
CREATED = re.compile(r"Task (#\d{1,6}) created")
FINISHED = re.compile(r"done|complete|cancel|skip", re.IGNORECASE)
ANSWERS_BY_EXIT_CODE = re.compile(r"(?:rg|grep|diff|git (?:diff|grep)|cmp|test|which)\b")
STALE_TURNS = 2  # messages from the user, after which a task list that nobody updates is taken as dropped


class Traces:
    """The calls that an index has in sight, by item."""

    def __init__(self, items: Sequence[Item], extracts: Extracts, refused: Collection[int]) -> None:
        self.extracts = extracts
        self.refused = refused  # the dialogue tells of these
        self.calls = {item.extract.part.item: item for item in items if item.voice == "call"}
        self.outputs = {item.call.part.item: item for item in items if item.call}

    @cached_property
    def last_success(self) -> dict[tuple[str, str], Item]:
        return {_deed(call): call for call in self.calls.values() if not call.failed}

    def gap(self, calls: Sequence[Part], missing: Sequence[str]) -> str:
        """One line for what is missing between two things said. `missing` names what else is."""
        facts = [_calls(calls)] if calls else []
        known = [self.calls[part.item] for part in calls if part.item in self.calls]
        changed = [_file_name(edit.path) for call in known if not call.failed for edit in call.extract.action.edits]
        if names := list(dict.fromkeys(changed)):
            facts.append(f"changed {' '.join(map(word, names[:NAMED_FILES]))}{' …' * (len(names) > NAMED_FILES)}")
        ran = (each for call in known if not call.failed for each in self.extracts.once(_lasting, call.extract))
        if commands := list(dict.fromkeys(ran))[-NAMED_COMMANDS:]:
            facts.append(f"ran {fence('; '.join(commands))}")
        facts += list(filter(None, map(self._failure, known)))[-NAMED_FAILURES:]
        facts += [f"left out: {', '.join(missing)}"] if missing else []
        return f"… {'; '.join(facts)}"

    def _failure(self, call: Item) -> str:
        """One that the same call has since got past would only mislead, unless that took other arguments."""
        action = call.extract.action
        if not call.failed or call.extract.part.item in self.refused or ANSWERS_BY_EXIT_CODE.match(action.command):
            return ""
        success = self.last_success.get(_deed(call))
        if success is None or success.extract.part.item < call.extract.part.item:
            return self.step(call)
        keys = {key for key, _ in action.arguments}
        added = [f"{key}={value}" for key, value in success.extract.action.arguments if key not in keys]
        if not added or action.edits:
            return ""
        remedy = excerpt(" ".join(sorted(added, key=len)), CALL_CHARS)
        return f"{self.step(call)}, and worked as {success.id} with {fence(remedy)}"

    def step(self, call: Item) -> str:
        """A call with the end of its output, where a verdict stands."""
        action = call.extract.action
        head = " ".join(filter(None, (call.id, word(call.extract.part.tool))))
        if action.edits and not call.failed:
            return f"{head} changed {fence(excerpt(' '.join(action.files), CALL_CHARS))}"
        line = f"{head} {fence(excerpt(action.brief, CALL_CHARS))}"
        output = self.outputs.get(call.extract.part.item)
        if output is None or (action.printed and not call.failed):  # the end of a file says nothing
            return line
        text = " ".join(output.extract.text[-4 * OUTPUT_CHARS :].split())
        ending = "…" * (len(text) > OUTPUT_CHARS) + text[-OUTPUT_CHARS:]
        source = "" if output.id == call.id else f"{output.id} "
        return (
            f"{line} {'failed' if call.failed else 'gave'} {source}{moment(output.extract.message.at)} {fence(ending)}"
        )


def last_calls(items: Sequence[Item], traces: Traces, count: Count, tokens: float) -> list[str]:
    """The newest folded calls, back to the user's latest words."""
    since = takewhile(lambda item: item.voice != "user", (item for item in reversed(items) if item.before_cut))
    lines = (traces.step(item) for item in since if item.folded and item.voice == "call")
    return within(lines, count, tokens)[::-1]


def task_list(items: Sequence[Item], count: Count, tokens: float) -> list[str]:
    """The agent's own list of steps, while some are open and it is being kept up."""
    tasks: dict[str, tuple[str, str]] = {}  # by id, the status and the wording
    latest = None
    turns = set[int]()
    for item in items:
        if item.voice == "user":
            turns.add(item.extract.message.seq)
        elif changed := _tasks_after(item, tasks):
            tasks = changed
            latest = item
            turns.clear()
    if not latest or len(turns) >= STALE_TURNS or all(FINISHED.search(status) for status, _ in tasks.values()):
        return []
    if not latest.folded and latest.voice == "call" and len(_values(latest.extract, STATUS)) > 1:
        return []
    lines = (
        f"{name} [{status}] {excerpt(wording, DONE_TASK_CHARS if FINISHED.search(status) else TASK_CHARS)}"
        for name, (status, wording) in tasks.items()
    )
    shown = within(lines, count, tokens)
    return [f"As of {latest.label} {fence(chr(10).join(shown))}"] if shown else []


def _tasks_after(item: Item, tasks: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Empty unless this item writes a whole list, adds a task, or changes one's status."""
    if item.call and (created := CREATED.match(item.extract.text)) and (words := _values(item.call, WORDING)):
        still_open = any(not FINISHED.search(status) for status, _ in tasks.values())
        return (tasks if still_open else {}) | {created[1]: ("pending", ": ".join(words[::-1]))}
    statuses = _values(item.extract, STATUS) if item.voice == "call" else []
    if len(statuses) > 1 and len(words := _values(item.extract, STEP)) == len(statuses):
        return {f"{n}.": task for n, task in enumerate(zip(statuses, words, strict=True), 1)}
    named = [f"#{name}" for name in _values(item.extract, TASK_ID)] if statuses else []
    return tasks | {named[0]: (statuses[0], tasks[named[0]][1])} if named and named[0] in tasks else {}


def _values(call: Extract, keys: Collection[str]) -> list[str]:
    return [value for key, value in call.action.arguments if key in keys]


def changed_files(items: Sequence[Item], spellings: Mapping[str, str], count: Count, tokens: float) -> list[str]:
    """By folder, the latest first."""
    edits = (item for item in items if item.folded and item.voice == "call" and not item.failed)
    latest = {spellings[edit.path]: n for n, item in enumerate(edits) for edit in item.extract.action.edits}
    folders: dict[str, list[str]] = {}
    for path in sorted(latest, key=latest.__getitem__, reverse=True):
        folder, slash, name = path.rpartition("/")
        tokens -= count(name) + 1 + (0 if folder + slash in folders else count(folder) + 16)
        if tokens < 0:
            break
        folders.setdefault(folder + slash, []).append(name)
    return [f"in {fence(folder or './')}: {fence(', '.join(names))}" for folder, names in sorted(folders.items())]


def within(lines: Iterable[str], count: Count, tokens: float) -> list[str]:
    taken = []
    for line in lines:
        tokens -= count(line) + 1
        if tokens < 0:
            break
        taken.append(line)
    return taken


def _calls(calls: Sequence[Part]) -> str:
    """There is one such line for each remark, so it is as short as can be read."""
    if len(calls) == 1:
        return f"{word(calls[0].tool)} T{calls[0].item}"
    return f"calls T{calls[0].item}-T{calls[-1].item}"


def _lasting(extracts: Extracts, call: Extract) -> list[str]:
    return [excerpt(command, COMMAND_CHARS) for command in LASTING.findall(f"; {call.action.command}")]


def _deed(call: Item) -> tuple[str, str]:
    action = call.extract.action
    return call.extract.part.tool, action.files[0] if action.edits else action.command


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
