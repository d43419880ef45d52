"""Which outputs told the agent nothing new."""

import pytest

from sessions.engine.insights.repeats import Repeats, results
from tests.engine.talk import Talk, numbered, source

TEXT = source("parser")
LOG = "\n".join(f"ok  example.com/pkg/module{n}" for n in range(5))


def repeated(talk):
    """Of each repeat, its kind, its subject, the seq of its call, and that of the latest copy of each piece."""
    repeats = Repeats()
    found = (repeats.add(call, result) for call, result in results(talk.history, talk))
    return [
        (each.kind, each.subject, each.call.seq, *(copies[0].call.seq for copies in each.sources))
        for each in found
        if each and each.sources
    ]


def in_shell(text, chunk):
    return f"Chunk ID: {chunk}\nWall time: 0.{chunk} seconds\nProcess exited with code 0\nOutput:\n{text}"


def test_a_reread_points_to_the_latest_copy():
    talk = Talk()
    first, second, third = (talk.call(numbered(TEXT), file_path="/app/parser.py").seq for _ in range(3))
    assert repeated(talk) == [("read", "/app/parser.py", second, first), ("read", "/app/parser.py", third, second)]


def test_part_of_a_file_read_by_another_tool_and_spelling_is_a_reread():
    talk = Talk()
    first = talk.call(
        numbered(TEXT) + "\n<system-reminder>\nTake care.\n</system-reminder>", file_path="/app/parser.py"
    )
    part = "\r\n".join(TEXT.split("\n")[3:9])
    again = talk.call(in_shell(part, 41), cmd="sed -n '4,9p' ./parser.py")
    assert repeated(talk) == [("read", "./parser.py", again.seq, first.seq)]


@pytest.mark.parametrize(
    ("text", "path"),
    [(TEXT.replace("attempt=3", "attempt=4"), "a/parser.py"), (TEXT + "\nx = 1", "a/parser.py"), (TEXT, "b/parser.py")],
)
def test_a_changed_line_a_further_line_or_another_file_is_new(text, path):
    talk = Talk()
    talk.call(TEXT, path="a/parser.py")
    talk.call(text, path=path)
    assert not repeated(talk)


def test_a_file_read_in_parts_and_then_whole_is_reread():
    talk = Talk()
    lines = TEXT.split("\n")
    start = talk.call("\n".join(lines[:10]), path="parser.py")
    rest = talk.call("\n".join(lines[10:]), path="parser.py")
    whole = talk.call(TEXT, path="parser.py")
    assert repeated(talk) == [("read", "parser.py", whole.seq, start.seq, rest.seq)]


def test_a_command_repeats_if_only_its_timings_differ():
    talk = Talk()
    first = talk.call(in_shell(f"{LOG} 0.31s", 1), command="go test ./...", description="Test")
    again = talk.call(in_shell(f"{LOG} 1.2s", 2), command="go test ./...", description="Test again")
    talk.call(in_shell(LOG.replace("ok", "FAIL", 1), 3), command="go test ./...")
    talk.call(in_shell(f"{LOG} 1.2s", 4), command="go vet ./...")
    assert repeated(talk) == [("command", "go test ./...", again.seq, first.seq)]


def test_verdicts_failed_reads_and_the_context_tools_are_left_out():
    talk = Talk()
    for _ in range(2):
        talk.call(in_shell("", 1), command="go build")
        talk.call("There is no such file in the working directory.", path="gone.py", error=True)
        talk.call(LOG, tool="mcp__foldctl__context_search", query="module")
    assert not repeated(talk)
