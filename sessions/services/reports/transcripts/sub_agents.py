"""Which call started which sub-agent. Nothing records that, but they share a prompt, or the result names its id."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from sessions.engine.history.messages import Block, Message, clean
from sessions.engine.history.quotes import excerpt
from sessions.engine.index.actions import action_of
from sessions.models import Branch, Session
from sessions.services.archive import store
from sessions.services.archive.branches import BranchState
from sessions.services.archive.contents import Archive
from sessions.services.reports.transcripts.outlines import Stamp

STARTS_AGENT = re.compile(r"Task|Agent|task|spawn_agent|subagent(?:_fork)?")  # the tools that do
NAME_CHARS = 80
NAME_KEYS = ("description", "task_name", "name")
PROMPT_KEYS = ("prompt", "message")
SHORTEST_ID = 6
NICKNAME = re.compile(r'"nickname": ?"([^"]{1,40})"')  # what Codex calls the sub-agent, in the call's result


class SubAgent(Struct):
    name: str
    branches: list[int]  # its first, then those of its own rewinds and compactions
    messages: int
    item: int = 0  # the call that started it, if that is known

    @property
    def branch(self) -> int:
        return self.branches[-1]

    @property
    def call(self) -> str:
        return f"T{self.item}"


class Start(Struct):
    """A call that starts a sub-agent."""

    item: int
    name: str
    prompt: str
    result: str


def task_name(call: Block) -> str:
    """Empty unless the call starts a sub-agent."""
    return _name(dict(action_of(call).arguments)) if STARTS_AGENT.fullmatch(call.tool) else ""


def of(session: Session) -> list[SubAgent]:
    return _of(Stamp.of(session))


@lru_cache(maxsize=16)
def _of(stamp: Stamp) -> list[SubAgent]:
    with store.reading(stamp.session_id) as state:
        families = _families(state.branches.values())
        if not families:
            return []
        archive = state.archive
        messages = [m for m in state.messages if any(STARTS_AGENT.fullmatch(p.tool) for p in m.parts)]
        agents = [SubAgent("", [branch.number for branch in family], family[-1].length) for family in families]
        ids = [first.thread.rpartition("/")[2] for first, *_ in families]
        # A fork of its parent is given its prompt after all of that history, compactions included.
        spoken = [[m for each in family for m in each.history[each.shared :] if m.speaks] for family in families]
    starts = _starts(archive, messages)
    prompts = _texts(archive, spoken)
    # Ids first, since two sub-agents may be given the same prompt.
    for agent, own_id in zip(agents, ids, strict=True):
        _claim(agent, starts, (start for start in starts if len(own_id) >= SHORTEST_ID and own_id in start.result))
    for agent, texts in zip(agents, prompts, strict=True):
        _claim(agent, starts, (start for start in starts if start.prompt in texts))
    for agent, texts in zip(agents, prompts, strict=True):
        _claim(agent, starts, (start for start in starts if any(text.endswith(start.prompt) for text in texts)))
        agent.name = agent.name or clean(excerpt("".join(texts[:1]), NAME_CHARS))
    return agents


def _families(branches: Iterable[BranchState]) -> list[list[BranchState]]:
    """For each sub-agent, its branches."""
    families = []
    family_of = dict[int | None, list[BranchState]]()
    for branch in sorted(branches, key=lambda branch: branch.number):
        if branch.kind == Branch.Kind.SUBAGENT:
            families.append(family_of.setdefault(branch.number, [branch]))
        elif branch.kind != Branch.Kind.SIDE and branch.parent in family_of:
            family_of.setdefault(branch.number, family_of[branch.parent]).append(branch)
    return families


def _starts(archive: Archive, messages: list[Message]) -> list[Start]:
    starts = dict[int, Start]()
    for message, blocks in zip(messages, archive.read(messages), strict=True):
        for part, block in zip(message.parts, blocks, strict=False):
            if part.kind == "call" and STARTS_AGENT.fullmatch(part.tool):
                arguments = dict(action_of(block).arguments)
                starts[part.item] = Start(part.item, _name(arguments), _value(arguments, PROMPT_KEYS), "")
            elif part.kind == "result" and part.item in starts:
                starts[part.item].result += block.text
    return [start for start in starts.values() if start.prompt]


def _texts(archive: Archive, spoken: list[list[Message]]) -> list[list[str]]:
    """For each sub-agent, what its messages say in the user's name."""
    read = iter(archive.read([message for own in spoken for message in own]))
    blocks = [[block for _ in own for block in next(read)] for own in spoken]
    return [[block.text.strip() for block in own if block.kind == "text" and not block.injected] for own in blocks]


def _claim(agent: SubAgent, starts: list[Start], fitting: Iterable[Start]) -> None:
    if not agent.item and (start := next(iter(fitting), None)):
        starts.remove(start)
        agent.item = start.item
        agent.name = clean(": ".join([*NICKNAME.findall(start.result)[:1], start.name]))


def _name(arguments: dict[str, str]) -> str:
    return clean(excerpt(_value(arguments, (*NAME_KEYS, *PROMPT_KEYS)), NAME_CHARS))


def _value(arguments: dict[str, str], keys: tuple[str, ...]) -> str:
    return next(filter(None, (arguments.get(key, "").strip() for key in keys)), "")
