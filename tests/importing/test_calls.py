"""Each call that was made is billed once, to the conversation that made it, and no other call is."""

import pytest

from sessions.models import Request, Session
from sessions.services.transfer.verification import verify
from tests.importing import forks
from tests.logs.samples import Claude, Codex, Opencode, text
from tests.work import session_of, turn


def billed(user):
    """Each call's prompt, with the last part of its thread's name. The sessions' sums must agree."""
    for session in Session.objects.filter(owner=user):
        rows = list(session.requests.all())
        assert (session.calls, session.sent) == (len(rows), sum(row.prompt for row in rows))
        assert session.cost == pytest.approx(sum(row.cost or 0 for row in rows))
        assert verify(session).problems == []
    requests = Request.objects.filter(session__owner=user).values_list("prompt", "branch__thread")
    return sorted((prompt, thread.rpartition("/")[2]) for prompt, thread in requests)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["parent first", "child first"])
@pytest.mark.parametrize("kind", forks.MARKED | forks.UNMARKED)
def test_copied_calls_are_billed_once_in_either_order(load, user, kind, order):
    logs = (forks.MARKED | forks.UNMARKED)[kind]()
    load(logs[order[0]])
    assert [prompt for prompt, _ in billed(user)] == [100, 200, 400][: 2 + order[0]]
    load(logs[order[1]])
    payer = "child" if kind in forks.UNMARKED and order[0] else "parent"
    assert billed(user) == [(100, payer), (200, payer), (400, "child")]
    rows = set(Request.objects.filter(session__owner=user).values_list("pk"))
    for n in order:
        assert [each.added_calls for each in load(logs[n]).sessions.values()] == [0]
    assert set(Request.objects.filter(session__owner=user).values_list("pk")) == rows


def test_siblings_share_their_missing_parents_calls_and_keep_their_own_equal_ones(load, user):
    for name in ("one", "two"):
        load(forks.codex(forks.SPAWNED, name=name)[1])
    assert billed(user) == [(100, "one"), (200, "one"), (400, "one"), (400, "two")]


def test_a_fork_of_a_fork_is_billed_once_without_any_header_between_them(load, user):
    parent, child = forks.codex({"forked_from_id": "parent"})
    grandchild = Codex("grandchild", forked_from_id="child").records[:1] + child[1:]
    for log in (grandchild, child, parent):
        load(log)
    assert [prompt for prompt, _ in billed(user)] == [100, 200, 400]


def test_unrelated_sessions_with_the_same_words_and_usage_are_both_billed(load, user):
    for name in ("one", "two"):
        codex = Codex(name)
        forks.codex_turn(codex, "Hello", 100)
        load(codex.records)
        export = Opencode(f"ses_{name}")
        export.user(f"Hello, {name}")
        export.reply(200, text("Hello"))
        load(export.records)
    assert billed(user) == [(100, "one"), (100, "two"), (200, "ses_one"), (200, "ses_two")]


def test_another_users_log_pays_for_nothing_and_loses_nothing(load, user, make_user):
    parent, child = forks.pi()
    load(child)
    load(parent, other := make_user())
    assert (len(billed(user)), len(billed(other))) == (3, 2)


def test_a_fork_does_not_pay_again_for_what_its_parent_sent_through_the_gateway(load, user, make_agent, provider):
    turn(make_agent(), provider, steps=1, lines=3)
    Session.objects.filter(owner=user).update(agent="opencode")
    live = list(session_of(user).requests.all())
    fork = Opencode("fork", created=2 * len(live))
    for request in live:
        fork.user("Go on")
        fork.reply(request.prompt - request.cache_read, text("Done"))
        fork.messages[-1]["info"]["tokens"] |= {"output": request.output, "cache": {"read": request.cache_read}}
    fork.reply(7, text("Its own"))
    load(fork.records)
    assert [prompt for prompt, _ in billed(user)] == sorted([7, *(request.prompt for request in live)])


def with_sub_task():
    export = Opencode()
    export.user("Go")
    export.reply(100, text("Done"))
    export.add("user", {"type": "subtask", "prompt": "Review"})
    state = {"status": "completed", "output": "Fine"}
    export.reply(0, {"type": "tool", "tool": "task", "callID": "one", "state": state})
    export.reply(200, text("Reviewed"))
    return export


def test_a_relays_repeated_id_is_billed_for_each_reply_even_after_an_import_of_its_first(load, user):
    claude = Claude()
    for n in range(3):
        claude.user(f"Question {n}")
        claude.reply("relay", {"type": "text", "text": f"Answer {n}"})
        claude.records[-1]["message"]["usage"]["input_tokens"] = 10 + n
        load(claude.records)
    session = session_of(user)
    assert sorted(session.requests.values_list("length", "prompt")) == [(1, 1000), (3, 1001), (5, 1002)]
    assert (session.calls, session.sent, session.messages.count()) == (3, 3003, 6)


def test_a_tool_call_that_a_command_wrote_is_kept_but_is_no_model_call(load, user):
    [imported] = load(with_sub_task().records).sessions.values()
    assert (billed(user), imported.tool_calls) == ([(100, "ses_one"), (200, "ses_one")], 1)


def test_a_step_that_was_still_running_gets_its_usage_later_and_keeps_it(load, user):
    def export(prompt):
        log = Opencode()
        log.user("Go")
        log.reply(prompt, {"type": "step-start"}, text("Working"))
        return log.records

    for prompt in (0, 100, 0):
        load(export(prompt))
    assert (billed(user), session_of(user).requests.get().estimated) == ([(100, "ses_one")], False)


@pytest.mark.parametrize(("prompt", "dollars"), [(200_000, 0.615), (300_000, 1.8225)])
def test_sonnet_4_bills_a_whole_request_at_higher_rates_above_200k(load, user, prompt, dollars):
    claude = Claude()
    claude.user("Go")
    claude.reply("a", text("Done"), model="claude-sonnet-4-20250514")
    claude.records[-1]["message"]["usage"] = {"input_tokens": prompt, "output_tokens": 1000}
    load(claude.records)
    assert session_of(user).cost == pytest.approx(dollars)
