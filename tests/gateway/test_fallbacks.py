"""A request that the provider takes directly also succeeds through foldctl, and only what is confirmed is kept."""

import base64
import json
import os
import random
import re
from dataclasses import replace

import pytest
from django.db.models import F
from msgspec import structs

from sessions.models import ModelLimit
from sessions.services.archive import snapshots, store
from sessions.services.policy import policies
from sessions.services.proxy import recovery
from sessions.services.reports.transcripts import inspections
from sessions.services.retention import expiry
from sessions.services.revisions import reviews
from sessions.services.transfer import verification
from tests.gateway.test_hidden_rounds import FORMATS
from tests.standin import PROTOCOLS, Agent, Broken, Call, Provider, Refused, Reply, Status, chat, messages, responses
from tests.work import LOW_TRIGGER, SMALL, events, extends, revisions, session_of, settle, step, turn

DIALECTS = {dialect.NAME: dialect for dialect in (messages, chat, responses)}
LOOK = Reply("Let me look.", calls=[Call("context_search", {"query": "line 3"})])
TOO_LONG = "prompt is too long: 22000 tokens > 9000 maximum"
RULES = {
    "options": lambda request: "stream_options" in request.body,
    "tools": lambda request: len(request.tools) > 3,
    "rounds": lambda request: any(call.name.startswith("context_") for call in request.of("call")),
    "our texts": lambda request: "[foldctl]" in request.text,
}
CONFIRMING = 4  # refusals: two requests, each sent once more unchanged
FILTERED = [
    "Output blocked by content filtering policy",
    "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
    "This request has been flagged for potentially high-risk cyber activity.",
    "The response was filtered due to the prompt triggering Azure OpenAI's content management policy.",
    "Content Exists Risk",
    "Input data may contain inappropriate content.",
]
PASSING = [
    (400, "Something went wrong."),
    (400, FILTERED[0]),
    (400, "context_length_exceeded"),
    (400, "prompt is too long: 22000 tokens > 900 maximum"),
    (400, "A maximum of 4 images may be given"),
    (413, "Payload too large."),
    (422, "Unprocessable."),
    (429, "Rate limited."),
    (529, "Overloaded."),
]


def error(status, words):
    """An entry for the provider's script."""

    def answer(request):
        request.refused = words
        return Status(status, {"retry-after-ms": "1"}, json.dumps({"error": {"message": words}}).encode())

    return answer


def learned(user):
    return list(ModelLimit.objects.filter(owner=user).values_list("refuses_options", "refuses_tools_from"))


def taken(user):
    return [event.reason for event in events(user, "fell-back")]


def test_refused_stream_options_are_left_out_from_then_on_until_forgotten(make_agent, provider, user):
    provider.objects_to = RULES["options"]
    turn(make_agent("chat"), provider, steps=2)
    turn(make_agent("chat"), provider, steps=2)
    assert (len(provider.refusals), learned(user)) == (CONFIRMING, [(True, None)])
    assert "context_expand" in provider.last.tools
    policies.unlearn(user.pk, user.model_limits.get().pk)
    provider.objects_to = None
    make_agent("chat").say("Hello.")
    assert provider.last.body["stream_options"] == {"include_usage": True}


def test_refused_cache_marks_go_and_the_fold_stays(agent, provider, policy, user):
    policy(**SMALL)
    provider.objects_to = lambda request: request.raw.count(b"cache_control") > 2
    turn(agent, provider, steps=9)
    settle(user)
    turn(agent, provider, steps=2)
    assert (len(provider.refusals), learned(user)) == (CONFIRMING, [(True, None)])
    assert "[fold-index]" in provider.last.text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_cap_on_tools_costs_only_the_clients_that_reach_it(make_agent, provider, user, protocol):
    provider.objects_to = lambda request: len(request.tools) > 7
    crowded = make_agent(protocol, tools=dict.fromkeys(["run", "read", "edit"], str), stream=False)
    turn(crowded, provider, steps=2)
    assert provider.last.tools == ["run", "read", "edit"] and extends(provider.last, provider.requests[2])
    assert (len(provider.refusals), learned(user)) == (CONFIRMING, [(False, 3)])
    first = session_of(user).requests.filter(status=200).earliest("pk")
    assert json.loads(b"".join(inspections.as_json(first, seen=True)))["context_tools"] == []
    make_agent(protocol).say("Hello.")
    assert "context_expand" in provider.last.tools


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_old_hidden_round_that_is_refused_gives_way_to_what_the_client_saw(make_agent, provider, user, protocol):
    agent = make_agent(protocol, stream=False)
    provider.script(LOOK, "Found it.")
    agent.say("Look.")
    provider.objects_to = RULES["rounds"]
    turn(agent, provider, steps=2)
    assert (len(provider.refusals), taken(user), learned(user)) == (2, ["no_rounds"], [])
    assert "Found it." in provider.last.text and "context_search" in provider.last.tools


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_provider_that_takes_no_hidden_round_still_finishes_the_reply(make_agent, provider, user, protocol):
    agent = make_agent(protocol)
    provider.objects_to = RULES["rounds"]
    for known in ([], [(False, 0)]):
        provider.script(LOOK, "I will do without.")
        assert agent.say("Look.").endswith("I will do without.")
        assert learned(user) == known
        agent.say("Thanks.")
    refusals = len(provider.refusals)
    turn(agent, provider, steps=1)
    assert (provider.last.tools, len(provider.refusals), learned(user)) == (["run"], refusals, [(False, 0)])
    assert session_of(user).branches.count() == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_overflow_in_unknown_words_is_folded(make_agent, provider, user, protocol):
    provider.objects_to = lambda request: request.tokens > 14_000
    provider.binds = False
    turn(make_agent(protocol, model="house-model"), provider, steps=20)
    assert (taken(user), learned(user)) == (["trial_fold"] * 2, [])
    assert revisions(user)[0].cause == "overflow" and "context_expand" in provider.last.tools
    assert not verification.verify(session_of(user)).problems


def test_a_guessed_limit_is_shown_with_its_session_and_can_be_forgotten(make_agent, provider, user, client):
    provider.objects_to = lambda request: request.tokens > 14_000
    turn(make_agent("chat", model="house-model"), provider, steps=16)
    session = session_of(user)
    client.force_login(user)
    refused = [request.tokens for request in provider.requests if request.refused][-1]
    guess = snapshots.snapshot(session.pk).situation.thresholds.limit
    assert guess == pytest.approx(0.9 * refused, rel=0.02)
    assert f"The provider takes about {guess:,} tokens" in client.get(f"/sessions/{session.pk}/policy/").text
    client.post(f"/sessions/{session.pk}/policy/forget/")
    assert snapshots.snapshot(session.pk).situation.thresholds.limit is None
    assert "Learned in this session" not in client.get(f"/sessions/{session.pk}/policy/").text


def test_a_guessed_limit_lapses(agent, provider, user):
    provider.objects_to = lambda request: request.tokens > 9_000 and "context_length_exceeded"
    turn(agent, provider, steps=6)
    session_id = session_of(user).pk
    assert recovery.guesses(session_id).keys() == {"limit"}
    with store.editing(session_id) as state:
        branch = state.touch(state.branch())
        a_day_earlier = branch.route.learned_at - ModelLimit.LIFETIME.total_seconds()
        branch.route = structs.replace(branch.route, learned_at=a_day_earlier)
    agent.say("Good morning.")
    assert recovery.guesses(session_id) == {}


def test_a_kept_fold_shows_in_the_inspector_as_it_was_sent(agent, provider, user):
    provider.objects_to = lambda request: request.tokens > 14_000
    turn(agent, provider, steps=9)
    requests = session_of(user).requests
    trial = requests.filter(status=200, pk__gt=requests.filter(status=400).latest("pk").pk).earliest("pk")
    received = next(each for each in provider.requests if "[fold-index]" in each.text)
    seen = b"".join(inspections.as_json(trial, seen=True))
    assert b"[fold-index]" in seen and b'"signature"' not in seen and not received.of("thinking")


@pytest.mark.parametrize("mode", ["review", "off"])
def test_no_fold_is_tried_without_leave(make_agent, provider, policy, user, mode):
    policy(mode=mode)
    provider.objects_to = lambda request: request.tokens > 8_000
    with pytest.raises(Refused):
        turn(make_agent(model="house-model"), provider, steps=8)
    assert not any("[fold-index]" in request.text for request in provider.requests)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_request_that_is_bad_in_itself_changes_nothing(make_agent, provider, user, protocol):
    agent = make_agent(protocol)
    provider.script(LOOK)
    turn(agent, provider, steps=5, lines=250)
    good = provider.last
    provider.objects_to = lambda request: "forbidden" in request.text
    with pytest.raises(Refused) as refused:
        agent.say("Something forbidden.")
    assert refused.value.body == provider.last.sent and 2 <= len(provider.refusals) <= 7
    assert (revisions(user), learned(user), taken(user)) == ([], [], [])
    provider.objects_to = None
    agent.work()
    assert extends(provider.last, good)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_request_taken_only_as_sent_is_remembered_for_a_while(make_agent, provider, policy, user, protocol):
    policy(notice_min_tokens=0)
    provider.objects_to = RULES["our texts"]
    agent = make_agent(protocol)
    agent.say("Hello.")
    agent.say("Hello again.")
    refusals = len(provider.refusals)
    turn(agent, provider, steps=3, lines=1)
    assert (taken(user), len(provider.refusals)) == (["as_sent"] * 2, refusals)
    provider.objects_to = None
    turn(agent, provider, steps=20, lines=1)
    assert "context_expand" in provider.last.tools and session_of(user).branches.count() == 1


@pytest.mark.parametrize("steps", [0, 8])
def test_another_providers_signature_costs_only_the_thinking(agent, provider, user, steps):
    turn(agent, provider, steps=steps, lines=250)
    provider.objects_to = lambda request: bool(request.of("thinking")) and "Invalid `signature` in `thinking` block"
    agent.say("After a change of provider.")
    assert (len(provider.refusals), learned(user), revisions(user)) == (1, [], [])
    assert "context_expand" in provider.last.tools


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_our_tool_choice_leaves_with_our_tools(make_agent, provider, policy, protocol):
    policy(max_tool_rounds=1)
    provider.objects_to = lambda request: "tool_choice" in request.body
    provider.default = lambda request: LOOK if "context_search" in request.tools else Reply("Hello.")
    assert make_agent(protocol, stream=False).say("Hello.").endswith("Hello.")


def test_a_request_that_only_warms_the_cache_gets_no_options(make_agent, provider):
    make_agent("chat", fields={"max_tokens": 1}).say("Ping.")
    assert "stream_options" not in provider.last.body


@pytest.mark.parametrize("path", ["/v1/messages/count_tokens", "/v1/messages"])
def test_a_side_request_that_is_refused_goes_again_as_sent(make_agent, provider, path):
    agent = make_agent(session=None, headers={"x-claude-code-session-id": "one"})
    provider.script(LOOK, "Found it.")
    agent.say("Look.")
    provider.objects_to = RULES["rounds"]
    agent.add("Next.")
    body = json.dumps(agent.body()).encode()
    agent.post(path, body, {"x-claude-code-request-class": "auxiliary"})
    assert (len(provider.refusals), provider.last.raw) == (1, body)


def test_an_unexplained_refusal_folds_no_paused_session_far_below_its_limit(make_agent, provider, user):
    agent = make_agent("responses")
    turn(agent, provider, steps=8, lines=250)
    reviews.pause(session_of(user).pk, user)
    provider.script(Status(400), Status(400))
    agent.say("Go on.")
    assert not revisions(user)


def test_a_request_sent_as_it_came_loses_thinking_that_the_model_was_seen_to_bind(make_agent, provider, policy, user):
    policy(**LOW_TRIGGER)
    agent = make_agent(model="house-model")
    turn(agent, provider, steps=10)
    settle(user)
    turn(agent, provider, steps=2)
    assert user.model_limits.get().binds
    provider.objects_to = lambda request: "[fold-index]" in request.text
    assert agent.say("Go on.") and taken(user) == ["as_sent"]


@pytest.mark.parametrize("status", [401, 403, 404, 409])
def test_other_statuses_start_no_fallback(agent, provider, status):
    provider.script(Status(status))
    with pytest.raises(Refused):
        agent.say("Hello.")
    assert len(provider.requests) == 1


@pytest.mark.parametrize("words", ["A maximum of 4 images may be given", "The image data exceeds what is allowed"])
def test_a_refusal_about_images_is_cured_by_a_fold(make_agent, provider, words):
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(60)).decode()
    agent = make_agent(tools={"run": lambda arguments: ("A screenshot.", picture)})
    provider.objects_to = lambda request: len(request.of("image")) > 4 and words
    assert turn(agent, provider, steps=9) == "Done."
    assert provider.refusals and "[fold-index]" in provider.last.text


@pytest.mark.parametrize(("model", "most"), [("claude-haiku-4-5", 100), ("claude-opus-5-5", 600)])
def test_a_model_with_a_long_window_takes_more_images(make_agent, user, model, most):
    make_agent(model=model).say("Hello.")
    assert snapshots.snapshot(session_of(user).pk).situation.bounds.max_images == most


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_our_own_results_are_cut_to_the_room_that_is_left(make_agent, provider, policy, user, protocol):
    policy(window=12_000)
    provider.window = 12_000
    provider.binds = False
    agent = make_agent(protocol, model="house-model")
    turn(agent, provider, steps=6, lines=350)
    reads = [Reply(calls=[Call("context_expand", {"id": f"T{n}", "limit": 16_000})]) for n in (3, 5, 7, 9, 11, 13, 3)]
    provider.script(*reads, "That will do.")
    assert agent.say("Read them all.") == "That will do."
    first, *_, last = provider.last.results_of("context_expand")
    assert '"complete":false' in first and "would not fit" in last
    assert not provider.refusals


def without_marks(value):
    if isinstance(value, dict):
        return {key: without_marks(member) for key, member in value.items() if key != "cache_control"}
    return list(map(without_marks, value)) if isinstance(value, list) else value


def as_read(pieces):
    """Without cache marks, and with neighbouring texts as one: a client may spell them as a string or as parts."""
    read = []
    for piece in pieces:
        if read and (read[-1].role, read[-1].kind) == (piece.role, piece.kind) == ("user", "text"):
            read[-1].text += "\n\n" + piece.text
        else:
            read.append(replace(piece, marked=False))
    return read


def assert_shown_as_received(row, request, respelled):
    """The archive holds each message as first spelled, so a client's later spelling is compared by what it says."""
    seen = json.loads(b"".join(inspections.as_json(row, seen=True)))
    head = seen["head"]
    listed = "input" if request.protocol == "responses" else "messages"
    rebuilt = [*head.get("preamble", ()), *seen["messages"]]
    assert without_marks([*head["tools"], *seen["context_tools"]]) == without_marks(request.body["tools"])
    assert len(rebuilt) == len(request.body[listed])
    if not respelled:
        assert rebuilt == without_marks(request.body[listed])
    shown = DIALECTS[request.protocol].read(Provider(binds=False), request.body | {listed: rebuilt})
    assert as_read(shown) == as_read(request.pieces)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 5))))
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_succeeds_only_directly(make_agent, provider, policy, user, protocol, seed):
    chance = random.Random(f"{protocol} {seed}")
    policy(trigger_tokens=6_000, target_tokens=3_000, notice_min_tokens=500)  # the whole history must still fit
    rules = [RULES[name] for name in (list(RULES)[seed % len(RULES)], chance.choice(list(RULES)))]
    provider.objects_to = lambda request: any(rule(request) for rule in rules)
    provider.binds = False
    faults = []

    def model(request):
        if faults and chance.random() < 0.5:
            return faults.pop()
        if "context_search" in request.tools and chance.random() < 0.4:
            return LOOK
        return step(200)

    provider.default = model
    agent = make_agent(protocol, stream=seed < 2 or chance.random() < 0.5, drift=chance.random() < 0.5)
    has_schema = seed % 2
    agent.fields = FORMATS[protocol] if has_schema else {}
    direct = Agent(provider.url, protocol, stream=agent.stream)
    agent.add("Begin.")
    for _ in range(8):
        faults.clear()
        direct.send(agent.body())
        before = len(provider.requests)
        status, words = chance.choice(PASSING)
        faults.append(error(status, words))
        try:
            text, _ = agent.step()
        except (Refused, Broken):  # as it would have been directly, had the error come then
            assert not faults and not (status > 422 and provider.requests[-2].sent.count(b"context_search"))
            text, _ = agent.step()
        assert not (has_schema and LOOK.text in text)
        settle(user)
        received = [request for request in provider.requests[before:] if not request.refused]
        recorded = session_of(user).requests.filter(status=200).order_by("-pk")[: len(received)]
        for request, row in zip(received[::-1], recorded, strict=True):
            assert_shown_as_received(row, request, respelled=agent.drift)
    assert provider.refusals or (seed % len(RULES) == 0 and protocol != "chat")
    assert not events(user, "error") and not verification.verify(session_of(user)).problems


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("words", [TOO_LONG, "request_too_large", "invalid_encrypted_content"])
def test_a_named_cause_whose_remedy_fails_changes_nothing(make_agent, provider, user, protocol, words):
    agent = make_agent(protocol)
    turn(agent, provider, steps=8, lines=250)
    good = provider.last
    provider.objects_to = lambda request: words
    with pytest.raises(Refused):
        agent.say("Go on.")
    assert 2 <= len(provider.refusals) <= 8
    assert (revisions(user), learned(user)) == ([], [])
    provider.objects_to = None
    agent.work()
    turn(agent, provider, steps=1)
    settle(user)
    assert extends(provider.last, good) and not revisions(user)


def test_a_refusal_behind_another_is_cured_and_both_are_learned(make_agent, provider, user):
    agent = make_agent("chat", model="house-model")
    turn(agent, provider, steps=8, lines=250)
    provider.objects_to = lambda request: RULES["options"](request) or (request.tokens > 9_000 and TOO_LONG)
    assert agent.say("Go on.") and agent.say("And on.")
    known = user.model_limits.get()
    assert (known.refuses_options, known.limit, len(revisions(user, state="applied"))) == (True, 9_000, 1)


def sent_in_a_new_session(agent, provider, user):
    """What the provider gets in a session that folds, but for ids and times."""
    before = len(provider.requests)
    agent.add("Begin.")
    for n in range(6):
        provider.script(step(200, f"crate{n}"))
        agent.step()
        settle(user)
    assert "[fold-index]" in provider.last.text
    return [
        (sorted(request.body), [(piece.kind, piece.marked, re.sub(r"\d", "0", piece.text)) for piece in request.pieces])
        for request in provider.requests[before:]
    ]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_after_passing_errors_a_session_is_sent_what_its_twin_was(make_agent, provider, policy, user, protocol, seed):
    chance = random.Random(f"{protocol} {seed}")
    policy(trigger_tokens=6_000, target_tokens=3_000)
    twin = sent_in_a_new_session(make_agent(protocol), provider, user)
    agent = make_agent(protocol)
    agent.add("Be unlucky.")
    for status, words in chance.sample(PASSING, len(PASSING)):
        agent.stream = chance.random() < 0.5
        provider.script(*[LOOK] * chance.randrange(2), error(status, words), step(60))
        try:
            agent.step()
        except (Refused, Broken):
            agent.step()
    settle(user)
    assert not user.model_limits.exists() and set(taken(user)) == {"repeated"}
    assert not any(recovery.guesses(session.pk) for session in user.agent_sessions.all())
    assert sent_in_a_new_session(make_agent(protocol), provider, user) == twin


@pytest.mark.parametrize("words", FILTERED)
def test_a_policy_refusal_is_passed_on_and_the_prompt_is_not_sent_again(make_agent, provider, words):
    provider.objects_to = lambda request: words
    for protocol in PROTOCOLS:
        with pytest.raises(Refused) as refused:
            make_agent(protocol).say("Hello.")
        assert (refused.value.status, refused.value.body) == (400, provider.last.sent)
    assert len(provider.requests) == len(PROTOCOLS)


def test_a_policy_refusal_of_a_side_request_is_passed_on_too(agent, provider):
    agent.say("Hello.")
    provider.objects_to = lambda request: FILTERED[0]
    agent.add("Next.")
    with pytest.raises(Refused) as refused:
        agent.post("/v1/messages/count_tokens", json.dumps(agent.body()).encode())
    assert "context_search" in provider.last.tools
    assert (len(provider.refusals), refused.value.body) == (1, provider.last.sent)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_bursts_of_refusals_with_a_good_request_between_teach_nothing(make_agent, provider, user, protocol):
    provider.binds = False
    agent = make_agent(protocol, model="house-model")
    for _ in range(3):
        provider.script(Status(400), Status(400))
        turn(agent, provider, steps=3, lines=250)
    assert len(taken(user)) == 3 and (learned(user), recovery.guesses(session_of(user).pk)) == ([], {})
    assert "context_expand" in provider.last.tools


def test_sessions_of_one_request_confirm_each_other_and_what_they_learn_lapses(make_agent, provider, user):
    provider.objects_to = RULES["options"]
    for _ in range(3):
        expiry.tidy()
        make_agent("chat").say("Hello.")
    assert (len(provider.refusals), learned(user)) == (CONFIRMING, [(True, None)])
    provider.objects_to = None
    user.model_limits.update(learned_at=F("learned_at") - ModelLimit.LIFETIME)
    expiry.tidy()
    make_agent("chat").say("Hello.")
    assert "stream_options" in provider.last.body and learned(user) == []
