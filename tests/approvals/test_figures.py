"""What a reviewer is told, held against what the provider then gets."""

import pytest

from sessions.errors import Refused
from sessions.services.reports.proposals import layouts
from sessions.services.revisions import reviews
from tests.standin import Call, Reply
from tests.work import events, session_of, settle, step, turn

LONG = "Keep the flags. " + " ".join(f"Rule {n} holds." for n in range(60))


def fates(revision):
    return {
        part.subject: {remark.glimpse[:14]: remark.fate for remark in part.remarks}
        for part in layouts.lay_out(revision).dialogue
    }


def test_a_proposal_that_waited_is_priced_as_of_now(api, proposal, user, agent, provider):
    path = f"/sessions/{proposal.session_id}/revisions/1"
    planned = api("GET", path)
    turn(agent, provider, steps=5)
    shown = api("GET", path)
    figures = shown["revision"]["figures"]
    assert (shown["text"], planned["behind"], shown["behind"]) == (planned["text"], False, True)
    assert api("GET", "/revisions", state="proposed")["items"][0]["figures"] == figures
    api("POST", f"{path}/approve")
    agent.say("Next.")
    applied = api("GET", path)["revision"]["figures"]
    assert figures["after"] == pytest.approx(provider.last.tokens, rel=0.02)
    assert figures["rebuild_cost"] == pytest.approx(applied["rebuild_cost"], rel=0.02)
    assert figures["thinking_lost"] == applied["thinking_lost"] > planned["revision"]["figures"]["thinking_lost"]


def test_a_fresh_proposal_takes_the_place_of_one_that_fell_behind(api, proposal, user, agent, provider):
    turn(agent, provider, steps=5)
    old = api("GET", "/revisions")["items"][0]
    new = api("POST", f"/sessions/{proposal.session_id}/revisions/1/refresh")
    assert new["revision"]["figures"]["after"] < old["figures"]["after"] / 2 and not new["behind"]
    assert [one.number for one in layouts.waiting(user)] == [2]


@pytest.mark.parametrize("window, undoable", [(100_000, True), (16_000, False)])
def test_it_is_said_beforehand_whether_it_could_be_undone(proposal, user, agent, policy, window, undoable):
    policy(window=window)
    assert layouts.forecast(layouts.waiting(user).get()).undoable == undoable
    reviews.approve(proposal, user)
    agent.say("Next.")
    if undoable:
        reviews.undo(proposal, user)
    else:
        with pytest.raises(Refused, match="limit"):
            reviews.undo(proposal, user)


def test_a_release_counts_the_thinking_that_goes_with_it(api, session, user, agent, provider):
    provider.script(Reply("Done.", thinking="Let me weigh this. " * 200))
    agent.say("Think.")
    agent.say("Next.")
    before = provider.last.tokens
    api("POST", f"/sessions/{session.pk}/tools/context_release", {"ids": ["T3"], "reason": "Read."})
    figures = layouts.queued_figures(session_of(user), None)
    reviews.approve(reviews.propose_releases(session.pk, user), user)
    agent.say("Next.")
    [event] = events(user, "released")
    assert event.data["fewer"] == pytest.approx(before - provider.last.tokens, rel=0.02)
    assert event.data["thinking"] == figures.thinking_lost > 1_000


@pytest.mark.parametrize("preset, long_one", [("balanced", "quoted"), ("history-fold", "shortened")])
def test_the_dialogue_is_told_by_what_the_index_holds(make_agent, provider, user, policy, preset, long_one):
    policy(mode="review", preset=preset, keep_recent=2)
    agent = make_agent(tools={"read": lambda _: "a line of code\n" * 2_000, "run": lambda _: "ok\n" * 500})
    for said in ("Open the task.", LONG, "Use tabs.", "The last task."):
        provider.script(Reply(calls=[Call("read", {"path": "src/lexer.py"})]), step(), step(), f"On {said[:8]}")
        agent.say(said)
    settle(user)
    revision = reviews.dry_run(session_of(user).pk, user)
    told = fates(revision)
    assert told["user"] == {
        "Open the task.": "kept", "Keep the flags": long_one, "Use tabs.": "quoted", "The last task.": "kept",
    }  # fmt: skip
    assert told["answer"]["On Open the"] == "quoted"
    assert (LONG in reviews.preview(revision).change.fold.text) == (long_one == "quoted")
    volume = layouts.lay_out(revision).volume
    assert next(iter(volume.by_kind)) == "result"
    assert volume.by_file == {"src/lexer.py": volume.by_tool["read"]}


def test_words_that_an_earlier_index_held_are_reported_when_they_go(session, user, agent, provider, policy):
    policy(preset="history-fold", keep_recent=4)  # whose index takes the place of the one before
    turn(agent, provider, "Never touch the lexer.", steps=1)
    turn(agent, provider, "Go on.", steps=3)
    first = reviews.dry_run(session.pk, user)
    assert fates(first)["user"]["Never touch th"] == "quoted"
    reviews.approve(first, user)
    turn(agent, provider, steps=3)
    assert fates(reviews.dry_run(session.pk, user))["user"]["Never touch th"] == "dropped"
