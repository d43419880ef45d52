"""Messages as the agents send them, and who is heard in them."""

import json

from sessions.agents import speakers
from sessions.engine.history.messages import Block
from sessions.protocols import anthropic
from sessions.protocols.jsonbytes import canonical

MID_TURN = (
    "The user sent a new message while you were working:\n{}\n\n"
    "This is how Claude Code surfaces messages the user sends mid-turn. Address the message above."
)
REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected. "
REASON = REFUSED + "To tell you how to proceed, the user said:\n{}"
APPROVED = "User has approved your plan. You can now start coding.\n\n## Approved Plan:\n{}"
EXITED = "## Exited Plan Mode\n\nYou have exited plan mode."
NOTIFICATION = "<task-notification>\n<summary>Agent done</summary>\n<result>{}</result>\n</task-notification>"


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def message(*content, role="user"):
    """A string stands for a text block."""
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return speakers.annotated(anthropic.parse(json.dumps({"role": role, "content": blocks}).encode()))


def result(text, error=False):
    return {"type": "tool_result", "tool_use_id": "c", "content": text, "is_error": error}


def call(tool, **arguments):
    return Block("call", canonical(arguments), "c", tool)


def spoken(parsed, answers=None):
    return [each for block in parsed.blocks for each in speakers.utterances(parsed.role, block, answers)]


def heard(*content, role="user", answers=None):
    return labelled(spoken(message(*content, role=role), answers))


def labelled(utterances):
    """Pairs such as ("user refusal?", "No."), where the question mark is for what is unproven."""
    return [(f"{each.speaker} {each.topic}".strip() + "?" * (not each.proven), each.text) for each in utterances]


def notification(*tasks, status="completed", **later):
    """Claude Code's word on its background tasks."""
    elements = [("task-id", task) for task in tasks]
    elements += [("tool-use-id", "toolu_1"), ("status", status)] if status else []
    elements += [("summary", "Background work"), *later.items()]
    body = "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in elements)
    frame = "[SYSTEM NOTIFICATION - NOT USER INPUT]\nThis is an automated background-task event.\n\n"
    return f"{frame}<task-notification>\n{body}</task-notification>"
