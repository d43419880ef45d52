"""The formats that are one JSON document or a bare list: opencode, message lists, trajectories, history-fold."""

import json

import pytest

from sessions.engine.conditions.meter import Usage
from tests.logs.samples import START, calls, read, result, said, text, use, write

CALL = {"id": "same", "type": "function", "function": {"name": "bash", "arguments": "{}"}}


def parsed(tmp_path, document):
    (tmp_path / "log").write_text(json.dumps(document, indent=2))
    [log] = read(tmp_path / "log")
    return log


def message(role, *parts, **info):
    return {"info": {"role": role, "id": str(parts), "time": {"created": START * 1000}} | info, "parts": list(parts)}


def tool(call, **state):
    return {"type": "tool", "tool": "bash", "callID": call, "state": state}


def test_opencode_tool_parts_become_calls_and_results(tmp_path):
    tokens = {"input": 1, "output": 4, "reasoning": 2, "cache": {"read": 20, "write": 300}}
    tools = (
        tool("a", status="completed", output="ok"),
        tool("b", status="error", error="no"),
        tool("c", status="running"),
    )
    picture = {"type": "file", "url": "data:image/png;base64,AAAA"}
    messages = [
        message("user", text("Go"), picture, summary={"diffs": []}),
        message("assistant", {"type": "step-start"}, *tools, {"type": "step-finish", "tokens": tokens}, tokens=tokens),
        {"info": {"role": "assistant"}, "parts": [{"type": "tool"}]},
        message("user", {"type": "compaction"}),
        message("assistant", text("So far"), summary=True, finish="stop"),
    ]
    log = parsed(tmp_path, {"info": {"id": "child", "parentID": "parent"}, "messages": messages})
    before, after = log.branches
    assert (log.session, before.thread) == ("parent", "child")
    assert said(before)[1:3] == ["assistant: {}|{}|{}", "user: ok|no"]
    assert before.entries[0].parsed.blocks[1].data == "AAAA"
    assert said(after) == ["user: What did we do so far?", "assistant: So far"]
    assert [call.usage for call in calls(log)] == [Usage(321, 20, 300, 6), Usage()]
    assert [damage.reason for damage in log.damage] == ["Message 3: The field 'callID' is missing."]


@pytest.mark.parametrize(
    ("protocol", "step"),
    [
        (
            "chat",
            [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "same", "content": "ok"}],
        ),
        ("anthropic", [{"role": "assistant", "content": [use("a")]}, {"role": "user", "content": [result("a", "ok")]}]),
        (
            "responses",
            [
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "ok"},
            ],
        ),
    ],
)
def test_a_list_a_request_body_and_one_message_a_line_are_the_same_session(tmp_path, protocol, step):
    messages = [{"role": "user", "content": "Go"}, *step]
    logs = [
        parsed(tmp_path, messages),
        parsed(tmp_path, {"messages": messages}),
        *read(write(tmp_path / "b", messages)),
    ]
    longer = parsed(tmp_path, [*messages, {"role": "user", "content": "More"}])
    assert {(log.protocol, log.session, len(calls(log)), said(log.branches[0])[-1][-2:]) for log in logs} == {
        (protocol, longer.session, 1, "ok")
    }


def test_one_conversation_a_line_gives_one_session_each(tmp_path):
    records = [{"messages": [{"role": "user", "content": words}]} for words in ("One", "Two")]
    assert len({log.session for log in read(write(tmp_path / "log", records))}) == 2


def test_a_mini_swe_agent_run_keeps_usage_and_drops_its_copies(tmp_path):
    usage = {"prompt_tokens": 50, "completion_tokens": 3, "prompt_cache_hit_tokens": 40}
    extra = {"response": {"id": "r1", "model": "deepseek-chat", "usage": usage}, "timestamp": START}
    messages = [
        {"role": "system", "content": "Be exact."},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": "ls", "extra": extra},
        {"role": "user", "content": "a.py"},
        {"role": "exit", "content": "diff"},
    ]
    log = parsed(tmp_path, {"trajectory_format": "mini-swe-agent-1.1", "info": {}, "messages": messages})
    [call] = calls(log)
    [branch] = log.branches
    assert (call.id, call.model, call.usage, call.at) == ("r1", "deepseek-chat", Usage(50, 40, 0, 3), START)
    assert [entry.injected for entry in branch.entries] == [False, False, True]
    assert b"extra" not in branch.entries[1].raw
    assert b"Be exact." in branch.head


def test_a_swe_agent_replay_may_reuse_ids(tmp_path):
    step = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "ok", "tool_call_ids": ["same"]}]
    log = parsed(tmp_path, {"trajectory": [], "history": [{"role": "user", "content": "Go"}, *step, *step]})
    assert (log.agent, len({call.id for call in calls(log)}), log.damage) == ("swe-agent", 2, [])


def test_a_history_fold_archive_is_named_after_its_session_and_its_results_stay_results(tmp_path):
    kinds = ["user/message", "assistant/message", "tool/result"]
    records = [{"seq": seq, "type": kind, "src": "user", "text": f"Text {seq}"} for seq, kind in enumerate(kinds)]
    [log] = read(write(tmp_path / "session-1.jsonl", records + records))
    assert (log.session, log.agent) == ("session-1", "dsh")
    assert said(log.branches[0]) == ["user: Text 0", "assistant: Text 1|{}", "user: Text 2"]
    assert log.branches[0].entries[2].parsed.blocks[0].kind == "result"
