"""What happened in the folded messages: what was asked and concluded, the plan, the files and the last calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from sessions.engine.items import item_id
from sessions.engine.lookback import Item
from sessions.engine.messages import ATTACHMENTS
from sessions.engine.quoting import excerpt, fence, moment, word

Count = Callable[[str], int]
OPENING_CHARS = 280  # of a message of the user's that does not fit whole
CONCLUSION_SIZES = (1.5, 0.7, 0.4, 0.2)  # characters for each token of the section, newest first; then as the last
REMARK_CHARS, CALL_CHARS, OUTPUT_CHARS, PLAN_CHARS = 240, 140, 100, 1_500
CONTINUES = " (continues)"


def user_words(items: Sequence[Item], count: Count, least: float, most: float) -> dict[int, str]:
    """The start of each message within `most` tokens; then whole ones, short and recent first, while under `least`."""
    said = [(n, item) for n, item in enumerate(items) if item.voice in ("user", "report") and item.folded]
    lines = dict(_within(((n, _said(item, OPENING_CHARS)) for n, item in reversed(said)), count, most))
    left = least - sum(map(count, lines.values()))
    cut = [(n, item) for n, item in said if n in lines and len(item.gist.text) > OPENING_CHARS]
    for n, item in sorted(cut, key=lambda pair: pair[1].gist.part.tokens * (pair[1].age + 10)):
        text, had = item.gist.text, count(lines[n])
        chars = int(len(text) * (left + had - 20) / item.gist.part.tokens)
        if chars > OPENING_CHARS:
            lines[n] = _said(item, chars)
            left -= count(lines[n]) - had
    return lines


def conclusions(items: Sequence[Item], count: Count, tokens: float) -> dict[int, str]:
    """What the agent said as it ended each turn."""
    ends = [n for n, (item, after) in enumerate(pairwise(items)) if item.voice == "agent" and after.voice == "user"]
    ends = [n for n in reversed(ends) if items[n].folded]
    sizes = (int(tokens * CONCLUSION_SIZES[min(rank, len(CONCLUSION_SIZES) - 1)]) for rank in range(len(ends)))
    return dict(_within(((n, _said(items[n], chars)) for n, chars in zip(ends, sizes, strict=True)), count, tokens))


def plan(items: Sequence[Item], count: Count, tokens: float) -> list[str]:
    """The latest call that listed several steps, each with its status."""
    calls = (item for item in reversed(items) if item.voice == "call")
    item = next((call for call in calls if sum(key == "status" for key, _ in call.gist.action.arguments) > 1), None)
    if item is None or not item.folded:
        return []
    steps = "; ".join(f"{key}: {value}" for key, value in item.gist.action.arguments)
    line = f"{item.label} {fence(excerpt(steps, PLAN_CHARS))}"
    return [line] if count(line) <= tokens else []


def last_steps(items: Sequence[Item], count: Count, tokens: float, told: Iterable[int]) -> list[str]:
    """The newest calls, each with the end of its output, where a verdict stands, and the agent's remarks between."""
    outputs, skip = {id(item.call): item for item in items if item.call}, set(told)
    lines = (
        (n, _said(item, REMARK_CHARS) if item.voice == "agent" else _did(item, outputs.get(id(item.gist))))
        for n, item in reversed(list(enumerate(items)))
        if item.folded and item.voice in ("agent", "call") and n not in skip
    )
    return [line for _, line in sorted(_within(lines, count, tokens))]


def changed_files(items: Sequence[Item], count: Count, tokens: float) -> list[str]:
    """By folder, the latest first."""
    edits = (item for item in items if item.folded and item.voice == "call" and not item.failed)
    latest = {edit.path: n for n, item in enumerate(edits) for edit in item.gist.action.edits}
    folders: dict[str, list[str]] = {}
    for path in sorted(latest, key=latest.__getitem__, reverse=True):
        folder, slash, name = path.rpartition("/")
        tokens -= count(name) + 1 + (0 if folder + slash in folders else count(folder) + 16)
        if tokens < 0:
            break
        folders.setdefault(folder + slash, []).append(name)
    return [f"in {fence(folder or './')}: {fence(', '.join(names))}" for folder, names in sorted(folders.items())]


def _said(item: Item, chars: int) -> str:
    text = item.gist.text.strip()
    message = item.gist.message
    who = {"user": "user", "agent": "you"}.get(item.voice) or f"report of another agent {moment(message.at)}"
    who += "".join(f" with {item_id(message.role, p)}" for p in message.parts if p.kind in ATTACHMENTS and not p.call)
    return f"{item.id} {who}: {fence(text[:chars])}{CONTINUES * (len(text) > chars)}"


def _did(call: Item, output: Item | None) -> str:
    action, head = call.gist.action, " ".join(filter(None, (call.id, word(call.gist.part.tool))))
    failed = call.failed
    if action.edits and not failed:
        return f"{head} changed {fence(excerpt(' '.join(action.files), CALL_CHARS))}"
    line = f"{head} {fence(excerpt(action.brief, CALL_CHARS))}"
    if output is None or (action.path and not failed):  # the end of a file says nothing
        return line
    text = " ".join(output.gist.block.text[-4 * OUTPUT_CHARS :].split())
    ending = "…" * (len(text) > OUTPUT_CHARS) + text[-OUTPUT_CHARS:]
    source = "" if output.id == call.id else f"{output.id} "
    return f"{line} {'failed' if failed else 'gave'} {source}{moment(output.gist.message.at)} {fence(ending)}"


def _within(lines: Iterable[tuple[int, str]], count: Count, tokens: float) -> Iterator[tuple[int, str]]:
    for n, line in lines:
        tokens -= count(line) + 1
        if tokens < 0:
            return
        yield n, line
