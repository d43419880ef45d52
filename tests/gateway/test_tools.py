"""The five context tools, releases and reminders, with a scripted model."""

import base64
import json
import random
import re

import pytest

from sessions.models import Content, Session
from sessions.services.archive import snapshots
from sessions.services.archive.codecs import compress, decompress
from sessions.services.demo.projects import chart_png
from sessions.services.revisions import reviews
from sessions.services.tools import release_tool, search_tool
from sessions.services.transfer import verification
from tests.standin import Call, Reply
from tests.work import SMALL, events, extends, fold, revisions, session_of, settle, step, turn

PNG = base64.b64encode(chart_png(random.Random(1), 40, 20)).decode()


@pytest.fixture(autouse=True)
def valid_throughout(provider, user):
    yield
    assert provider.refusals == []
    for session in Session.objects.filter(owner=user):
        assert not session.events.filter(kind="error").exists()


@pytest.fixture
def ask(agent, provider):
    """Has the model call one tool. Returns the answer's fields, with any text under "text"."""

    def call(name, by=agent, **arguments):
        provider.script(Reply(thinking="Let me see.", calls=[Call(name, arguments)]), "Seen.")
        by.say("Use the tool.")
        fields, _, text = provider.last.results_of(name)[-1].partition("\n")
        return json.loads(fields) | {"text": text}

    return call


def result_id(user, text):
    return search_tool.context_search(
        snapshots.snapshot(session_of(user).pk), search_tool.Search(text, roles=("tool",))
    )["hits"][0]["id"]


@pytest.mark.parametrize("stream", [True, False])
def test_the_client_gets_one_reply_without_the_hidden_calls(make_agent, provider, user, stream):
    agent = make_agent(stream=stream)
    provider.script(
        Reply("Checking. ", thinking="First.", calls=[Call("context_status", {})]), Reply("Fine.", thinking="Second.")
    )
    agent.say("Hello.")
    assert b"context_status" not in agent.received
    assert [block["type"] for block in agent.history[-1]["content"]] == ["thinking", "text", "thinking", "text"]
    assert agent.prompt == provider.last.tokens
    before = provider.last
    agent.say("Next.")
    assert extends(provider.last, before)
    assert len(provider.last.of("thinking")) == 2
    assert verification.verify(session_of(user)).problems == []


def test_calls_mixed_with_the_clients_own_are_answered_together(agent, provider):
    calls = [Call("context_status", {}), Call("run", {"output": "mine"}), Call("context_search", {"query": "hello"})]
    provider.script(Reply(thinking="All three.", calls=calls), "Done.")
    agent.say("Hello.")
    assert [name for _, name, _ in agent.calls] == ["run"]
    assert len(provider.requests) == 2
    assert "mine" in provider.last.results.values()
    assert "§U1§ user" in provider.last.results_of("context_search")[0]
    assert len(provider.last.of("thinking")) == 1


def test_a_model_that_never_stops_calling_is_made_to_answer(agent, provider, policy):
    policy(max_tool_rounds=3)
    provider.default = lambda request: Reply(calls=[Call("context_status", {})])
    assert agent.say("Hello.") == "I may not call a tool."
    assert len(provider.requests) == 5
    assert "enough" in provider.last.results_of("context_status")[-1]


@pytest.mark.parametrize(
    ("name", "arguments", "hint"),
    [
        ("context_release", {"ids": ["§T1§"]}, "reason"),
        ("context_release", {"ids": [], "reason": "x"}, "ids"),
        ("context_search", {"query": ""}, "query"),
        ("context_search", {"query": "x", "limit": 21}, "<= 20"),
        ("context_search", {"query": "x", "cursor": "made-up"}, "cursor"),
        ("context_search", {"text": "x"}, "takes: query"),
        ("context_expand", {"id": "§T999§"}, "such as"),
        ("context_expand", {"id": 7}, "Expected `str`"),
    ],
)
def test_bad_arguments_get_an_error_to_act_on(ask, name, arguments, hint):
    assert hint in ask(name, **arguments)["error"]


def test_search_gives_a_model_passages_and_what_it_has_lost_comes_first(agent, provider, user, policy, ask):
    policy(**SMALL)
    output = "".join(f"{n}\t{'retries = 7 ⟧' if n == 90 else 'nothing of note'}\n" for n in range(1, 200))
    provider.script(Reply(calls=[Call("run", {"output": output})]), "Done.")
    agent.say("Hello.")
    fold(agent, provider, user, "early")
    agent.say("No more than two retries.")
    answer = ask("context_search", query="retry", roles=["user", "tool"])
    lost, kept = re.findall(r"(?ms)^(§[TU]\d+§) ([^\n]*)\n⟦(.*?)⟧$", answer["text"])
    assert re.fullmatch(r"run ⟦.+⟧ [-\d: ]+Z line 8\d offset \d+", lost[1])
    assert "nothing of note\nretries = 7 |)\nnothing of note" in lost[2]
    assert (kept[2], answer["nextCursor"]) == ("No more than two retries.", None)
    assert "No exact match" in answer["note"]
    offset = int(lost[1].split()[-1])
    assert "retries = 7" in ask("context_expand", id=lost[0], offset=offset, limit=600)["text"]


def test_the_plugins_search_is_literal_ignores_case_and_finds_one_chinese_character(agent, provider, ask, policy):
    policy(preset="fold-context")
    provider.script(Reply(calls=[Call("run", {"output": "数据库密码在 Straße 100%_a.b 里"})]), "Done.")
    agent.say("Hello.")
    for query in ("密", "密码", "STRASSE", "100%_A.B"):
        hits = ask("context_search", query=query, roles=["tool"])["hits"]
        assert [(hit["id"], hit["tool"]) for hit in hits] == [("§T2§", "run")]
    assert ask("context_search", query="1%b")["hits"] == []


def test_literal_search_pages_oldest_first_and_its_cursor_ignores_later_messages(agent, provider, ask, policy):
    policy(search_mode="literal")
    turn(agent, provider, steps=5, lines=1)
    first = ask("context_search", query="all is well", limit=3)
    turn(agent, provider, steps=2, lines=1)
    second = ask("context_search", query="all is well", limit=3, cursor=first["nextCursor"])
    numbers = [int(hit["id"][2:-1]) for hit in first["hits"] + second["hits"]]
    assert (len(numbers), numbers, second["hasMore"]) == (5, sorted(set(numbers)), False)
    assert "another search" in ask("context_search", query="other", cursor=first["nextCursor"])["error"]


def test_expand_pages_a_folded_result_back_verbatim(agent, provider, user, policy, ask):
    policy(**SMALL)
    turn(agent, provider, steps=9, topic="early")
    settle(user)
    name = result_id(user, "early0 line")
    text = ""
    offset = 0
    while offset is not None:
        page = ask("context_expand", id=name, offset=offset, limit=2_000)
        text = text + page["text"]
        offset = page["nextOffset"]
    assert text == agent.history[2]["content"][0]["content"]
    assert page["releaseStatus"] == "folded"
    assert ask("context_expand", id=name, offset=10**6)["status"] == "offset_out_of_range"
    assert '"topic":"early0"' in ask("context_expand", id=name, part="call")["text"]


def test_an_image_comes_back_only_whole_and_only_to_a_model_that_takes_it(agent, provider, user, policy, ask):
    agent.say("Look.", image=PNG)
    name = re.search(r"§I\d+§", provider.last.text)[0]
    assert ask("context_expand", id=name)["status"] == "found"
    assert len(provider.last.of("image")) == 2
    policy(takes_images=False)
    assert ask("context_expand", id=name)["status"] == "capability_unsupported"
    content = Content.objects.get(messages__session__owner=user, messages__seq=0)
    Content.objects.filter(pk=content.pk).update(
        packed=compress(decompress(content.packed).replace(b"iVBOR", b"iVBOS"))
    )
    assert ask("context_expand", id=name)["status"] == "damaged"


def test_a_file_comes_back_as_paged_text(agent, ask):
    source = {"type": "base64", "media_type": "text/csv", "data": base64.b64encode("名,b\n1,2".encode()).decode()}
    agent.history.append({"role": "user", "content": [{"type": "document", "source": source}]})
    agent.work()
    assert ask("context_expand", id="§F1§", limit=3)["text"] == "名,b"


def test_a_release_keeps_the_call_and_gets_its_card_once_applied(make_agent, provider, user, policy, ask):
    policy(preset="fold-context")
    agent = make_agent(tools={"run": lambda arguments: ("pixel " * 900, PNG)})
    turn(agent, provider, steps=1)
    result, image = re.search(r"(§T\d+§) run, (§I\d+§)", provider.last.text).groups()
    before = provider.last.tokens
    answer = ask("context_release", by=agent, ids=[result, image, result], reason="Finished with it.")
    assert answer["queued"] == [result, image]
    assert f"{result[:-1]}R§" in provider.last.text
    assert "pixel pixel" not in provider.last.text
    assert provider.last.of("image") == []
    assert len(provider.last.of("call")) == 2
    [card] = events(user, "released")
    assert card.data["reasons"] == [{"by": "model", "reason": "Finished with it."}]
    assert card.data["fewer"] == pytest.approx(900 + 1_200, rel=0.15)
    assert provider.last.tokens < before - 1_500
    assert ask("context_release", by=agent, ids=[f"{result[:-1]}R§"], reason="Again.")["settled"] == [result]


def test_one_attachment_is_released_alone(agent, provider, policy, ask):
    policy(preset="fold-context")
    agent.say("Keep these words.", image=PNG)
    ask("context_release", ids=re.findall(r"§I\d+§", provider.last.text), reason="Seen.")
    assert provider.last.of("image") == []
    assert "Keep these words." in provider.last.text


def test_a_small_release_waits_for_a_revision_that_pays(agent, provider, user, policy, ask):
    turn(agent, provider, steps=1, lines=20, topic="small")
    turn(agent, provider, steps=6)
    name = result_id(user, "small0 line")
    assert ask("context_release", ids=[name], reason="Done.")["wait"] == "awaiting_payback"
    entry = ask("context_status", ids=[name])["entries"][0]
    assert (entry["state"], entry["wait"]) == ("queued", "awaiting_payback")
    assert events(user, "released") == []
    reviews.approve(reviews.propose_releases(session_of(user).pk, user), user)
    assert ask("context_status", ids=[name])["entries"][0]["state"] == "released"


def test_one_bad_id_refuses_the_whole_batch(agent, provider, user, policy, ask):
    policy(preset="fold-context")
    turn(agent, provider, steps=2, topic="kept")
    first = result_id(user, "kept0 line")
    second = result_id(user, "kept1 line")
    reviews.pin(session_of(user).pk, user, int(second[2:-1]))
    for bad, listed in (("§U1§", "unsupported"), ("§T999§", "unknown"), (second, "pinned")):
        answer = ask("context_release", ids=[first, bad], reason="Done.")
        assert (answer[listed], answer["accepted"]) == ([bad], [])
    assert "kept0 line 149" in provider.last.text


def test_a_persons_release_waits_for_approval_under_review(agent, provider, user, policy):
    policy(preset="fold-context", mode="review")
    turn(agent, provider, steps=2, topic="old")
    release = release_tool.ReleaseArguments((result_id(user, "old0 line"),), "Noise.")
    release_tool.release(snapshots.snapshot(session_of(user).pk), release, user)
    agent.say("Next.")
    settle(user)
    assert "old0 line 149" in provider.last.text
    reviews.approve(revisions(user, state="proposed")[0], user)
    agent.say("Next.")
    assert "old0 line 149" not in provider.last.text


def test_expanded_text_can_be_released_and_a_fork_inherits_that(agent, provider, user, policy, ask):
    policy(preset="fold-context")
    turn(agent, provider, steps=1, topic="twice")
    again = ask("context_expand", id=result_id(user, "twice0 line"))["releaseThisAs"]
    assert provider.last.text.count("twice0 line 9:") == 2
    ask("context_release", ids=[again], reason="Read.")
    agent.fork("forked").say("Next.")
    assert provider.last.text.count("twice0 line 9:") == 1


def reminded_at(provider):
    """The business steps before each request that brought a new reminder."""
    steps = 0
    seen = 0
    found = []
    for request in provider.requests:
        steps = len([piece for piece in request.of("call") if "topic" in piece.text])
        if (count := request.text.count("older tool results")) > seen:
            seen = count
            found = [*found, steps]
    return found


@pytest.mark.slow
def test_ignored_reminders_come_after_6_12_and_24_steps(agent, provider, policy):
    policy(preset="fold-context")
    provider.script(step(1_700))
    for _ in range(70):
        provider.script(Reply(calls=[Call("context_status", {"limit": 1})]), step(1))
    agent.say("Work.")
    assert reminded_at(provider) == [3, 9, 21, 45, 69]


def test_a_release_ends_the_back_off(agent, provider, user, policy):
    policy(preset="fold-context")
    release = Reply(calls=[Call("context_release", {"ids": ["§T5§"], "reason": "The second result is read."})])
    provider.script(step(1_700), step(1, "tiny"), *(step(1) for _ in range(9)), release, *(step(1) for _ in range(6)))
    agent.say("Work.")
    assert reminded_at(provider) == [3, 9, 15]


@pytest.mark.parametrize("protocol", ["anthropic", "chat", "responses"])
def test_a_result_that_takes_the_prompt_past_the_limit_is_folded_for(protocol, make_agent, provider, policy, user):
    policy(trigger_tokens=10**6)
    agent = make_agent(protocol)
    turn(agent, provider, steps=10, topic="early")
    window = round(provider.last.tokens * 1.03)
    policy(window=window + provider.last.body.get("max_tokens", 0))
    provider.script(Reply(calls=[Call("context_expand", {"id": "T3"})]), "Read again.")
    assert agent.say("Look at the first output.") == "Read again."
    assert "[fold-index]" not in provider.requests[-2].text
    assert "early0 line 99" in provider.last.results_of("context_expand")[0]
    assert provider.last.tokens <= window and provider.refusals == []
