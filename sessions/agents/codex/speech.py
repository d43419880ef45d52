"""Codex's channels. It sends what the user types, in mid-turn or after a refusal too, as a message of its own."""

import re

from msgspec.structs import replace

from sessions.agents.base.channels import (
    PLAN_MODE,
    Channels,
    RefusedCall,
    TaskReader,
    TaskStatus,
    Wording,
    Wrapper,
    answered,
    answers,
    json_object,
    json_value,
    mapping,
    objects,
    questions,
    report,
    string,
    strings,
    tagged,
)
from sessions.engine.history.messages import Block
from sessions.engine.history.speech import TaskEvent, Utterance
from sessions.protocols.jsonbytes import Json

GOAL = re.compile(r'<codex_internal_context source="user_goal">\nUser set the goal: "(.*)"\n')
SESSION = "session"  # a command, which `write_stdin` polls
CELL = "cell"  # a script, which `wait` polls
# Older versions begin by repeating the command.
HEADER = r"(?:Command: (?s:.{1,20000}?)\n)??(?:Chunk ID: \w+\n)?Wall time: [\d.]+ seconds\n"
SESSION_RUNS = TaskStatus(HEADER + r"Process running with session ID (?P<id>\d+)\n", running=True, kind=SESSION)
SESSION_ENDED = TaskStatus(
    HEADER + r"Process exited with code |write_stdin failed: Unknown process id ",
    running=False,
    kind=SESSION,
    named_by=["session_id"],
)
SESSIONS = re.compile(r"<command_sessions>(?P<listed>[^<]*)</command_sessions>")
CELL_RUNS = TaskStatus(r"Script running with cell ID (?P<id>\S+)\n", running=True, kind=CELL)
CELL_ENDED = TaskStatus(r"Script (?:completed|failed|terminated)\n", running=False, kind=CELL, named_by=["cell_id"])
TARGET = ("target", "id")
ELEMENT = re.compile(r"<(\w+_\w+)>.*</\1>\s*", re.DOTALL)
CONTEXT = ("<environment_context>", "# AGENTS.md instructions")
AGENT_STOPPED = TaskStatus(r'\{"(?:previous_)?status":', running=False, named_by=TARGET)
AGENT_NOTIFIED = TaskStatus(r'<subagent_notification>\n\{"agent_(?:path|id)":"(?P<id>[^"]+)"', running=False)
LATE_ANSWER = "<send_user_message_question_reply>"
LATE_ANSWER_END = "\n</send_user_message_question_reply>"
# The user approves a plan with the next message, "Implement the plan." Each proposal replaces the one before.
PROPOSAL = Wrapper(
    r"<proposed_plan>\n",
    "\n</proposed_plan>",
    Wording(r"<proposed_plan>(?P<text>.*)</proposed_plan>", "agent", "plan", "proposed plan"),
)


def _answer(text: str, arguments: Json) -> list[Utterance]:
    given = mapping(json_object(text).get("answers"))
    return answers({name: strings(mapping(each).get("answers")) for name, each in given.items()}, arguments)


def _late_answer(text: str) -> list[Utterance]:
    replies = objects(json_value(text.removeprefix(LATE_ANSWER).removesuffix(LATE_ANSWER_END)))
    return answered((string(reply.get("question")), string(reply.get("answer"))) for reply in replies)


def _agent_message(text: str) -> list[Utterance]:
    """What a model wrote for another agent may be encrypted, and then only the heading can be read."""
    if not text.startswith('{"author":') or (item := json_object(text)).get("type") != "agent_message":
        return []
    said = "".join(string(part.get("text")) for part in objects(item.get("content")))
    return [report(said.partition("\nPayload:\n")[2] or said)]


def _reports(*statuses: object) -> list[Utterance]:
    return [report(said) for status in statuses if (said := string(mapping(status).get("completed")))]


def _notification(text: str) -> list[Utterance]:
    content = text.removeprefix("<subagent_notification>").removesuffix("</subagent_notification>").strip()
    return _reports(json_object(content).get("status")) or [report(content)]


def _shell_command(text: str) -> list[Utterance]:
    command, _, result = text.partition("<command>")[2].partition("</command>\n<result>")
    output = result.rsplit("</result>", 1)[0]
    return [Utterance("user", f"!{command.strip()}", "command"), Utterance("tool", output.strip())]


def _goal(text: str) -> list[Utterance]:
    return [Utterance("user", f"/goal {found[1]}", "command")] if (found := GOAL.match(text)) else []


def _waited(text: str, arguments: Json) -> list[Utterance]:
    return _reports(*mapping(json_object(text).get("status")).values())


def _sessions(text: str, arguments: str) -> list[TaskEvent]:
    """Codex lists its commands when they change, as in `running 7 8 | exited; poll to collect 9 | 26 omitted`.

    A script prints what it likes, so this is the only word on the commands that one starts.
    """
    if not (found := SESSIONS.fullmatch(text)):
        return []
    groups = {words[0]: words for group in found["listed"].split("|") if (words := group.split())}
    running, exited = (list(filter(str.isdigit, groups.get(name, ()))) for name in ("running", "exited;"))
    events = [TaskEvent(name, True, SESSION) for name in running] + [TaskEvent(name, False, SESSION) for name in exited]
    if groups.keys() <= {"running", "exited;", "none"}:
        events.append(TaskEvent("", False, SESSION, spared=tuple(running)))
    return events


def _finished(text: str, arguments: str) -> list[TaskEvent]:
    """`wait_agent` lists only the agents that have reached a final status."""
    statuses = mapping(json_object(text).get("status")) if text.startswith('{"status":') else {}
    return [TaskEvent(name, running=False) for name in statuses if name]


def _final_answer(text: str, arguments: str) -> list[TaskEvent]:
    item = json_object(text) if text.startswith('{"author":') else {}
    said = "".join(string(part.get("text")) for part in objects(item.get("content")))
    return [TaskEvent(string(item.get("author")), False)] if said.startswith("Message Type: FINAL_ANSWER\n") else []


def _by_name(read: TaskReader) -> TaskReader:
    """A model may call its sub-agent `/root/review` just `review`, so that is the id."""

    def named(text: str, arguments: str) -> list[TaskEvent]:
        return [replace(event, id=name) for event in read(text, arguments) if (name := event.id.rpartition("/")[2])]

    return named


def _neighbours(blocks: list[Block]) -> None:
    """Codex gathers its context in a message of its own, so an element that we do not know is Codex's there too."""
    others = [block for block in blocks if not block.text.startswith(CONTEXT)]
    if len(others) < len(blocks) and all(block.kind == "text" and ELEMENT.fullmatch(block.text) for block in others):
        for block in others:
            if not any(re.match(wrapper.opening, block.text) for wrapper in CHANNELS.wrappers):
                block.attribution = Utterance("notice", block.text)


CHANNELS = Channels(
    messages=[
        Wording(
            r"(?P<notice># (?:Files mentioned by the user|Context from my IDE setup):.*)"
            r"\n## My request(?: for Codex)?:\n(?P<text>.*)",
            "user",
        ),
        Wording(r"Another language model started to solve this problem", "notice", "summary"),
        Wording(r"You are performing a CONTEXT CHECKPOINT COMPACTION|</?image(?: name=[^\n]*)?>\Z", "notice"),
        Wording(r"# AGENTS\.md instructions(?!.*</INSTRUCTIONS>)", "notice", "instructions"),
    ],
    wrappers=[
        Wrapper(
            r"# AGENTS\.md instructions",
            "</INSTRUCTIONS>",
            Wording("", "notice", "instructions", names=r"# (AGENTS\.md instructions.*)"),
            quotes=True,
        ),
        Wrapper(
            r"<skill>\n<name>", "</skill>", Wording("", "notice", "instructions", names=r"<name>([^<\n]*)"), quotes=True
        ),
        Wrapper(
            r"<collaboration_mode>",
            "\n</collaboration_mode>",
            Wording(r"<collaboration_mode>(?P<text>.*)</collaboration_mode>", "notice", "mode", PLAN_MODE),
        ),
        Wrapper(r"<subagent_notification>", "\n</subagent_notification>", _notification),
        Wrapper(r"<user_shell_command>", "</user_shell_command>", _shell_command, quotes=True),
        Wrapper(LATE_ANSWER, LATE_ANSWER_END, _late_answer),
        Wrapper(r"<codex_internal_context[ >]", "</codex_internal_context>", _goal),
        tagged("user_instructions", "notice", "instructions"),
        tagged("environment_context", "notice", "instructions"),
        tagged("skills_instructions", "notice", "instructions"),
        tagged("permissions instructions", "notice", "mode", "permissions"),
        tagged("recommended_plugins", "notice"),
        tagged("turn_aborted", "notice", "interruption"),
        tagged("user_action", "report"),  # the findings of `/review`
    ],
    items=[_agent_message],
    neighbours=_neighbours,
    refusals=[RefusedCall(Wording(r"(?:exec command |patch )?rejected by user\Z", "notice", "refusal"))],
    calls={
        "request_user_input": questions,
        "request_user_input_async": questions,
        "send_message_to_user_async": lambda arguments: [Utterance("agent", string(arguments.get("message")))],
    },
    results={
        "request_user_input": _answer,
        "wait_agent": _waited,
        "close_agent": lambda text, _: _reports(json_object(text).get("previous_status")),
    },
    task_results={
        "exec_command": [SESSION_RUNS],
        "write_stdin": [SESSION_RUNS, SESSION_ENDED],
        "exec": [CELL_RUNS],
        "wait": [CELL_RUNS, CELL_ENDED, _finished],
        "spawn_agent": [_by_name(TaskStatus(r'\{"(?:agent_id|task_name)":"(?P<id>[^"]+)"', running=True))],
        "send_input": [TaskStatus(r'\{"submission_id":', running=True, named_by=TARGET)],
        "followup_task": [_by_name(TaskStatus(r"\Z", running=True, named_by=TARGET))],
        "wait_agent": [_finished],
        "close_agent": [_by_name(AGENT_STOPPED)],
        "interrupt_agent": [_by_name(AGENT_STOPPED)],
    },
    task_notices=[_sessions, _by_name(AGENT_NOTIFIED), _by_name(_final_answer)],
    passing=[
        r"<command_sessions>[^<]*</command_sessions>",
        r"<current_time_reminder>[^<]*</current_time_reminder>",
        r"You have \d+ (?:weighted )?tokens left in (?:this context window|the shared session token budget)\.",
    ],
)
