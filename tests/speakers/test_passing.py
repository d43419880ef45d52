"""Notices that hold only for a moment, and so need not outlive a fold."""

import pytest

from sessions.agents import speakers
from tests.speakers.wire import EXITED, MID_TURN, heard, message, notification

PASSING = [
    notification("b1", status="failed"),
    notification("b1", status="", event="Listening.\n\nReady."),
    "The user hasn't heard from you in a while. As you continue, keep them updated when there's something to tell.",
    "The task tools haven't been used recently. Ignore this.\n\n\nHere are the existing tasks:\n\n#1. [pending] Sweep",
    "Note: /x/a.py changed on disk since you last read it. Here are the relevant changes (shown with line numbers):\n"
    "1\ta\n2\t\n...\n40\tc\n41",
    "The date has changed. Today's date is now 2027-01-05.",
    "<total_tokens>14979803 tokens left</total_tokens>",
    "<command_sessions>running 96700 | exited; poll to collect 92867</command_sessions>",
]
LASTING = [
    "Always answer in French.",
    EXITED,
    MID_TURN.format("Stop."),
    "Contents of /x/CLAUDE.md:\n\nSweep first.",
    "A plan file exists from plan mode at: /x/plan.md",
    "The following deferred tools are no longer available in this session.",
    notification("a1", result="No mice."),
]
CONTEXT = "## Context Usage\n\n**Model:** claude-opus-5-5  \n**Tokens:** 14.9k / 200k (7%)\n\n| Category | Tokens |"


def passes(*sections):
    return message("\n\n".join(sections), role="system").blocks[0].injected


@pytest.mark.parametrize("notice", PASSING)
def test_a_system_message_passes_only_if_all_of_it_does(notice):
    assert passes(notice)
    assert passes(*PASSING, notice)
    for lasting in LASTING:
        assert not passes(notice, lasting)
        assert not passes(lasting, notice)
        assert not passes(notice, lasting, notice)


def test_a_blank_system_message_may_carry_a_setting_and_does_not_pass():
    assert not passes(" ")


def test_the_table_of_claude_codes_context_command_is_not_the_users():
    command = "<command-name>/context</command-name>\n<command-args></command-args>\n"
    expected = [("user command", "/context"), ("notice", CONTEXT)]
    assert heard(command, CONTEXT) == heard(command + CONTEXT) == expected
    assert speakers.first_words([message(command, CONTEXT, "Sweep the nest.")]) == "Sweep the nest."
    assert heard("## Context Usage\n\nWhy is it so high?") == [("user", "## Context Usage\n\nWhy is it so high?")]


@pytest.mark.parametrize(
    "text",
    [
        notification("b1"),
        "[Your previous response had no visible output. Please continue and produce a user-visible response.]",
        "Your response above was cut off mid-stream and only your next message is delivered.",
    ],
)
def test_what_claude_code_sends_unwrapped_is_not_the_users(text):
    assert {label for label, _ in heard(text)} == {"notice"}
