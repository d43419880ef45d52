"""Who is speaking in a piece of history. `sessions.agents` decides that; the engine acts on it."""

from typing import Literal

from msgspec import Struct

# The user, the agent itself, another agent, the client program, or a tool.
Speaker = Literal["user", "agent", "report", "notice", "tool"]
Topic = Literal[
    "",
    "answer",  # to a question that the agent put through a tool
    "question",  # that question
    "refusal",  # of a call: the user's reason, or a notice if they gave none
    "interruption",  # the user stopped the turn
    "plan",  # that the user approved; the agent's own is a proposal, which the user's next words approve or refuse
    "command",  # a slash command or a shell command that the user typed
    "mode",  # a mode, such as planning, began or ended
    "instructions",  # a rule file, a skill, or an MCP server's instructions
    "summary",  # the client's own summary of history that it dropped
]


class Utterance(Struct, frozen=True):
    """A stretch of one block's text that has one speaker."""

    speaker: Speaker
    text: str  # verbatim, without the client's wrapping
    topic: Topic = ""
    proven: bool = True  # False where a tool's output or a document could have forged it; then it has no subject
    subject: str = ""  # of several utterances on one subject, such as one mode, only the newest holds


class TaskEvent(Struct, frozen=True):
    """The client's word that a background command, monitor or sub-agent runs, or has ended."""

    id: str  # as the model must spell it to poll, message or stop the task
    running: bool
    kind: str = ""  # where the client lists all tasks of a kind at once
    spared: tuple[str, ...] = ()  # an event with no id ends every task of its kind but these

    def ends(self, started: "TaskEvent") -> bool:
        if self.running or self.kind != started.kind:
            return False
        return started.id == self.id if self.id else started.id not in self.spared
