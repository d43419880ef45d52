from sessions.engine.conditions.meter import Usage
from tests.logs.samples import calls, iso, read, said, text, write

HEADER = {"type": "session", "id": "pi-session", "timestamp": iso(0), "cwd": "/projects/shop"}


def entry(role, *content, link=(), **fields):
    linked = dict(zip(("id", "parentId"), link, strict=False))
    return {
        "type": "message",
        "timestamp": iso(1),
        "message": {"role": role, "content": list(content)} | fields,
    } | linked


def compaction(**fields):
    return {"type": "compaction", "timestamp": iso(2), "summary": "So far"} | fields


def test_version_1_counts_the_header_when_it_says_what_a_compaction_keeps(tmp_path):
    usage = {"input": 1, "cacheRead": 20, "cacheWrite": 300, "output": 4}
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    records = [
        HEADER,
        entry("user", text("Old")),
        entry("assistant", {"type": "toolCall", "id": "c", "name": "shot", "arguments": {"b": 1}}, usage=usage),
        entry("toolResult", text("Taken"), image, toolCallId="c", isError=True),
        entry("bashExecution", command="ls", output="a.py"),
        compaction(firstKeptEntryIndex=2),
    ]
    [log] = read(write(tmp_path / "log", records))
    before, after = log.branches
    assert after.entries[1:] == before.entries[1:]
    assert "So far" in said(after)[0]
    assert "a.py" in said(after)[-1]
    answer, picture = before.entries[2].parsed.blocks
    assert (answer.error, picture.data, picture.call) == (True, "AAAA", "c")
    assert [call.usage for call in calls(log)] == [Usage(321, 20, 300, 4)]


def test_an_aborted_reply_is_kept_and_counted_but_left_out_of_history(tmp_path):
    aborted = entry("assistant", text("Half a"), stopReason="aborted")
    failed = entry("assistant", stopReason="error")
    records = [HEADER, entry("user", text("Go")), aborted, failed, entry("assistant", text("Whole"))]
    [log] = read(write(tmp_path / "log", records))
    assert [said(branch)[1:] for branch in log.branches] == [["assistant: Whole"], ["assistant: Half a"]]
    assert sorted(call.failed for call in calls(log)) == [False, True, True]


def test_version_3_is_a_tree(tmp_path):
    records = [
        HEADER | {"version": 3},
        entry("user", text("Go"), link=("a", None)),
        entry("assistant", text("Left"), link=("b", "a")),
        {"type": "model_change", "id": "c", "parentId": "a", "timestamp": iso(1)},
        entry("assistant", text("Right"), link=("d", "c")),
        compaction(id="e", parentId="d", firstKeptEntryId="c"),
        {"type": "session_info", "id": "f", "parentId": "e", "name": "Turning"},
    ]
    [log] = read(write(tmp_path / "log", records))
    assert [(branch.origin, said(branch)[1:]) for branch in log.branches] == [
        ("start", ["assistant: Left"]),
        ("rewind", ["assistant: Right"]),
        ("compaction", ["assistant: Right"]),
    ]
    assert log.title == "Turning"
