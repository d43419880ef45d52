"""One suite for all three protocols: the official SDKs, streamed and not, through the real server."""

import json
import re
import uuid

import pytest

from sessions.engine.history.items import CONTROL_TOOLS
from sessions.services.transfer import verification
from tests.protocols.sdk import SdkAgent
from tests.standin import PROTOCOLS, Call, Reply
from tests.work import (
    FOLD_CONTEXT,
    LOW_TRIGGER,
    SMALL,
    events,
    extends,
    fold,
    in_results,
    revisions,
    session_of,
    settle,
    step,
    turn,
)

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
TASK = "Port the parser, and keep the old flags."


@pytest.fixture(params=[(p, s) for p in PROTOCOLS for s in (True, False)], ids=lambda p: f"{p[0]}-stream={p[1]}")
def sdk(request, gateway, provider, user):
    """Whatever the scenario, the provider refuses nothing unplanned and the archive ends whole."""
    protocol, stream = request.param
    url = gateway("anthropic" if protocol == "anthropic" else "openai")
    yield SdkAgent(url, protocol, stream=stream, session=uuid.uuid4().hex, drift=True)
    assert set(provider.refusals) <= {"overflow"}
    assert not provider.queue
    assert events(user, "error", "archive-failed") == []
    assert verification.verify(session_of(user)).problems == []


def ours(name, **arguments):
    return Reply(thinking=f"I should call {name}.", calls=[Call(name, arguments)])


def first_id(letter, text):
    return re.search(rf"§{letter}\d+§", text)[0]


def test_folds_keep_the_task_and_the_model_reads_back_what_left(sdk, provider, user, policy):
    policy(**SMALL)
    turn(sdk, provider, TASK, steps=2, lines=320, topic="early")
    for _ in range(2):
        fold(sdk, provider, user)

    def expand(request):
        assert not in_results("early0 line 319:", request)
        return ours("context_expand", id=first_id("T", request.results_of("context_search")[0]), limit=16_000)

    provider.script(ours("context_search", query='"early0 line 200:"'), expand, "I have it.")
    assert sdk.say("What did the first run say?") == "I have it."
    assert "early0 line 319: all is well here" in provider.last.results_of("context_expand")[0]
    assert TASK in provider.last.text
    assert "context_" not in json.dumps([call for _, call, _ in sdk.calls])
    assert sdk.prompt in (provider.last.tokens, None)  # a Chat stream has usage only for a client that asks
    assert session_of(user).prompt == provider.last.tokens
    pairs = zip(provider.requests[1:], provider.requests, strict=False)
    assert sum(not extends(*pair) for pair in pairs) == len(revisions(user, state="applied", kind="fold")) >= 2
    assert session_of(user).branches.count() == 1


def test_mixed_calls_and_a_release(sdk, provider, user, policy):
    policy(release_at_once=True, notice_min_tokens=500)

    def release_and_work(request):
        assert request.tools == ["run", *CONTROL_TOOLS]
        release = Call("context_release", {"ids": [first_id("T", request.fresh[-1].text)], "reason": "Read."})
        return Reply("Tidying.", "hm", [release, Call("run", {"output": "second result"}), Call("context_status")])

    provider.script(step(topic="bulky"), release_and_work, ours("context_compact", reason="A phase ended."), "Done.")
    assert sdk.say(TASK) == "Done."
    settle(user)
    sdk.say("Thanks.")
    assert [name for _, name, _ in sdk.calls] == ["run", "run"]
    assert "bulky line 100" not in provider.last.text
    assert provider.last.results_of("run")[1].startswith("second result")
    assert all(provider.last.results_of(name) for name in ("context_release", "context_status", "context_compact"))
    assert len(revisions(user, state="applied", kind="release")) == 1


def test_an_image_is_released_and_comes_back(sdk, provider, user, policy):
    policy(release_at_once=True)
    provider.script(lambda request: ours("context_release", ids=[first_id("I", request.text)], reason="Seen."), "Seen.")
    sdk.say("Look at this.", image=PNG)
    image = first_id("I", provider.requests[0].text)
    settle(user)
    provider.script(Reply(calls=[Call("context_expand", {"id": image}), Call("run")]), "There it is.")
    sdk.say("Look again.")
    assert [len(request.of("image")) for request in provider.requests[-2:]] == [0, 1]


def test_a_summary_replaces_old_history(sdk, provider, summarizer, user, policy):
    policy(**FOLD_CONTEXT | LOW_TRIGGER, retain_tokens=2_000)
    turn(sdk, provider, TASK, steps=4, lines=320, topic="early")
    settle(user)
    sdk.say("Next.")
    assert "The work so far, in brief." in provider.last.text
    assert "early0 line 200" in summarizer.requests[0].text
    assert "early0 line 200" not in provider.last.text


def test_an_overflow_is_mended_unseen(sdk, provider, user):
    provider.reset(window=12_000, overflow_in_stream=True)
    assert turn(sdk, provider, TASK, steps=5, lines=320) == "Done."
    states_no_limit = sdk.protocol == "responses"  # so the request is first sent again unchanged
    assert provider.refusals == ["overflow"] * (1 + states_no_limit)
    assert revisions(user, state="applied")


def test_the_client_prunes_and_compacts_and_its_past_stays_searchable(sdk, provider):
    turn(sdk, provider, TASK, steps=2, lines=20, topic="early")
    sdk.prune(sdk.calls[0][0])
    sdk.say("Pruned.")
    assert "early0 line 7:" not in provider.last.text
    provider.script("We ran it twice, early on.")
    sdk.compact(sdk.say("Summarise our work."))
    provider.script(ours("context_search", query="early0 line 7:"), "Found.")
    assert sdk.say("What did the first run say?") == "Found."
    assert "early0 line 8" in provider.last.results_of("context_search")[0]
