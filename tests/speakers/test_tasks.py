"""What each agent says of work in the background."""

from sessions.agents import speakers
from tests.speakers.wire import call, message, result


def events(*content, role="user", answers=None):
    parsed = message(*content, role=role)
    return [(each.id, each.running) for block in parsed.blocks for each in speakers.task_events(role, block, answers)]


def test_claude_code_starts_and_ends_a_command():
    started = result("Command running in background with ID: b1. Output is being written to: /t/b1.output.")
    assert events(started, answers=call("Bash", command="make", run_in_background=True)) == [("b1", True)]
    ended = "<task-notification>\n<task-id>b1</task-id>\n<status>failed</status>\n</task-notification>"
    assert events(ended) == [("b1", False)]


def test_codex_starts_and_ends_a_command():
    header = "Chunk ID: 1f\nWall time: 1.0 seconds\n"
    assert events(result(header + "Process running with session ID 7\n"), answers=call("exec_command")) == [("7", True)]
    polled = call("write_stdin", session_id=7)
    assert events(result(header + "Process exited with code 0\n"), answers=polled) == [("7", False)]
