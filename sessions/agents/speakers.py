"""Who is speaking in a block: the one place that decides it, for indexes, titles and pages.

Imports, the API and proxies do not name the agent, so every agent's channels are tried on every message. Only a
block's role, the call that it answers and the client's wrapping prove a speaker: a tool can print any wording.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from sessions.agents import aider
from sessions.agents.base.channels import Wrapper, doubted, first, json_object, tagged, unproven
from sessions.agents.base.scanner import Scanner
from sessions.agents.claude import speech as claude
from sessions.agents.codex import speech as codex
from sessions.agents.copilot import speech as copilot
from sessions.agents.dsh import speech as dsh
from sessions.agents.opencode import speech as opencode
from sessions.agents.pi import speech as pi
from sessions.agents.standing import standing_name
from sessions.engine.history.messages import Block, Parsed, Role
from sessions.engine.history.speech import Speaker, TaskEvent, Utterance

AGENTS = [claude.CHANNELS, codex.CHANNELS, opencode.CHANNELS, pi.CHANNELS, dsh.CHANNELS, copilot.CHANNELS]
MESSAGES = [read for agent in AGENTS for read in agent.messages]
REMINDERS = [read for agent in AGENTS for read in agent.reminders]
ITEMS = [read for agent in AGENTS for read in agent.items]
REFUSALS = [refusal for agent in AGENTS for refusal in agent.refusals]
CALLS = {tool: read for agent in AGENTS for tool, read in agent.calls.items()}
RESULTS = {tool: read for agent in AGENTS for tool, read in agent.results.items()}
TASK_RESULTS = {  # two agents may have a tool of one name
    tool: [read for agent in AGENTS for read in agent.task_results.get(tool, ())]
    for owner in AGENTS
    for tool in owner.task_results
}
TASK_NOTICES = [read for agent in AGENTS for read in agent.task_notices]
PASSING = re.compile(r"(?:{})\s*".format("|".join(pattern for agent in AGENTS for pattern in agent.passing)))
NEIGHBOURS = [agent.neighbours for agent in AGENTS if agent.neighbours]
OPENING = "<system-reminder>"
CLOSING = "</system-reminder>"
MOST_APPENDED = 32  # reminders at the end of one result; a page of nothing else is a tool's output
# A command with at most one word is a setting, as in `/model sonnet`. pi sends a mistyped one as the user's text.
SETTING = re.compile(r"\A/[a-z][\w:-]*(?: \S+)? *(?:\n|\Z)")
OBJECTIVE = re.compile(r'Objective: "(.*)"')


def utterances(role: Role, block: Block, call: Block | None = None) -> list[Utterance]:
    """The block's text by speaker, in order. `call` is the call that a result answers."""
    spoken = _spoken(role, block, call)
    return [each for each in (doubted(spoken) if block.doubtful else spoken) if each.text and not each.text.isspace()]


def task_events(role: Role, block: Block, call: Block | None = None) -> list[TaskEvent]:
    """What the client says in the block about work in the background. `call` is the call that a result answers."""
    events: list[TaskEvent] = []
    notices: list[str] = []
    match block.kind, role:
        case "result", _:
            output, notices = _without_reminders(block.text)
            if call:
                events = [event for read in TASK_RESULTS.get(call.tool, ()) for event in read(output, call.text)]
        case "text", "system":
            notices = block.text.split("\n\n")
        case ("text", "user") | ("other", _) if not block.attribution:
            notices = [block.text]
    return events + [event for notice in notices for read in TASK_NOTICES for event in read(notice.strip(), "")]


def annotated(parsed: Parsed, synthetic: bool = False) -> Parsed:
    """Notes on each block what its neighbours say about its speaker, and what planning must know of it.

    `synthetic` is a log's word that the client wrote the message.
    """
    if parsed.role == "user" and len(parsed.blocks) > 1:
        for attribute in NEIGHBOURS:
            attribute(parsed.blocks)
    for block in parsed.blocks:
        block.synthetic = synthetic and block.kind == "text"
        spoken = utterances("user", block) if parsed.role == "user" and block.kind == "text" else []
        speaks = any(each.speaker == "user" and each.proven for each in spoken)
        block.injected = block.synthetic or (bool(spoken) and not speaks)
        if parsed.role == "system" and block.kind == "text":
            block.injected |= _is_passing(block.text.strip())
        block.standing = block.standing or standing_name(block, spoken)
    return parsed


def _is_passing(text: str) -> bool:
    """Whether a system message is nothing but notices of passing events. One unknown line may be an instruction."""
    at = 0
    while found := PASSING.match(text, at):
        at = found.end()
    return 0 < at == len(text)


def _spoken(role: Role, block: Block, call: Block | None) -> list[Utterance]:
    match block.kind:
        case "result":
            return _result(block, call)
        case "call" if block.tool in CALLS:
            return CALLS[block.tool](json_object(block.text))
        case "file" if block.media_type.startswith("text/") and not block.data:
            # The user attached the document, but anyone may have written it.
            return [Utterance("tool", block.text) if block.call else Utterance("user", block.text, proven=False)]
        case "other":
            return first(ITEMS, block.text)
        case "text":
            return [block.attribution] if block.attribution else _text(role, block)
    return []


def _text(role: Role, block: Block) -> list[Utterance]:
    match role:
        case "assistant":
            return REPLY.split(block.text, lambda text: [Utterance("agent", text)])
        case "system":
            # It may quote a hook or a server, so the user's words are proven only at its start.
            opening, *later = PROMPT.split(block.text, _sections)
            return [opening, *(unproven(each) if each.speaker == "user" else each for each in later)]
        case "user":
            speaker: Speaker = "notice" if block.synthetic else "user"
            return PROMPT.split(block.text, lambda text: [Utterance(speaker, text)], MESSAGES)
    return [Utterance("tool", block.text)]


def _result(block: Block, call: Block | None) -> list[Utterance]:
    output, reminders = _without_reminders(block.text)
    appended = [each for reminder in reminders for each in _reminder(reminder)]
    if block.attribution:
        return [replace(block.attribution, text=output), *doubted(appended)]
    read = RESULTS.get(call.tool) if call and not block.error else None
    own = read(output, json_object(call.text)) if call and read else []
    refusal = _refusal(output, call.tool if call else "", block.error)
    if any(each.topic == "mode" for each in own):
        # The client wrote all of this result, around at most a plan that the user has read.
        return own + [each if each.topic == "mode" else unproven(each) for each in appended]
    return (refusal or own or [Utterance("tool", output)]) + doubted(appended)


def _refusal(output: str, tool: str, failed: bool) -> list[Utterance]:
    for refusal in REFUSALS:
        if spoken := refusal.read(output):
            proven = tool in refusal.interactive or (failed and tool in refusal.built_in)
            return spoken if proven else doubted(spoken)
    return []


def _without_reminders(text: str) -> tuple[str, list[str]]:
    """Returns a result's output, and the reminders appended to it. One anywhere else is part of the output."""
    reminders: list[str] = []
    end = len(text)
    while len(reminders) < MOST_APPENDED:
        closing = text.rfind(CLOSING, max(0, end - 2 * len(CLOSING)), end)
        if closing < 0 or text[closing + len(CLOSING) : end].strip():
            break
        start = text.rfind("\n" + OPENING, 0, closing) + 1
        if not text.startswith(OPENING, start):
            break
        reminders.append(text[start : closing + len(CLOSING)])
        end = start
    return text[:end].rstrip() if reminders else text, reminders[::-1]


def _reminder(wrapped: str) -> list[Utterance]:
    return _notice(wrapped.removeprefix(OPENING).removesuffix(CLOSING).strip())


def _notice(text: str) -> list[Utterance]:
    return first(REMINDERS, text) or [Utterance("notice", text)]


def _sections(text: str) -> list[Utterance]:
    """Returns the notices in a system message. Each starts at a paragraph that some agent is known to write."""
    sections: list[list[str]] = []
    for paragraph in text.split("\n\n"):
        if not sections or (paragraph and first(REMINDERS, paragraph)):
            sections.append([])
        sections[-1].append(paragraph)
    return [each for section in sections for each in _notice("\n\n".join(section).strip())]


REPLY = Scanner([codex.PROPOSAL])
PROMPT = Scanner(
    [
        # A reminder of several lines closes on a line of its own, which a numbered line of a quoted file cannot do.
        Wrapper(f"{OPENING}\n(?={claude.QUOTING})", "\n" + CLOSING, _reminder, quotes=True),
        Wrapper(OPENING + "\n", "\n" + CLOSING, _reminder),
        Wrapper(OPENING, CLOSING, _reminder),
        tagged("assistant_thinking", "notice"),  # how pydantic-ai sends back thinking that has no signature
        *(wrapper for agent in AGENTS for wrapper in agent.wrappers),
    ]
)


def first_words(messages: Iterable[Parsed]) -> str:
    """The first thing that the user asked for, or "" if they have not yet."""
    blocks = (block for message in messages if message.role == "user" for block in message.blocks)
    spoken = (each for block in blocks if block.kind == "text" for each in utterances("user", block))
    return next(filter(None, map(_asked, spoken)), "")


def _asked(utterance: Utterance) -> str:
    if utterance.subject == "goal" and (found := OBJECTIVE.match(utterance.text)):
        return found[1]
    if utterance.speaker != "user" or not utterance.proven:
        return ""
    words = SETTING.sub("", aider.typed(utterance.text.strip())).strip()
    if utterance.topic != "command":
        return words
    return words.partition(" ")[2] if words.startswith("/") else ""
