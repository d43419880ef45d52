"""How an agent's module describes its channels: the wordings, wrappers and tools that carry someone's words."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from sessions.engine.history.messages import Block, digest
from sessions.engine.history.speech import Speaker, TaskEvent, Topic, Utterance
from sessions.protocols.jsonbytes import Json, Malformed, loads

Reader = Callable[[str], list[Utterance]]  # returns nothing for a text that it does not recognise
TaskReader = Callable[[str, str], list[TaskEvent]]  # is given a text, and for a result its call's arguments as JSON
PLAN_MODE = "plan mode"
BYSTANDERS: tuple[Speaker, ...] = ("notice", "tool")
SUBJECT_CHARS = 300
TRAILER_CHARS = 2_000  # more than any client adds to a command's output, with a long path in it


class Wording:
    """A reader for a text that starts with a pattern. The pattern must match or fail in linear time.

    The group `text` is what the speaker said; without it, the whole text is. The groups `notice` and `tool` hold
    what those add to it. The subject is fixed, or else it lists what `names` finds at the starts of lines.
    """

    def __init__(self, pattern: str, speaker: Speaker, topic: Topic = "", subject: str = "", names: str = "") -> None:
        self.pattern = re.compile(pattern, re.DOTALL)
        self.speaker = speaker
        self.topic = topic
        self.subject = subject
        self.names = re.compile(f"^{names}", re.MULTILINE) if names else None

    def __call__(self, text: str) -> list[Utterance]:
        if not (found := self.pattern.match(text)):
            return []
        groups = found.groupdict("") if "text" in self.pattern.groupindex else {"text": text}
        subject = ", ".join(self.names.findall(text))[:SUBJECT_CHARS] if self.names else self.subject
        spoken = {"text": Utterance(self.speaker, groups["text"].strip(), self.topic, subject=subject)}
        spoken |= {name: Utterance(name, groups[name].strip()) for name in BYSTANDERS if groups.get(name)}
        return [spoken[name] for name in groups if name in spoken]


class TaskStatus:
    """A reader for the client's word that a task runs, or has ended. The pattern must match or fail in linear time.

    The group `id` names the task, and so does each of the call's arguments in `named_by`. The call must have set
    the argument `asked_by`, if there is one. A `trailer` follows a command's output; any other status starts its text.
    """

    def __init__(
        self,
        pattern: str,
        *,
        running: bool,
        kind: str = "",
        named_by: Sequence[str] = (),
        asked_by: str = "",
        trailer: bool = False,
    ) -> None:
        self.pattern = re.compile(rf"(?m:^)(?:{pattern})\s*\Z" if trailer else pattern)
        self.running = running
        self.kind = kind
        self.named_by = named_by
        self.asked_by = asked_by
        self.trailer = trailer

    def __call__(self, text: str, arguments: str) -> list[TaskEvent]:
        found = self.pattern.search(text, len(text) - TRAILER_CHARS) if self.trailer else self.pattern.match(text)
        if not found:
            return []
        given = json_object(arguments)
        if self.asked_by and not given.get(self.asked_by):
            return []
        names = [found.groupdict().get("id"), *map(given.get, self.named_by)]
        return [TaskEvent(name, self.running, self.kind) for name in dict.fromkeys(map(str, filter(None, names)))]


class Wrapper(Struct, frozen=True):
    """A stretch that starts a line, and may share its block with the user's words."""

    opening: str  # a pattern
    closing: str
    read: Reader  # is given the stretch with its opening and closing
    quotes: bool = False  # it holds a file, an output or a report as it is, which can therefore spell the closing


class RefusedCall(Struct, frozen=True):
    """What stands in place of a result when the user refuses the call."""

    read: Reader
    built_in: Collection[str] = ()  # tools whose errors only the client words
    interactive: Collection[str] = ()  # tools that have no output but the user's reply


class Channels(Struct, frozen=True, kw_only=True):
    messages: Sequence[Reader] = ()  # for a text in the user's name, to the end of its block
    wrappers: Sequence[Wrapper] = ()
    reminders: Sequence[Reader] = ()  # for the inside of a `<system-reminder>`, or a section of a system message
    items: Sequence[Reader] = ()  # for the JSON of a block whose type the protocol does not interpret
    refusals: Sequence[RefusedCall] = ()
    calls: Mapping[str, Callable[[Json], list[Utterance]]] = {}  # by tool, given the arguments
    results: Mapping[str, Callable[[str, Json], list[Utterance]]] = {}  # by tool, given the result and the arguments
    task_results: Mapping[str, Sequence[TaskReader]] = {}  # by tool
    task_notices: Sequence[TaskReader] = ()  # for a user's block, a reminder, an item, or a system message's paragraph
    passing: Sequence[str] = ()  # patterns, each for the whole of a system message's notice that holds only a moment
    neighbours: Callable[[list[Block]], None] | None = None  # attributes blocks that only an earlier block explains


def first(readers: Iterable[Reader], text: str) -> list[Utterance]:
    for read in readers:
        if spoken := read(text):
            return spoken
    return []


def unproven(utterance: Utterance) -> Utterance:
    """Returns the utterance marked as possibly forged. It loses its subject, so it displaces no proven one."""
    return utterance if utterance.speaker == "tool" else replace(utterance, proven=False, subject="")


def doubted(spoken: Iterable[Utterance]) -> list[Utterance]:
    return list(map(unproven, spoken))


def tagged(tag: str, speaker: Speaker, topic: Topic = "", subject: str = "") -> Wrapper:
    """An element whose whole content has one speaker."""
    read = Wording(f"<{tag}>(?P<text>.*)</{tag}>", speaker, topic, subject)
    return Wrapper(f"<{tag}>", f"</{tag}>", read, quotes=speaker in ("tool", "report") or topic == "instructions")


def followers(blocks: list[Block]) -> list[tuple[Block, Block]]:
    """Returns each text block but the first block, paired with the block before it."""
    return [(before, block) for before, block in pairwise(blocks) if block.kind == "text"]


def report(text: str) -> Utterance:
    """Returns a sub-agent's report. Its subject is its hash, since some clients deliver one several times."""
    return Utterance("report", text.strip(), subject=f"report {digest(text.strip()).hex()[:8]}")


def questions(arguments: Json) -> list[Utterance]:
    """Returns what a question tool asks. The four agents that have one give it the same arguments."""
    return [Utterance("agent", "\n\n".join(map(_question, objects(arguments.get("questions")))), "question")]


def _question(question: Json) -> str:
    options = question.get("options")
    described = [": ".join(strings([each.get("label"), each.get("description")])) for each in objects(options)]
    listed = [f"- {option}" for option in (*strings(options), *described) if option]
    return "\n".join([string(question.get("question") or question.get("title")), *listed])


def answers(given: Mapping[str, list[str]], arguments: Json) -> list[Utterance]:
    """Answers that name their questions by id."""
    asked = {string(each.get("id")): string(each.get("question")) for each in objects(arguments.get("questions"))}
    return answered((asked.get(name) or name, ", ".join(said)) for name, said in given.items())


def answered(pairs: Iterable[tuple[str, str]]) -> list[Utterance]:
    """Questions with their answers, in the form that Claude Code gives them."""
    text = ", ".join(f'"{question}"="{answer}"' for question, answer in pairs)
    return [Utterance("user", text, "answer")] if text else []


def json_value(text: str) -> object:
    """Returns the value of a JSON text, or None if it is not JSON."""
    try:
        return loads(text.encode(errors="surrogatepass"))
    except Malformed:
        return None


def json_object(text: str) -> Json:
    return mapping(json_value(text))


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def strings(value: object) -> list[str]:
    return [member for member in value if isinstance(member, str)] if isinstance(value, list) else []


def objects(value: object) -> list[Json]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []
