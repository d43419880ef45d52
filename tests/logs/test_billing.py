"""Every call that a log has the usage of is read, and what cannot be read is counted."""

import json

import pytest

from sessions.agents.speakers import first_words
from sessions.engine.conditions.meter import Usage
from tests.logs.samples import Claude, Codex, Opencode, calls, iso, read, result, said, text, use, write


@pytest.fixture
def parsed(tmp_path):
    def parse(records):
        [log] = read(write(tmp_path / "log", records))
        assert log.damage == []
        return log

    return parse


def pi(*entries):
    header = {"type": "session", "id": "pi", "timestamp": iso(0)}
    return [header, *({"id": f"e{n}", "timestamp": iso(n)} | entry for n, entry in enumerate(entries, 1))]


def pi_says(role, words="Go", **fields):
    return {"type": "message", "message": {"role": role, "content": words} | fields}


def dsh(*events):
    header = {"type": "session", "id": "dsh", "createdAt": 1}
    asked = ("user/message", {"content": "Go"})
    return [header, *({"type": kind, "data": data} for kind, data in (asked, *events))]


def test_codex_bills_a_compaction_from_its_usage_record_and_other_calls_once(parsed):
    codex = Codex()
    codex.say("user", "Go")
    codex.say("assistant", "Done")
    usage = {"input_tokens": 100, "cached_input_tokens": 50, "cache_write_input_tokens": 40, "output_tokens": 5}
    codex.add("token_usage_record", response_id="resp_1", usage=usage)
    before_its_event = calls(parsed(codex.records))[0].id
    codex.count(100)
    codex.add("token_usage_record", response_id="resp_2", usage={"input_tokens": 120, "output_tokens": 30})
    codex.add("compacted", message="", replacement_history=[], compaction_response_id="resp_2")
    log = parsed(codex.records)
    assert [(c.usage, c.aside) for c in calls(log)] == [(Usage(100, 50, 40, 5), False), (Usage(120, 0, 0, 30), True)]
    assert before_its_event in calls(log)[0].former_ids
    assert log.unbilled == 0


def test_codex_counts_what_it_leaves_out(parsed):
    codex = Codex()
    codex.say("user", "Go")
    codex.say("assistant", "Interrupted")
    codex.add("world_state")
    codex.add("weather")
    codex.add("compacted", message="", replacement_history=[])
    log = parsed(codex.records)
    assert (log.unknown, log.unbilled) == ({"weather": 1}, 2)


def test_codex_has_a_fee_for_each_search_but_none_for_opening_a_page(parsed):
    codex = Codex()
    codex.say("user", "Go")
    for action in ("search", "open_page", "search"):
        codex.add("response_item", type="web_search_call", status="completed", action={"type": action})
    codex.count(100)
    assert [each.searches for each in calls(parsed(codex.records))[0].usage.billed] == [0, 2]


@pytest.mark.parametrize(
    "texts, title",
    [
        (["<recommended_plugins>\n- Calendar\n</recommended_plugins>"], "Go"),
        (["<new_notice>Hello</new_notice>", "<environment_context>\n</environment_context>"], "Go"),
        (["<my_task>Mend it</my_task>"], "<my_task>Mend it</my_task>"),
    ],
)
def test_codexs_context_is_not_the_users_first_words(parsed, texts, title):
    codex = Codex()
    codex.add("response_item", type="message", role="user", content=[{"type": "input_text", "text": t} for t in texts])
    codex.say("user", "Go")
    assert first_words(entry.parsed for entry in parsed(codex.records).branches[0].entries) == title


def test_claude_replies_with_one_id_stay_apart(parsed):
    claude = Claude()
    claude.user("Go")
    for n in (1, 2):
        for block in (text(f"Step {n}"), use(f"call{n}")):
            claude.reply("relay", block)
            claude.records[-1]["message"]["usage"]["input_tokens"] = n * 1000
        claude.user([result(f"call{n}", "fine")])
    claude.user("More")
    claude.reply("relay", text("Step 3"))
    log = parsed(claude.records)
    assert [(call.length, call.usage.prompt) for call in calls(log)] == [(1, 1990), (3, 2990), (6, 1000)]
    assert len({call.id for call in calls(log)}) == 3


def test_a_claude_reply_stays_one_when_the_user_cuts_in_between_its_lines(parsed):
    claude = Claude()
    claude.user("Go")
    claude.reply("a", text("Looking"), requestId="req_1")
    claude.user("/cost")
    claude.reply("a", use("x"), requestId="req_1")
    assert len(calls(parsed(claude.records))) == 1


@pytest.mark.parametrize("unlogged, billed", [(1050, [1000, 1050]), (3000, [1000])])
def test_claudes_totals_bill_a_compaction_only_where_it_alone_explains_them(parsed, unlogged, billed):
    claude = Claude()
    claude.user("Go")
    claude.reply("a", text("Done"))
    claude.compact("So far", compactMetadata={"preTokens": 1000})
    total = {"inputTokens": 10, "cacheReadInputTokens": 900 + unlogged, "cacheCreationInputTokens": 90}
    claude.records.append({"type": "cost-state", "modelUsage": {"claude-opus-4-5": total | {"outputTokens": 57}}})
    log = parsed(claude.records)
    assert ([call.usage.prompt for call in calls(log)], log.unbilled) == (billed, 2 - len(billed))


def test_claude_is_read_as_it_was_sent(parsed):
    claude = Claude()
    claude.user("Go")
    claude.add("attachment", attachment={"type": "date"}, rendered=[{"content": "It is Monday."}])
    claude.add("attachment", attachment={"type": "prompt_snapshot", "systemPrompt": ["Be exact."]})
    claude.records.append({"type": "api-request-shape", "shapeHash": "h", "shape": {"system": [text("Be exact.")]}})
    kept = claude.reply("a", text("Done"))
    summary = f"{claude.session}-{len(claude.records) + 1}"
    claude.compact("So far", compactMetadata={"preservedMessages": {"anchorUuid": summary, "uuids": [kept]}})
    claude.user("More")
    claude.add("system", subtype="weather")
    claude.records += [{"type": "mode"}, {"type": "tides"}]
    log = parsed(claude.records)
    assert list(map(said, log.branches)) == [
        ["user: Go", "user: It is Monday.", "assistant: Done"],
        ["user: So far", "assistant: Done", "user: More"],
    ]
    assert b"Be exact." in calls(log)[0].head
    assert log.unknown == {"weather": 1, "tides": 1}


def test_pi_bills_the_usage_of_every_kind_of_record(parsed):
    log = parsed(
        pi(
            pi_says("system", "", sections={"preamble": "Be exact."}, toolsAdded=[{"name": "read"}]),
            pi_says("user"),
            pi_says("assistant", model="opus", usage={"cacheWrite": 100, "cacheWrite1h": 60}),
            {"type": "usage", "kind": "cache_warm", "model": "haiku", "usage": {"cacheRead": 200}},
            {"type": "branch_summary", "summary": "Left", "usage": {"input": 300}},
            {"type": "compaction", "summary": "So far", "usage": {"input": 400}},
            {"type": "compaction", "summary": "Unbilled"},
            {"type": "weather"},
        )
    )
    assert [(call.model, call.usage.prompt, call.usage.long_write) for call in calls(log)] == [
        ("opus", 100, 60),
        ("haiku", 200, None),
        ("opus", 300, None),
        ("opus", 400, None),
    ]
    assert said(log.branches[0])[0] == "user: Go"
    assert json.loads(calls(log)[0].head)["system"] == "Be exact."
    assert (log.unknown, log.unbilled) == ({"weather": 1}, 1)


def test_pi_replies_with_one_id_stay_apart(parsed):
    replies = [pi_says("assistant", responseId="relay", usage={"input": prompt}) for prompt in (100, 200)]
    log = parsed(pi(pi_says("user"), replies[0], pi_says("user"), replies[1]))
    assert len({call.id for call in calls(log)}) == 2


def test_dsh_bills_an_attempt_that_failed_after_its_usage_came(parsed):
    stream = [{"type": "chunk", "chunk": {"type": "usage", "usage": {"inputTokens": 100}}}]
    attempts = ("assistant/attempt", {"stream": stream}), ("assistant/attempt", {"stream": []})
    log = parsed(dsh(*attempts, ("session/title-llm-request", {}), ("turn/end", {}), ("weather/change", {})))
    assert [(call.usage.prompt, call.failed) for call in calls(log)] == [(100, True)]
    assert (log.unknown, log.unbilled) == ({"weather/change": 1}, 1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("total, unbilled", [(100, 0), (150, 1)])
def test_opencodes_total_shows_that_a_call_is_missing(parsed, version, total, unbilled):
    opencode = Opencode(version=version, tokens={"input": total})
    opencode.user("Go")
    opencode.reply(100, text("Done"), {"type": "weather"})
    opencode.add("weather" if version == 2 else "user")
    log = parsed(opencode.records)
    assert (log.unknown, log.unbilled) == ({"weather": 1}, unbilled)
