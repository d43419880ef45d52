"""opencode's channels. It words its plan mode and its answers as Claude Code does."""

import re

from sessions.agents.base.channels import (
    PLAN_MODE,
    Channels,
    RefusedCall,
    TaskStatus,
    Wording,
    followers,
    questions,
    report,
    string,
)
from sessions.agents.claude import speech as claude
from sessions.engine.history.messages import Block
from sessions.engine.history.speech import Utterance
from sessions.protocols.jsonbytes import Json

PLAN_FILE = re.compile(r"opencode[/\\]plans[/\\][^/\\]+\.md\Z")
ATTACHED = re.compile(r"Called the Read tool with the following input: \{[^\n]*\}\Z")
SUBAGENT = re.compile(r'<subagent sessionID="ses_[^\n]*>\n(?P<said>.*)\n</subagent>\Z', re.DOTALL)
REFUSED = r"The user rejected permission to use this specific tool call"
# pi's `bash` has the same name, and its errors start with whatever the command printed.
BUILT_IN = {"read", "write", "edit", "apply_patch", "glob", "grep", "webfetch", "websearch", "skill"}
DISMISSED = Wording(r"(?:Error: )?The user dismissed this question\Z", "notice", "refusal")
TASK_ENDED = TaskStatus(r'<(?:task id|subagent sessionID|shell id)="(?P<id>[^"\n]+)" state="(?!running)', running=False)


def _written_plan(arguments: Json) -> list[Utterance]:
    """The approval names only the file, so the plan is known by the calls that wrote it."""
    if not PLAN_FILE.search(path := string(arguments.get("filePath"))):
        return []
    if "content" in arguments:
        return [Utterance("agent", string(arguments["content"]), "plan", subject=path)]
    return [Utterance("agent", string(arguments.get("newString")), "plan")]


def _task(text: str) -> list[Utterance]:
    said = text.partition("<task_result>")[2].rsplit("</task_result>", 1)[0]
    return [report(said or text)]


def _background_task(text: str) -> list[Utterance]:
    return _task(text) if text.startswith('<task id="ses_') else []


def _background_subagent(text: str) -> list[Utterance]:
    found = SUBAGENT.match(text)
    return [report(found["said"])] if found else []


def _neighbours(blocks: list[Block]) -> None:
    for before, block in followers(blocks):
        if before.kind == "text" and ATTACHED.match(before.text):
            block.attribution = Utterance("tool", block.text)


CHANNELS = Channels(
    messages=[
        Wording(ATTACHED.pattern, "notice"),
        Wording(r"<path>[^\n]*</path>\n<type>(?:file|directory)</type>", "tool"),
        Wording(r"The plan at [^\n]* has been approved, you can now edit files\. Execute the plan\Z", "user", "plan"),
        Wording(r"A plan file exists at [^\n]*\. You should execute on the plan defined within it\Z", "notice"),
        Wording(r"(?:The following tool was executed by the user|What did we do so far\?)\Z", "notice"),
        Wording(r"Continue if you have next steps, or stop and ask for clarification if you are unsure", "notice"),
        Wording(r"Summarize the task tool output above and continue|Attached media from tool result:\Z", "notice"),
        Wording(r"The working directory has been changed to [^\n]*\.\Z", "notice"),
        Wording(r"The following shell command was executed by the user:\n\nCommand:\n", "tool"),
        Wording(r"Attached (?:file|directory): [^\n]*\n(?:Description: |\n)", "tool"),
        Wording(r"<conversation-checkpoint>\nThe following is a summary and serialized record", "notice", "summary"),
        Wording(r'<shell id="[^"\n]*" state="\w+" command="', "tool"),
        Wording(r"The server restarted while you were working\. Continue from where you left off", "notice"),
        _background_task,
        _background_subagent,
    ],
    reminders=[
        Wording(r"# Plan Mode - System Reminder|Your operational mode has changed from", "notice", "mode", PLAN_MODE),
        Wording(r"You are in Plan mode\. Discuss|You are NO LONGER in Plan mode\.", "notice", "mode", PLAN_MODE),
        Wording(r"Instructions from: ", "notice", "instructions", names=r"Instructions from: (.+)"),
    ],
    refusals=[
        RefusedCall(Wording(REFUSED + r" with the following feedback: (?P<text>.*)", "user", "refusal"), BUILT_IN),
        RefusedCall(Wording(REFUSED + r"\.", "notice", "refusal"), BUILT_IN),
        RefusedCall(DISMISSED, interactive={"question", "plan_exit"}),
    ],
    calls={"question": questions, "write": _written_plan, "edit": _written_plan},
    results={
        "question": lambda text, _: claude.ANSWERED(text),
        "task": lambda text, _: _task(text),
    },
    task_results={
        "task": [TaskStatus(r'<task id="(?P<id>\w+)" state="running">', running=True), TASK_ENDED],
        "subagent": [
            TaskStatus(r"The subagent is working in the background \(sessionID: (?P<id>\w+)\)", running=True),
            TaskStatus(r"Subagent (?:failed|cancelled) \(sessionID: (?P<id>\w+)\)", running=False),
            TASK_ENDED,
        ],
        "shell": [
            TaskStatus(
                r"Command moved to the background \(shell ID: (?P<id>\w+)\)\.\nOutput is streaming to: .*\s*"
                r"You will be notified automatically.*\Z",
                running=True,
            )
        ],
    },
    task_notices=[TASK_ENDED],
    passing=[r"Today's date is now: .*"],
    neighbours=_neighbours,
)
