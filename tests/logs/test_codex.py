from sessions.engine.conditions.meter import Usage
from tests.logs.samples import Codex, calls, read, said, write


def parsed(tmp_path, codex):
    [log] = read(write(tmp_path / "log", codex.records))
    return log


def test_a_call_counts_once_however_often_its_usage_repeats(tmp_path):
    codex = Codex()
    codex.say("developer", "No network")
    codex.say("user", "Go")
    codex.add("event_msg", type="token_count", info=None)
    codex.add("response_item", type="ghost_snapshot")
    codex.call("a")
    codex.count(100)
    codex.output("a", "one")
    codex.records.append(codex.records[-2])
    codex.call("b")
    codex.output("b", "two")
    codex.count(200)
    codex.call("unanswered")
    log = parsed(tmp_path, codex)
    assert said(log.branches[0]) == [
        "user: Go",
        "assistant: {}",
        "tool: one",
        "assistant: {}",
        "tool: two",
        "assistant: {}",
    ]
    assert [(c.length, c.usage, c.model) for c in calls(log)] == [
        (1, Usage(100, 50, 0, 5), "gpt-5.5"),
        (3, Usage(200, 100, 0, 5), "gpt-5.5"),
    ]
    assert b"Be exact." in log.branches[0].head
    assert b"No network" in log.branches[0].head


def test_usage_written_before_its_reply_goes_with_that_reply(tmp_path):
    codex = Codex()
    codex.say("user", "Go")
    for n, prompt in enumerate((100, 200)):
        codex.count(prompt)
        codex.call(f"c{n}")
        codex.output(f"c{n}", "ok")
        codex.add("turn_context", model="gpt-5.1")
    assert [(c.length, c.usage.prompt, c.replied) for c in calls(parsed(tmp_path, codex))] == [
        (1, 100, True),
        (3, 200, True),
    ]


def test_a_call_that_left_nothing_does_not_shift_the_usage_of_later_ones(tmp_path):
    codex = Codex()
    codex.say("user", "Go")
    codex.count(50)
    codex.say("assistant", "Done")
    codex.count(100)
    assert [(c.usage.prompt, c.replied) for c in calls(parsed(tmp_path, codex))] == [(50, False), (100, True)]


def test_a_compaction_and_a_rollback_start_branches(tmp_path):
    codex = Codex()
    codex.say("user", "Go")
    task = codex.records[-2]["payload"]
    codex.say("assistant", "Long story")
    codex.add("compacted", message="", replacement_history=[task, {"type": "compaction", "encrypted_content": "x"}])
    codex.say("user", "Wrong turn")
    codex.add("event_msg", type="thread_rolled_back", num_turns=1)
    codex.say("user", "Right turn")
    first, compacted, rewound = parsed(tmp_path, codex).branches
    assert compacted.entries[0] is first.entries[0]
    assert said(compacted) == ["user: Go", "user: compaction", "user: Wrong turn"]
    assert said(rewound) == ["user: Go", "user: compaction", "user: Right turn"]


def test_a_sub_agent_belongs_to_its_parents_session(tmp_path):
    codex = Codex("child", source={"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}})
    codex.add("session_meta", id="parent")
    codex.say("assistant", "Inherited")
    codex.add("session_meta", id="child")
    log = parsed(tmp_path, codex)
    assert (log.session, log.branches[0].thread, log.branches[0].parent_thread) == ("parent", "child", "parent")
