import base64
import hashlib

import pytest
import zstandard

from sessions.engine.conditions.meter import Usage
from tests.logs.samples import START, calls, lines, read, said, text, write

HEADER = {"type": "session", "version": 4, "id": "dsh-session", "createdAt": START * 1000, "cwd": "/projects/shop"}
CALL = {"type": "tool-call", "id": "c", "name": "read", "arguments": '{"path": "a"}'}
USAGE = {"inputTokens": 5, "cacheReadTokens": 100, "outputTokens": 9}


def event(kind, seq, operation="append", **data):
    return {"type": kind, "data": data, "surfaceOp": operation} | ({} if seq is None else {"seq": seq})


def answer(seq, words, operation="append"):
    return event("tool/result", seq, operation, message={"role": "tool", "toolCallId": "c", "content": [words]})


def test_version_4_is_read_across_frames_up_to_a_torn_one(tmp_path):
    replay = {"model": "deepseek-flash", "replayState": {"blocks": [{"signature": "sig"}, {}]}}
    reply = {"content": [{"type": "reasoning", "text": "Hm"}, CALL], "source": replay}
    records = [
        HEADER,
        event("system/message", 0, message={"content": [text("Be exact.")]}),
        event("user/message", 1, content=[text("Go")]),
        event("assistant/message", 2, message=reply, usage=USAGE),
        answer(3, text("All of it")),
        event("user/message", 4, content=[text("Kept")]),
        answer(5, text("All…"), {"op": "replace", "startSeq": 3, "endSeq": 3}),
        event("user/message", 6, {"op": "replace", "startSeq": 1, "endSeq": 5}, content=[text("So far")]),
        event("user/message", 7, content=[text("Never finished")]),
    ]
    (tmp_path / "log").write_bytes(b"".join(zstandard.compress(lines([record]).encode()) for record in records)[:-20])
    [log] = read(tmp_path / "log")
    before, after = log.branches
    assert said(before) == ["user: Go", 'assistant: Hm|{"path":"a"}', "user: All of it", "user: Kept"]
    assert said(after) == ["user: So far", "user: Kept"]
    assert before.entries[1].parsed.blocks[0].data == "sig"
    [call] = calls(log)
    assert (call.usage, call.model, call.at) == (Usage(105, 100, 0, 9), "deepseek-flash", START)
    assert b"Be exact." in call.head
    assert [pruning.calls for pruning in log.prunings] == [["c"]]


@pytest.mark.parametrize(
    "outcome",
    [
        {"callId": "c", "content": [text("Read")]},
        {"message": {"content": [{"type": "tool-result", "toolCallId": "c", "content": [text("Read")]}]}},
    ],
)
def test_version_0_without_numbers_counts_packed_chunks(tmp_path, outcome):
    records = [
        HEADER | {"version": 0, "id": "{{sessionId}}"},
        {"type": "request/header", "data": {"header": {"system": "One\nTwo", "tools": "{{tools}}"}}},
        {"type": "text-chunks", "data": {"texts": ["a", "b", "c"]}},
        event("user/message", None, content=[text("Go")]),
        {"type": "request/header-delta", "data": {"system": {"keepStart": 1, "keepEnd": 0, "insert": ["Three"]}}},
        event("assistant/message", None, content=[CALL], usage=USAGE),
        event("tool/result", None, **outcome),
        event("user/message", None, {"op": "replace", "start": 4, "end": 4}, content=[text("So far")]),
    ]
    [log] = read(write(tmp_path / "log", records))
    assert said(log.branches[1]) == ["user: So far", 'assistant: {"path":"a"}', "user: Read"]
    assert b"One\\nThree" in calls(log)[0].head
    assert "{{" not in log.session
    assert log.damage == []


def test_attachments_come_from_the_harness_home_and_missing_ones_are_reported(tmp_path):
    name = hashlib.sha256(b"pixels").hexdigest()
    stored = tmp_path / "attachments/v1/objects" / name[:2] / name
    stored.parent.mkdir(parents=True)
    stored.write_bytes(b"pixels")
    images = [
        {"type": "image", "attachment": {"attachmentId": f"sha256:{each}", "mediaType": "image/png", "name": "a.png"}}
        for each in (name, f"../objects/{name[:2]}/{name}")
    ]
    [log] = read(write(tmp_path / "sessions/--shop--/id/log", [HEADER, event("user/message", 0, content=images)]))
    found, missing = log.branches[0].entries[0].parsed.blocks
    assert base64.b64decode(found.data) == b"pixels"
    assert "was not found" in missing.text
    assert [(damage.line, "a.png" in damage.reason) for damage in log.damage] == [(2, True)]
