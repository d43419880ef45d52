from sessions.engine.conditions.meter import Usage
from tests.logs.samples import START, Claude, calls, read, result, said, text, use, write


def parsed(tmp_path, *logs):
    [log] = read(write(tmp_path / "log", [record for each in logs for record in each.records]))
    return log


def test_the_lines_of_one_reply_are_one_message_and_one_call(tmp_path):
    claude = Claude()
    claude.records.append({"type": "summary", "summary": "Prices"})
    claude.user("Fix prices")
    claude.reply("a", {"type": "thinking", "thinking": "", "signature": "sig"}, output=1)
    claude.reply("a", text("Done"), output=40)
    claude.records.append(claude.records[-1])
    log = parsed(tmp_path, claude)
    assert (log.agent, log.session, log.project, log.title) == ("claude", "claude-session", "/projects/shop", "Prices")
    assert said(log.branches[0]) == ["user: Fix prices", "assistant: |Done"]
    assert log.branches[0].entries[1].parsed.blocks[0].data == "sig"
    [call] = calls(log)
    assert (call.usage, call.model, call.at, call.length) == (Usage(1000, 900, 90, 40), "claude-opus-4-5", START + 1, 1)


def test_parallel_results_off_the_chain_and_out_of_order_make_no_branch(tmp_path):
    claude = Claude()
    claude.user("Go")
    first = claude.reply("a", use("x"))
    second = claude.reply("a", use("y"))
    claude.user([result("x", "one")], parentUuid=first)
    claude.user("A skill's text", isMeta=True)
    claude.user([result("y", "two")], parentUuid=second)
    claude.reply("b", use("z"))
    claude.user([result("z", "three")])
    claude.records[-2:] = reversed(claude.records[-2:])
    [branch] = parsed(tmp_path, claude).branches
    assert said(branch)[1:] == [
        "assistant: {}|{}",
        "user: one|two",
        "user: A skill's text",
        "assistant: {}",
        "user: three",
    ]


def test_a_rewind_is_a_branch_that_shares_the_start(tmp_path):
    claude = Claude()
    claude.user("Go")
    point = claude.reply("a", text("Which?"))
    claude.user("Left")
    claude.reply("b", text("Went left"))
    claude.user("Right", parentUuid=point)
    main, rewind = parsed(tmp_path, claude).branches
    assert (rewind.origin, rewind.entries[:2]) == ("rewind", main.entries[:2])
    assert (said(main)[-1], said(rewind)[-1]) == ("assistant: Went left", "user: Right")


def test_a_compaction_with_a_dangling_link_follows_file_order(tmp_path):
    claude = Claude()
    claude.user("Go")
    claude.step("a", "hidden later")
    claude.add("system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": ["x"]})
    claude.compact("So far", logicalParentUuid="gone")
    claude.reply("b", text("On"))
    log = parsed(tmp_path, claude)
    before, after = log.branches
    assert said(before)[-1] == "user: hidden later"
    assert (after.origin, after.parent, said(after)) == ("compaction", before, ["user: So far", "assistant: On"])
    assert [pruning.calls for pruning in log.prunings] == [["x"]]


def test_synthetic_replies_are_no_calls_and_words_typed_meanwhile_are_kept(tmp_path):
    claude = Claude()
    claude.user("Go")
    claude.reply("a", text("API Error"), model="<synthetic>", isApiErrorMessage=True)
    claude.reply("b", text("No response requested."), model="<synthetic>")
    claude.add("attachment", attachment={"type": "hook_success", "stdout": "ok"})
    claude.add("attachment", attachment={"type": "queued_command", "prompt": "And the docs"})
    log = parsed(tmp_path, claude)
    assert said(log.branches[0]) == ["user: Go", "assistant: No response requested.", "user: And the docs"]
    assert calls(log) == []


def test_sub_agents_inline_and_in_progress_records_get_their_own_threads(tmp_path):
    claude = Claude()
    inline = Claude(isSidechain=True, agentId="one")
    nested = Claude()
    claude.user("Go")
    inline.user("Look here", uuid="i1")
    inline.reply("b", text("Seen"), uuid="i2")
    nested.user("Look there", uuid="n1")
    nested.reply("c", text("Seen too"), uuid="n2")
    for record in nested.records:
        message = {key: record[key] for key in ("type", "uuid", "message", "timestamp")}
        claude.add("progress", data={"type": "agent_progress", "agentId": "two", "message": message})
    claude.reply("a", text("Done"))
    threads = {branch.thread: said(branch) for branch in parsed(tmp_path, claude, inline).branches}
    assert threads == {
        "claude-session": ["user: Go", "assistant: Done"],
        "claude-session/one": ["user: Look here", "assistant: Seen"],
        "claude-session/two": ["user: Look there", "assistant: Seen too"],
    }


def test_parents_that_run_in_a_circle_lose_nothing(tmp_path):
    claude = Claude()
    claude.user("Go", parentUuid="claude-session-1")
    claude.reply("a", text("Done"))
    assert said(parsed(tmp_path, claude).branches[0]) == ["user: Go", "assistant: Done"]


def test_two_sessions_in_one_file_stay_two(tmp_path):
    one = Claude("one")
    two = Claude("two")
    one.user("First")
    two.user("Second")
    assert [log.session for log in read(write(tmp_path / "both", one.records + two.records))] == ["one", "two"]
