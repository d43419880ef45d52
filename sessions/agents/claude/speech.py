"""Claude Code's channels.

On a model that takes system messages, it sends its notices as sections of one. On the others it wraps each in
`<system-reminder>`, as a block of the user's message or at the end of a tool's result.
"""

import re

from sessions.agents.base.channels import (
    PLAN_MODE,
    Channels,
    RefusedCall,
    TaskStatus,
    Wording,
    Wrapper,
    first,
    followers,
    json_object,
    questions,
    report,
    string,
    tagged,
)
from sessions.engine.history.messages import Block
from sessions.engine.history.speech import TaskEvent, Topic, Utterance
from sessions.protocols.jsonbytes import Json

AUTO_MODE = "auto mode"
QUOTING = r"Result of calling the |\[SYSTEM NOTIFICATION|<task-notification>"  # how the reminders start that quote
COMMAND = re.compile(r"<command-name>([^<\n]*)</command-name>")
COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*?)(?:</command-args>|\Z)", re.DOTALL)
PROMPT_COMMAND = re.compile(r"<command-message>[^<]*</command-message>\s*<command-name>")
PRINTED = re.compile(r"<(?:local-command|bash)-std(?:out|err)>\s*")
LAUNCHED_SKILL = re.compile(r"Launching skill: (\S{1,200})(?:\Z|\n\n<system-reminder>)")
NO_PROMPT = ("<system-reminder>", "The user sent ", "[Request interrupted", "[Tool call refused")
APPROVED_PLAN = re.compile(r"\n## Approved Plan[^\n]{0,40}:\n")
REPORT_FOOTER = re.compile(r"\nagentId: \w+ \([^\n]{0,200}(?:\n<usage>[^<]{0,200}</usage>)?\s*\Z")
FRAME = r"\[SYSTEM NOTIFICATION[^\n]*\n(?:[^\n<]+\n)*\n"
NOTIFICATION = rf"(?:<system-reminder>\n)?(?:{FRAME})?<task-notification>\n"
# A monitor's events have no status. On a resume, one notification names every command that was left running.
ENDED = re.compile(
    NOTIFICATION + r"(?P<ids>(?:<task-id>[^<]+</task-id>\n)+)(?:<(?!status|summary)[\w-]+>[^<]*</[\w-]+>\n)*"
    r"(?:<status>(?:completed|failed|killed|stopped)<"
    r"|<summary>[^<]*</summary>\n<event>\[Monitor (?:expired|timed|stop))"
)
TASK_ID = re.compile(r"<task-id>([^<]+)")
SHELL = [
    TaskStatus(r"Command running in background with ID: (?P<id>\w+)", running=True, asked_by="run_in_background"),
    TaskStatus(
        r"Command (?:was manually backgrounded by user|[^\n]{0,80}was moved to the background) (?:with |\()ID: "
        r"(?P<id>\w+)\b[^\n]*?(?P=id)\.output[^\n]*",
        running=True,
        trailer=True,
    ),
]
SUB_AGENT = [
    TaskStatus(r"Async agent launched[^\n]*\nagentId: (?P<id>\w+)", running=True),
    TaskStatus(r"Spawned successfully[^\n]*\nagent_id: \S+\nname: (?P<id>[^\n]+)", running=True),
]
STOP = [
    TaskStatus(
        r'\{"message":"Successfully (?:stopped task|killed shell): (?P<id>\w+)|<tool_use_error>(?:No (?:task|shell) '
        r"found with ID|(?:Task|Shell) \S+ is not running)",
        running=False,
        named_by=("task_id", "shell_id"),
    )
]
OUTPUT = [
    TaskStatus(
        r"(?:<retrieval_status>\w+</retrieval_status>\s*<task_id>\w+</task_id>\s*<task_type>\w+</task_type>\s*)?"
        r"<status>(?:completed|failed|killed)<|<tool_use_error>No (?:task|shell) found with ID",
        running=False,
        named_by=("task_id", "bash_id"),
    )
]
# These repeat, as a block of the user's, what the result before them says.
ECHOED_REFUSAL = Wording(r"\[Tool call refused by user\] (?P<text>.*)", "user", "refusal")
ECHOED_PLAN = Wording(r"\[Plan [^\]\n]{0,60}approved by user\]\n(?P<text>.*)", "user", "plan")
# A command's own error starts with its exit code. An MCP server or a sub-agent words its errors itself.
BUILT_IN = {"Bash", "PowerShell", "Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "Glob", "Grep", "WebFetch"}
INTERACTIVE = {"AskUserQuestion", "EnterPlanMode", "ExitPlanMode"}
REFUSED = r"(?:The user doesn't want to proceed with this tool use|Permission for this tool use was denied)\."
STOPPED = r"[^\n]{0,300}Correction to the text above: (?P<text>this call was stopped while running[^.]*\.[^.]*\.)"
# A log has the facts of a reminder in place of its wording.
LOGGED: dict[str, tuple[Topic, str]] = {
    "plan_mode": ("mode", PLAN_MODE),
    "plan_mode_reentry": ("mode", PLAN_MODE),
    "plan_mode_exit": ("mode", PLAN_MODE),
    "auto_mode": ("mode", AUTO_MODE),
    "auto_mode_exit": ("mode", AUTO_MODE),
    "instructions": ("instructions", ""),
    "nested_memory": ("instructions", ""),
    "invoked_skills": ("instructions", ""),
    "mcp_instructions_delta": ("instructions", ""),
}
MID_TURN = Wording(
    r"The user sent (?:a new message while you were working|the following message):\n(?P<text>.*?)(?:\Z|\n\n"
    r"(?:This is how Claude Code surfaces|IMPORTANT: After completing your current task|Please address this message))",
    "user",
)
FROM_AGENT = Wording(
    r"(?:The coordinator|Another Claude session|A peer session) sent a message(?: while you were working)?:\n"
    r"(?P<text>.*)",
    "report",
)
ENTERED = Wording(r"Entered plan mode", "notice", "mode", PLAN_MODE)
ANSWERED = Wording(
    r"(?:The user answered|User has answered your questions|Your questions have been answered): "
    r"(?P<text>.*(?=\. (?:You can now continue with|Read the answers carefully))|.*)",
    "user",
    "answer",
)


def _command(text: str) -> list[Utterance]:
    if not (name := COMMAND.search(text)):
        return []
    arguments = COMMAND_ARGUMENTS.search(text)
    return [Utterance("user", f"{name[1]} {arguments[1] if arguments else ''}".strip(), "command")]


def _prompt_command(text: str) -> list[Utterance]:
    """A command that stands for a prompt, and that prompt where a proxy has joined the two blocks."""
    if not PROMPT_COMMAND.match(text):
        return []
    closing = "</command-args>" if "</command-name>\n<command-args>" in text else "</command-name>"
    typed, _, prompt = text.partition(closing)
    return [*_command(typed + closing), _expansion(_name(text), prompt)]


def _name(command: str) -> str:
    return found[1].lstrip("/") if (found := COMMAND.search(command)) else ""


def _expansion(name: str, prompt: str) -> Utterance:
    return Utterance("notice", prompt.strip(), "instructions", subject=name)


def _shell_command(text: str) -> list[Utterance]:
    return [Utterance("user", "!" + text.removeprefix("<bash-input>").removesuffix("</bash-input>"), "command")]


def is_printed(said: str, block: str) -> bool:
    """Whether one of the user's own commands printed this part of a block."""
    return any(block.startswith(said.lstrip(), tag.end()) for tag in PRINTED.finditer(block))


def _notification(text: str) -> list[Utterance]:
    """A sub-agent, a background command or a monitor has something to tell."""
    if not text.startswith(("<task-notification>", "[SYSTEM NOTIFICATION")):
        return []
    head, found, rest = text.partition("<result>")
    if not found:
        return [Utterance("tool" if "<event>" in text else "notice", text)]
    summary = head.partition("<summary>")[2].partition("</summary>")[0]
    return [Utterance("notice", summary), report(rest.rsplit("</result>", 1)[0])]


def _ended(text: str, arguments: str) -> list[TaskEvent]:
    found = ENDED.match(text)
    return [TaskEvent(name, running=False) for name in TASK_ID.findall(found["ids"])] if found else []


def _logged(text: str) -> list[Utterance]:
    known = LOGGED.get(string(json_object(text).get("type"))) if text.startswith('{"') else None
    return [Utterance("notice", text, known[0], subject=known[1])] if known else []


def _approval(text: str, arguments: Json) -> list[Utterance]:
    """The plan in the result has the user's edits. Older versions have it only in the call."""
    if not text.startswith("User has approved"):
        return []
    notice, *plan = APPROVED_PLAN.split(text, maxsplit=1)
    approved = "".join(plan) or string(arguments.get("plan"))
    return [Utterance("notice", notice.strip(), "mode", subject=PLAN_MODE), Utterance("user", approved.strip(), "plan")]


def _sub_agent(text: str, arguments: Json) -> list[Utterance]:
    if text.startswith(("Async agent launched", "Spawned successfully")):
        return [Utterance("notice", text)]
    return [report(REPORT_FOOTER.sub("", text))]


def _neighbours(blocks: list[Block]) -> None:
    skills: list[str] = []  # that have been called for, and whose prompts come next
    for block in blocks:
        if block.kind == "result" and (launched := LAUNCHED_SKILL.match(block.text)):
            skills.append(launched[1])
        elif block.kind != "text" or block.text.startswith(NO_PROMPT):
            continue
        elif PROMPT_COMMAND.match(block.text):
            skills = [_name(block.text)] if block.text.rstrip().endswith(("-name>", "-args>")) else []
        elif skills:
            block.attribution = _expansion(skills.pop(0), block.text)
    for before, block in followers(blocks):
        echoed = first((ECHOED_REFUSAL, ECHOED_PLAN), block.text) if before.kind == "result" else []
        if echoed and echoed[0].text in before.text:
            before.attribution = Utterance("tool", "")


CHANNELS = Channels(
    messages=[
        MID_TURN,
        FROM_AGENT,
        ECHOED_REFUSAL,
        ECHOED_PLAN,
        _prompt_command,
        Wording(r"Implement the following plan:\n\n(?P<text>.*)", "user", "plan"),
        Wording(r"This session is being continued from a previous conversation", "notice", "summary"),
        Wording(
            r"Base directory for this skill: ", "notice", "instructions", names=r"Base directory for this skill: (.+)"
        ),
        Wording(r"## Context Usage\n\n\*\*Model:\*\* [^\n]*\n\*\*Tokens:\*\* ", "notice"),  # `/context` wraps nothing
        Wording(r"\[Your previous response (?:had no visible|reached the) output|Output token limit hit\. ", "notice"),
        Wording(r"Your response above was cut off mid-stream|Your tool call was malformed and could not be", "notice"),
        Wording(r"A session-scoped Stop hook is now active with condition: ", "notice"),
        Wording(r"Tool loaded\.\s*\Z|Stop hook feedback:|\[Image: [^\n]*\]\s*\Z", "notice"),
        Wording(r"CRITICAL: Respond with TEXT ONLY\.|Your task is to create a detailed summary of the conv", "notice"),
    ],
    wrappers=[
        Wrapper(r"<command-name>", "</command-args>", _command),
        Wrapper(r"<bash-input>", "</bash-input>", _shell_command),
        Wrapper(r"\[SYSTEM NOTIFICATION - NOT USER INPUT\]\n", "\n\n", Wording("", "notice")),
        Wrapper(r"<task-notification>", "</task-notification>", _notification, quotes=True),
        Wrapper(
            r"(?:Full transcript available at|Read the output file to retrieve the result): (?=\S{1,500}\.output)",
            ".output",
            Wording("", "notice"),
        ),
        Wrapper(
            r"<teammate-message ",
            "</teammate-message>",
            Wording(r"[^>]*>(?P<text>.*)</teammate-m", "report"),
            quotes=True,
        ),
        Wrapper(r"\[Request interrupted by user(?=(?: for tool use)?\])", "]", Wording("", "notice", "interruption")),
        Wrapper(r"Caveat: The messages below were generated by the user", "asks you to.", Wording("", "notice")),
        tagged("bash-stdout", "tool"),
        tagged("bash-stderr", "tool"),
        tagged("local-command-caveat", "notice"),
        tagged("local-command-stdout", "notice"),
        tagged("local-command-stderr", "notice"),
        tagged("ide_opened_file", "notice"),
        tagged("ide_selection", "tool"),
    ],
    reminders=[
        MID_TURN,
        FROM_AGENT,
        _notification,
        _logged,
        Wording(r"Plan mode (?:is|still) active|## (?:Exited|Re-entering) Plan Mode", "notice", "mode", PLAN_MODE),
        Wording(r"## Auto Mode Active|While auto mode is active|## Exited Auto Mode", "notice", "mode", AUTO_MODE),
        Wording(r"# MCP Server Instructions", "notice", "instructions", names=r"## (.+)"),
        Wording(
            r"Codebase and user instructions are shown|Contents of \S|As you answer the user's questions, you can use",
            "notice",
            "instructions",
            names=r"Contents of ([^\n(]{1,300}?)(?: \(|:$)",
        ),
        Wording(r"The following (?:skills|deferred tools) (?:are|were) ", "notice", "instructions"),
        Wording(r"The following MCP servers have disconnected\. Their instructions", "notice", "instructions"),
        Wording(r"A plan file exists from plan mode at: ", "notice", "plan"),
        Wording(r"Result of calling the \w+ tool", "tool"),
        Wording(r"# Environment\n|Today's date is |Available agent types |The task tools haven't been used", "notice"),
    ],
    refusals=[
        RefusedCall(
            Wording(REFUSED + r"[^\n]{0,300}the user said:\n(?P<text>.*)", "user", "refusal"), BUILT_IN, INTERACTIVE
        ),
        # The rest of these tells the model to stop and wait, which holds only for that moment.
        RefusedCall(Wording(REFUSED + STOPPED, "notice", "interruption"), BUILT_IN, INTERACTIVE),
        RefusedCall(Wording(f"(?P<text>{REFUSED})(?P<tool>.*)", "notice", "refusal"), BUILT_IN, INTERACTIVE),
    ],
    calls={"AskUserQuestion": questions},
    results={
        "AskUserQuestion": lambda text, _: ANSWERED(text),
        "EnterPlanMode": lambda text, _: ENTERED(text),
        "ExitPlanMode": _approval,
        "Agent": _sub_agent,
        "Task": _sub_agent,
    },
    task_results={
        "Bash": SHELL,
        "PowerShell": SHELL,
        "Monitor": [TaskStatus(r"Monitor started \(task (?P<id>\w+)", running=True)],
        "Workflow": [TaskStatus(r"Workflow launched in background\. Task ID: (?P<id>\w+)", running=True)],
        "Agent": SUB_AGENT,
        "Task": SUB_AGENT,
        "SendMessage": [TaskStatus(r'\{"success":true,"message":"[^"]*","resumedAgentId":"(?P<id>\w+)"', running=True)],
        "TaskStop": STOP,
        "KillShell": STOP,
        "KillBash": STOP,
        "TaskOutput": OUTPUT,
        "BashOutput": OUTPUT,
    },
    task_notices=[
        _ended,
        TaskStatus(
            r"<system-reminder>\nBackground Bash (?P<id>\w+) (?s:.*)\) \(status: (?:completed|failed|killed)\)",
            running=False,
        ),
        TaskStatus(
            r'(?:Another Claude session sent a message:\n)?<teammate-message teammate_id="(?P<id>[^"]+)"[^>]*>\n'
            r'\{"type":"shutdown_approved"',
            running=False,
        ),
    ],
    passing=[
        # Not one with a `<result>`, which is a sub-agent's report.
        rf"(?:{FRAME})?<task-notification>\n(?:<(?!result>)[\w-]+>[^<]*</[\w-]+>\n)+</task-notification>",
        r"About the update above only: other background work is still running\..*",
        r"The user hasn't heard from you in a while\..*",
        r"The (?:task tools haven't|TodoWrite tool hasn't) been used recently\..*"
        r"(?:\s+Here are the existing .*\n(?:\n[#\[]?\d+\. \[.*)+)?",
        r"Note: .{1,500} (?:changed on disk since you last read it|was modified, either by the user or by a linter)\..*"
        r"(?:\n+(?: *\d+(?:[\t→]|(?!.))|\.\.\.).*)*",
        r"<new-diagnostics>(?s:.*?)</new-diagnostics>",
        r"The date has changed\. Today's date is now .*",
        r"<total_tokens>\w+ tokens left</total_tokens>|Token usage: \d.*|USD budget: \$.*",
    ],
    neighbours=_neighbours,
)
