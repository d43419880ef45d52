"""Work that outlasts the calls that began it: what runs in the background, the task list, and what was created."""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from sessions.engine.history.items import CONTROL_TOOLS
from sessions.engine.history.ledger import Ledger
from sessions.engine.history.quotes import excerpt, fence
from sessions.engine.history.speech import TaskEvent
from sessions.engine.index.gaps import ONLY_LOOKS, opening
from sessions.engine.index.lookback import STEPS, Call, Lookback
from sessions.engine.index.part_texts import Extract, Extracts

COMMAND_CHARS = 200
TASK_CHARS = 400
DONE_TASK_CHARS = 80
# The keys of the tools that keep a task list: one call for the whole list, or one for each task.
STATUS = ("status",)
STEP = ("content", "step", "title", "task")
WORDING = ("subject", "description")
TASK_ID = ("taskId", "task_id")
TASK_CREATED = re.compile(r"Task (#\d{1,6}) created")
FINISHED = re.compile(r"done|complete|cancel|skip|delete", re.IGNORECASE)
COMMIT = re.compile(r"^\[[^\n\]]{1,200} [\da-f]{7,40}\] .{1,200}", re.MULTILINE)  # as git reports one that it has made
CREATES = re.compile(r"(?<![a-z])create(?![a-z])", re.IGNORECASE)
# How forges and trackers name what such a call has made.
CREATED = re.compile(
    r"^\W{0,3}Created (?:issue|pull request)\b.{1,200}"
    r"|https?://[\w./~-]{1,300}/(?:pull|issues?|merge_requests|browse|releases/tag)/[\w.-]{1,60}(?=[\"'\s]|$)",
    re.MULTILINE,
)
RECEIPTS_OF_ONE = 8  # a call that prints more is listing them

Tasks = dict[str, tuple[str, str]]  # by number, the status and the wording


class Statement(Struct):
    text: str
    items: tuple[int, ...] = ()  # the calls that it rests on, which the next fold must look at however old they are
    task: str = ""  # the id of the background task that it tells of


def running(lookback: Lookback, extracts: Extracts, ledger: Ledger) -> list[Statement]:
    """The commands and sub-agents whose start the client reported, and whose end it has not."""
    answered = {call.output: call for call in lookback.calls}
    made = {call.request: call for call in lookback.calls}
    ran_before = {name for fold in ledger.folds[-1:] for name in fold.running}
    started: dict[TaskEvent, tuple[Call, str]] = {}
    latest = None
    for extract in (extract for parts in extracts.worded(lookback.messages) for extract in parts.values()):
        message = extract.message
        latest = made.get(extract, latest)
        call = answered.get(extract)
        # The steps after such an old one are out of sight, so only the last fold knows what has ended since.
        is_old = message.slot in ledger.covered and lookback.ages[message.seq] >= STEPS
        for event in extracts.once(_task_events, extract, call.request if call else None):
            if not event.running:
                started = {each: origin for each, origin in started.items() if not event.ends(each)}
            elif latest and (not is_old or event.id in ran_before):
                started.setdefault(event, (call, "from") if call else (latest, "first listed after"))
    return [_started(event, call, relation) for event, (call, relation) in started.items() if call.folded]


def _started(event: TaskEvent, call: Call, relation: str) -> Statement:
    command = opening(call.action.command, COMMAND_CHARS)
    return Statement(
        f"{event.kind or 'task'} {fence(event.id)}, {relation} {call.label} {command}", (call.item,), event.id
    )


def _task_events(extracts: Extracts, extract: Extract, call: Extract | None) -> list[TaskEvent]:
    if extract.message.role == "assistant":
        return []
    return extracts.task_events(extract.message.role, extract.block, call.block if call else None)


def created(lookback: Lookback, extracts: Extracts) -> Iterator[Statement]:
    """The commits, issues and pull requests that calls made, in the words that those printed."""
    for call in lookback.calls:
        if call.folded and call.output and (receipts := extracts.once(_receipts, call.request, call.output)):
            yield Statement(f"{call.label} {' '.join(map(fence, receipts))}", (call.item,))


def _receipts(extracts: Extracts, request: Extract, output: Extract) -> list[str]:
    """A commit may be printed by a later call that polls its command, but not by a call that only looks."""
    action = request.action
    if (
        action.targets
        or action.path
        or ONLY_LOOKS.fullmatch(action.shell_command)
        or request.part.tool in CONTROL_TOOLS
    ):
        return []
    receipts = COMMIT.findall(output.text)
    if CREATES.search(f"{request.part.tool} {action.shell_command}"):
        receipts += dict.fromkeys(CREATED.findall(output.text))
    return receipts if len(receipts) <= RECEIPTS_OF_ONE else []


def task_list(lookback: Lookback) -> list[Statement]:
    """The agent's own list of steps, while some are open."""
    tasks: Tasks = {}
    writers: list[Call] = []
    for call in lookback.calls:
        if call.folded and not call.failed and (changed := _tasks_after(call, tasks)):
            writers = [call] if len(_values(call, STATUS)) > 1 or not _is_open(tasks) else [*writers, call]
            tasks = changed
    if not _is_open(tasks):
        return []
    lines = (
        f"{number} [{status}] {excerpt(wording, DONE_TASK_CHARS if FINISHED.search(status) else TASK_CHARS)}"
        for number, (status, wording) in tasks.items()
    )
    text = f"As of {writers[-1].label} " + fence("\n".join(lines))
    return [Statement(text, tuple(call.item for call in writers))]


def _is_open(tasks: Tasks) -> bool:
    return not all(FINISHED.search(status) for status, _ in tasks.values())


def _tasks_after(call: Call, tasks: Tasks) -> Tasks:
    """Empty unless this call writes a whole list, adds a task, or changes one's status."""
    if call.output and (added := TASK_CREATED.match(call.output.text)) and (words := _values(call, WORDING)):
        return (tasks if _is_open(tasks) else {}) | {added[1]: ("pending", ": ".join(words[::-1]))}
    statuses = _values(call, STATUS)
    if len(statuses) > 1 and len(words := _values(call, STEP)) == len(statuses):
        return {f"{n}.": task for n, task in enumerate(zip(statuses, words, strict=True), 1)}
    named = [f"#{number}" for number in _values(call, TASK_ID)]
    if statuses and named and named[0] in tasks:
        return tasks | {named[0]: (statuses[0], tasks[named[0]][1])}
    return {}


def _values(call: Call, keys: Collection[str]) -> list[str]:
    return [value for key, value in call.action.arguments if key in keys]
