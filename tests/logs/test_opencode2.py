"""The export of opencode 2."""

import base64

from sessions.engine.conditions.meter import Usage
from tests.logs.samples import Opencode, calls, read, said, text, write


def parsed(tmp_path, export):
    [log] = read(write(tmp_path / "log", export.records))
    return log


def tool(call, **state):
    return {"type": "tool", "id": call, "name": "read", "state": {"input": {}} | state}


def test_replies_results_attachments_and_notices(tmp_path):
    export = Opencode(version=2, location={"directory": "/shop"}, title="New session - 2026-05-28T20:26:40.000Z")
    notes = {"mime": "text/plain", "name": "notes", "data": base64.b64encode("Café".encode()).decode()}
    export.add("user", text="Go", files=[notes, {"mime": "image/png", "data": "AAAA"}])
    export.add("model-switched", model={"id": "other"})
    export.reply(
        100,
        {"type": "reasoning", "text": "Hm", "native": {"signature": "sig"}},
        tool("a", status="completed", content=[text("ok")]),
        tool("b", status="error", error={"type": "unknown", "message": "no"}),
        tool("c", status="streaming", input='{"pa'),
    )
    export.add("shell", command="ls", output={"output": "notes"})
    export.add("synthetic", text="Carry on.")
    export.add("idle", outcome="succeeded")
    export.add("hologram", text="New")
    log = parsed(tmp_path, export)
    [branch] = log.branches
    assert (log.session, log.project, log.title) == ("ses_one", "/shop", "")
    assert said(branch)[0].startswith("user: Go|\n\nAttached file: notes\n\nCafé|")
    assert branch.entries[0].parsed.blocks[2].data == "AAAA"
    assert b'"signature":"sig"' in branch.entries[1].raw
    assert [(block.text, block.error) for block in branch.entries[2].parsed.blocks] == [("ok", False), ("no", True)]
    assert [entry.injected for entry in branch.entries] == [False, False, False, True, True]
    assert [(call.model, call.usage) for call in calls(log)] == [("claude-opus-4-5", Usage(100, 0, 0, 5))]
    assert [damage.line for damage in log.damage] == [1]


def test_a_compaction_is_billed_and_starts_a_branch_once_it_is_complete(tmp_path):
    export = Opencode(version=2)
    export.user("Go")
    export.reply(100, text("Gone"))
    export.add("compaction", status="failed", error={"message": "no"}, tokens={"input": 110})
    export.add("compaction", status="completed", summary="So far", metadata={"recent": "Gone"}, tokens={"input": 120})
    export.reply(30, text("On"))
    log = parsed(tmp_path, export)
    checkpoint, reply = said(log.branches[1])
    assert "<summary>\nSo far\n</summary>\n\n<recent-context>\nGone\n</recent-context>" in checkpoint
    assert (len(log.branches), reply) == (2, "assistant: On")
    assert [(call.usage.prompt, call.failed) for call in calls(log)] == [
        (100, False),
        (110, True),
        (120, False),
        (30, False),
    ]
    assert {call.model for call in calls(log)} == {"claude-opus-4-5"}
