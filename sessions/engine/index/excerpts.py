"""The working set: the passages of files that the agent is likely to edit next without reading them again."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import count, groupby, pairwise

from more_itertools import map_reduce, unique_justseen
from msgspec import Struct

from sessions.engine.history.quotes import excerpt as one_line
from sessions.engine.history.quotes import fence
from sessions.engine.index.lookback import Item
from sessions.engine.index.passages import FileText, Passage, follows

FAR = 10  # steps: an edit that quotes text older than this was made from memory
HABIT_HALF_LIFE = 80  # steps, like the next two
TALK_HALF_LIFE = 10
FRESH_HALF_LIFE = 8
WRITTEN = 2.0  # how much likelier the agent is to return to lines that it wrote than to lines that it read
SEARCHED = 0.5  # and to those that a search or another command printed
WORTH = 0.25  # the score at which a passage repays its tokens
LABEL_TOKENS = 14
GAP_TOKENS = 4
COMMAND_CHARS = 100


class Source(Struct):
    """Some of a file's text, as one call read it or left it."""

    item: Item
    path: str
    text: FileText
    old: set[str]  # the lines that an edit quoted
    whole: bool = False
    command: str = ""  # it may print several files, or none, so its output is filed under no file

    @property
    def file(self) -> str:
        """Its name alone, by which later reads and edits outdate even the output of a search."""
        return self.path.rpartition("/")[2]

    @property
    def origin(self) -> str:
        return one_line(self.command, COMMAND_CHARS)

    @property
    def heading(self) -> str:
        return "" if self.command else self.path


class Excerpt(Struct, dict=True):
    order: int  # of its source
    source: Source
    passage: Passage
    live: set[str]  # its distinct lines that nothing newer shows or has replaced
    changes: dict[str, str]  # those that an edit replaced, with that edit's id
    score: float

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The lines left once those that are not live are taken off both ends. None is taken from the middle."""
        stale = self.passage.distinct - self.live
        lines = self.passage.lines
        if not stale:
            return 0, len(lines)
        bare = [line.strip() for line in lines]
        live = [n for n, line in enumerate(bare) if line in self.live]
        first = max((n + 1 for n in range(live[0]) if bare[n] in stale), default=0)
        return first, next((n for n in range(live[-1], len(bare)) if bare[n] in stale), len(bare))

    @property
    def lines(self) -> list[str]:
        return self.passage.lines[slice(*self.bounds)]


def spellings_of(items: Sequence[Item]) -> dict[str, str]:
    """One spelling for each path. A relative one stands for the longer that ends in it, if there is just one."""
    paths = {path for item in items if item.voice == "call" for path in item.extract.action.files}
    paths.update(item.extract.action.printed for item in items if item.voice == "call")
    namesakes = map_reduce(paths, lambda path: path.rpartition("/")[2])
    spellings = {}
    for path in paths:
        short = path.removeprefix("./")
        longer = {other for other in namesakes[path.rpartition("/")[2]] if other.endswith(f"/{short}")} - {f"./{short}"}
        longest = max(longer, key=len, default=short)
        spellings[path] = longest if all(longest.endswith(other.removeprefix("./")) for other in longer) else short
    return spellings


def working_set(
    items: Sequence[Item], spellings: Mapping[str, str], quoted: Set[int], tokens: float, detail: float
) -> tuple[list[str], float]:
    """The lines, and about how many tokens they hold. The `quoted` items are in the index already."""
    sources = [source for item in items for source in _sources(item, spellings)]
    chosen = []
    spent = 0.0
    headed = set[tuple[int, str] | str]()
    for excerpt in sorted(_excerpts(sources, _talk(items), WORTH / detail), key=lambda excerpt: -excerpt.score):
        source = excerpt.source
        lines = excerpt.lines
        if source.item.extract.part.item in quoted:
            continue
        heading = source.item.extract.part.item, source.path
        cost = (sum(map(len, lines)) + len(lines)) * source.item.extract.density + GAP_TOKENS
        cost += (heading not in headed) * (LABEL_TOKENS + len(source.origin) / 3)
        cost += (source.heading not in headed) * (LABEL_TOKENS + len(source.path) / 3)
        if spent + cost <= tokens:
            spent += cost
            headed |= {heading, source.heading}
            chosen.append(excerpt)
        elif tokens - spent < 4 * LABEL_TOKENS:
            break
    edits = {source.path: source.item.id for source in sources if source.item.voice == "call"}
    return list(_render(chosen, edits)), spent


def _sources(item: Item, spellings: Mapping[str, str]) -> Iterator[Source]:
    if item.failed and (item.voice == "call" or item.extract.part.error):
        return
    if item.voice == "call":
        for edit, text in zip(item.extract.action.edits, item.extract.written, strict=True):
            yield Source(item, spellings[edit.path], text, edit.quoted, edit.whole)
    elif item.call and not item.call.action.edits and item.call.action.files:
        action = item.call.action
        command = "" if action.printed else action.brief
        path = action.printed or action.files[0]
        yield Source(item, spellings.get(path, path), item.extract.listed, set(), command=command)


def _talk(items: Sequence[Item]) -> dict[str, float]:
    """How much each name has come up of late in what the user and the agent wrote."""
    talk = defaultdict[str, float](float)
    for item in items:
        if item.own and item.age < 6 * TALK_HALF_LIFE:
            weight = 0.5 ** (item.age / TALK_HALF_LIFE) / max(1, len(item.extract.names) / 8) ** 0.5
            for name in item.extract.names:
                talk[name] += weight
    return talk


def _habit(sources: Sequence[Source]) -> float:
    """The share of recent edits that were made from memory. Some agents read a file before each edit, some never."""
    shown: dict[str, int] = {}
    quoted = set[str]().union(*(source.old for source in sources))
    last_edit = min((s.item.age for s in sources if s.item.voice == "call" or s is sources[0]), default=0)
    far = 0.5  # one in four to begin with, and less while the agent only reads
    edits = 2 + last_edit / 10
    for source in sources:
        age = source.item.age
        if ages := [shown[line] for line in source.old if line in shown]:
            weight = 0.5 ** (age / HABIT_HALF_LIFE)
            far = far + weight * (max(ages) - age > FAR)
            edits = edits + weight
        elif source.whole and not source.item.extract.action.path:  # files written through the shell are seldom edited
            edits += 0.5 ** (age / HABIT_HALF_LIFE)
        shown.update(dict.fromkeys(quoted & source.text.distinct, age))
    return far / edits


def _excerpts(sources: Sequence[Source], talk: dict[str, float], worth: float) -> Iterator[Excerpt]:
    """Newest first, so that a line is taken from the last call that showed it and dropped once an edit replaced it.

    The score stands for the chance that an edit will quote the passage. Its exponents were fitted to recorded sessions.
    """
    habit = _habit(sources) ** 0.75
    written = set[str]().union(*(source.text.distinct for source in sources if source.item.voice == "call"))
    quoted = Counter(line for source in sources for line in source.old)
    known = defaultdict[str, set[str]](set)
    rewritten = set[str]()
    replaced = defaultdict[str, dict[str, str]](dict)
    for order, source in reversed(list(enumerate(sources))):
        if source.path in rewritten:
            continue
        stale = known[source.file]
        changes = replaced[source.file]
        age = source.item.age
        weight = habit * (1 + 0.5 ** (age / FRESH_HALF_LIFE)) / (age + 3) ** 0.4 * (SEARCHED if source.command else 1)
        hottest = _heat(source.item.extract.names, talk)
        shown = source.text.distinct
        worked_on = not (written.isdisjoint(shown) and quoted.keys().isdisjoint(shown))
        promising = source.item.folded and (worked_on or weight * hottest >= worth) and not shown <= stale
        for passage in source.text.passages if promising else ():
            if not (live := passage.distinct - stale):
                continue
            score = weight * (1 + WRITTEN * len(live & written) / len(live))
            if again := quoted.keys() & live:
                score *= (1 + 5 * sum(map(quoted.__getitem__, again)) / len(live)) ** 0.5
            if score * hottest >= worth and (score := score * _heat(passage.names, talk)) >= worth:
                changed = {line: changes[line] for line in changes.keys() & passage.distinct}
                yield Excerpt(order, source, passage, live, changed, score)
        if gone := source.old - shown - stale:
            changes.update(dict.fromkeys(gone, source.item.id))
        stale.update(shown, source.old)
        if source.whole:
            rewritten.add(source.path)


def _heat(names: set[str], talk: dict[str, float]) -> float:
    return math.pow(1 + 10 * max(map(talk.__getitem__, talk.keys() & names), default=0), 0.2)


def _render(excerpts: list[Excerpt], last_edits: dict[str, str]) -> Iterator[str]:
    excerpts.sort(key=lambda excerpt: (excerpt.source.heading, excerpt.order, excerpt.passage.start))
    for path, of_file in groupby(excerpts, lambda excerpt: excerpt.source.heading):
        changed = f" last changed by {last_edits[path]}" if path in last_edits else ""
        yield f"### {fence(path)}{changed}" if path else "### Output of searches and other commands"
        for _, of_source in groupby(of_file, lambda excerpt: excerpt.source.item.id):
            runs = list(_runs(list(of_source)))
            source = runs[0][0].source
            item = source.item
            label = f"After {item.id}" if item.voice == "call" else item.label
            origin = f" of {fence(source.origin)}" if source.command else ""
            yield f"{label}{origin}: {fence(chr(10).join(map(_quote, runs, count())))}"


def _runs(excerpts: list[Excerpt]) -> Iterator[list[Excerpt]]:
    """Neighbours joined, unless the file's own numbers show a gap between them."""
    run = excerpts[:1]
    for before, after in pairwise(excerpts):
        touches = (
            before.order == after.order
            and before.passage.start + before.bounds[1] == after.passage.start + after.bounds[0]
        )
        if not touches or not follows(*before.passage.numbers[-1:], *after.passage.numbers[:1]):
            yield run
            run = []
        run.append(after)
    yield run


def _quote(run: list[Excerpt], place: int) -> str:
    numbers = run[0].passage.numbers[run[0].bounds[0] :]
    gap = [f"… line {numbers[0]}"] if numbers and numbers[0] > 1 else ["…"] * bool(place)
    lines = (_unless_replaced(line, each) for each in run for line in each.lines)
    return "\n".join([*gap, *unique_justseen(lines, key=lambda line: line if line[:1] == "…" else object())]).rstrip()


def _unless_replaced(line: str, excerpt: Excerpt) -> str:
    edit = excerpt.changes.get(line.strip())
    return f"… replaced by {edit.strip('§')}" if edit else line
