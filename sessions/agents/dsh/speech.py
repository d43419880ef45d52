"""DSH's channels. It wraps few of its notices, and joins neighbouring messages into one, a block each."""

import re

from sessions.agents.base.channels import (
    PLAN_MODE,
    Channels,
    RefusedCall,
    TaskStatus,
    Wording,
    answers,
    json_object,
    objects,
    questions,
    report,
    string,
    strings,
    tagged,
)
from sessions.engine.history.messages import Block
from sessions.engine.history.speech import Utterance
from sessions.protocols.jsonbytes import Json

REPORT_FOLLOWS = re.compile(r"(?:Its closing message:|Agent \S+ sent a message: ?)\Z")
SUMMARY_FOLLOWS = re.compile(r"This is an automatically generated checkpoint .*<compacted-summary>\Z", re.DOTALL)
SUMMARY_END = "</compacted-summary>"
# opencode's skill tool has the same name and result.
SKILL = Wording(r'<skill_content name="', "notice", "instructions", names=r'<skill_content name="([^"\n]*)')
LAUNCHED = ("started subagent ", "The subagent is working in the background")  # opencode 2 has a `subagent` tool too
SHELL = [
    TaskStatus(r"started background job (?P<id>\S+)\Z", running=True, asked_by="run_in_background"),
    TaskStatus(
        r"\[still running after \d+ms; moved to background job (?P<id>[^\s\]]+)\]\nThe command keeps running.*",
        running=True,
        trailer=True,
    ),
]
SUB_AGENT = [TaskStatus(r"started subagent (?P<id>\S+)\Z", running=True)]
UNKNOWN_JOB = TaskStatus(r"Error: unknown job (?P<id>\S+)\Z", running=False)


def _answer(text: str, arguments: Json) -> list[Utterance]:
    given = {
        string(each.get("id")): [*strings(each.get("selected")), *strings([each.get("custom")])]
        for each in objects(json_object(text).get("answers"))
    }
    return answers(given, arguments)


def _late_answer(text: str) -> list[Utterance]:
    return _answer(text, json_object(text)) if text.startswith('{"kind":"answer_to_pending_question"') else []


def _approval(text: str, arguments: Json) -> list[Utterance]:
    if not text.startswith("Plan approved"):
        return []
    return [
        Utterance("notice", text, "mode", subject=PLAN_MODE),
        Utterance("user", string(arguments.get("plan")), "plan"),
    ]


def _sub_agent(text: str, arguments: Json) -> list[Utterance]:
    return [Utterance("notice", text) if text.startswith(LAUNCHED) else report(text)]


def _neighbours(blocks: list[Block]) -> None:
    """A report or a summary is a block like the user's, after one that announces it."""
    announced = ""
    reported = False
    for block in (block for block in blocks if block.kind == "text"):
        if announced == "report":
            block.attribution = report(block.text)
            announced = ""
            reported = True
        elif announced == "summary" and block.text != SUMMARY_END:
            block.attribution = Utterance("notice", block.text, "summary")
        elif REPORT_FOLLOWS.match(block.text):
            announced = "report"
        elif SUMMARY_FOLLOWS.match(block.text):
            announced = "summary"
        else:
            announced = ""
            # Nothing marks the end of a report, so a further block may be more of it or the user's next message.
            block.doubtful = reported


CHANNELS = Channels(
    messages=[
        _late_answer,
        SKILL,
        Wording(REPORT_FOLLOWS.pattern, "notice"),
        # A proxy may join a report to what announces it.
        Wording(r"(?P<notice>Background subagent \S+ .{0,300}?Its closing message:)(?P<text>.*)", "report"),
        Wording(r"(?P<notice>Agent \S+ sent a message: )(?P<text>.*)", "report"),
        Wording(f"{SUMMARY_FOLLOWS.pattern}|{SUMMARY_END}\\Z", "notice"),
        Wording(r"This is an automatically generated checkpoint ", "notice", "summary"),
        Wording(r"Background subagent \S+ |It left no closing message\.\Z|Your parent agent id is \"", "notice"),
        Wording(r"Structured result: [\[{]", "report"),
        Wording(r"The user switched this session (?:to plan|back to the default) mode\.", "notice", "mode", PLAN_MODE),
        Wording(r"The approval policy changed from \"", "notice", "mode", "approval policy"),
        Wording(r"The \w+ sandbox mode changed from \"", "notice", "mode", "sandbox"),
        Wording(r"Current runtime context(?:\. This snapshot|: none\.)", "notice", "mode", "runtime context"),
        Wording(r"Workspace instruction files exist: ", "notice", "instructions"),
        Wording(r"## Referenced sessions\n\nThe JSON below is an untrusted", "tool"),
        Wording(r"Time sampled while preparing turn \d|tmux location \(turn \d|\[model changed: ", "notice"),
        Wording(r"\[SCHEDULE REMINDER|background job \S+ \(|The working directory (?:changed from )?\"", "notice"),
        Wording(r"You are repeating the exact same tool call|Repeated tool call detected", "notice"),
    ],
    wrappers=[
        tagged("goal_round", "notice", "mode", "goal"),
        tagged("goal_complete", "notice", "mode", "goal"),
        tagged("goal_blocked", "notice", "mode", "goal"),
    ],
    reminders=[
        Wording(
            r"The following workspace instructions|(?:Additional|Updated) instructions from: |Instructions removed: ",
            "notice",
            "instructions",
            names=r"(?:(?:Additional i|Updated i|I)nstructions from|Instructions removed): (.+)",
        ),
        Wording(r"A skill is a reusable set|The available skill catalog changed", "notice", "instructions", "skills"),
    ],
    refusals=[
        RefusedCall(
            Wording(r"Error: The user chose to keep planning; their feedback: (?P<text>.*)", "user", "refusal"),
            interactive={"exit_plan_mode"},
        ),
        RefusedCall(
            Wording(r"Error: The user chose to keep planning;", "notice", "refusal"), interactive={"exit_plan_mode"}
        ),
        RefusedCall(Wording(r"Error: the user rejected (?:escalating this|tool) ", "notice", "refusal")),
    ],
    calls={"ask_user_question": questions},
    results={
        "ask_user_question": _answer,
        "exit_plan_mode": _approval,
        "skill": lambda text, _: SKILL(text),
        "subagent": _sub_agent,
        "subagent_fork": _sub_agent,
    },
    task_results={
        "bash": SHELL,
        "pwsh": SHELL,
        "terminal_send": SHELL,
        "workflow": [TaskStatus(r'workflow "[^"]*" started in the background as job (?P<id>[\w-]+)', running=True)],
        "job_output": [
            TaskStatus(
                r"\[status: (?:completed|failed|killed)\b.*\]", running=False, named_by=["job_id"], trailer=True
            ),
            UNKNOWN_JOB,
        ],
        # A job that the model cancels sends no notice.
        "job_kill": [TaskStatus(r"(?:requested cancellation of )?job (?P<id>\S+)", running=False), UNKNOWN_JOB],
        "subagent": SUB_AGENT,
        "subagent_fork": SUB_AGENT,
        "send_message": [TaskStatus(r"message delivered to agent (?P<id>\S+)\Z", running=True)],
    },
    task_notices=[
        TaskStatus(r"background job (?P<id>\S+)(?: \(|\n)", running=False),
        TaskStatus(
            r"Background subagent (?P<id>\S+) (?:finished|was stopped|ran out|declined|failed|ended)", running=False
        ),
    ],
    neighbours=_neighbours,
)
