"""Under one id, a history reads what it does not present only on proof that it is the same conversation."""

import copy
import json

import pytest
from msgspec import structs

from sessions.models import Event
from sessions.services.archive import store
from tests.api.clients import Api, Program, token_of
from tests.standin import Call, Refused, Reply, Status
from tests.work import session_of

SECRET = "The vault's code is 7731."
RULES = "Follow the rules of this project."
SUMMARY = "We opened the vault, and wrote its code down."
WORDING = "This session is being continued from a previous conversation. "


@pytest.fixture(params=["anthropic", *(pytest.param(name, marks=pytest.mark.slow) for name in ("chat", "responses"))])
def helper(request, make_agent, provider, user):
    """Makes agents that share an id and a system prompt."""
    yield lambda **options: make_agent(request.param, session="one-for-all", **options)
    assert provider.refusals == []
    assert not Event.objects.filter(session__owner=user, kind="error").exists()


@pytest.fixture
def knower(helper, provider):
    """An agent whose tool has printed the secret, two turns ago."""
    agent = helper()
    agent.tools = {"run": lambda arguments: arguments.get("output", SECRET)}
    agent.add(RULES)
    for text, arguments in (("Open the vault.", {}), ("Tidy up.", {"output": "Tidy."})):
        provider.script(Reply(calls=[Call("run", arguments)]), f"I have done this: {text}")
        agent.say(text)
    return agent


@pytest.fixture
def finds(provider):
    def finds(agent, text="Look around."):
        provider.script(Reply(calls=[Call("context_search", {"query": "vault's code"})]), "I have looked.")
        agent.say(text)
        assert provider.last.results_of("context_search")
        return "7731" in provider.last.text

    return finds


def summarize(agent, provider, summary=SUMMARY):
    provider.script(summary)
    agent.say("Summarise our work.")


def begin_with(agent, *texts, tail=()):
    agent.history = [*map(agent.voice.user, texts), *copy.deepcopy(tail)]
    return agent


def last_turn(agent):
    return agent.history[agent.turns[-1] :]


@pytest.mark.parametrize("opening", [(), (RULES,), (WORDING + SUMMARY,), (RULES, "I have done this: Tidy up.")])
def test_a_new_history_reads_no_other(helper, knower, finds, opening):
    assert not finds(begin_with(helper(), *opening))


def test_an_excerpt_opens_no_more_than_itself(helper, knower, finds):
    assert not finds(begin_with(helper(), "Review this.", tail=last_turn(knower)))


@pytest.mark.parametrize("how", ["slide", "compact"])
def test_a_shared_opening_opens_nothing_that_was_taken_out(helper, knower, provider, finds, how):
    if how == "compact":
        summarize(knower, provider)
        begin_with(knower, RULES, SUMMARY)
    else:
        begin_with(knower, RULES, tail=last_turn(knower))
    assert finds(knower)
    assert not finds(begin_with(helper(), RULES))


def test_a_copy_of_a_conversation_does_not_read_where_that_went_next(helper, provider, finds):
    agent = helper()
    agent.say("Begin.")
    twin = agent.fork()
    agent.say(SECRET)
    agent.say("Go on.")
    del agent.history[agent.turns[1] : agent.turns[2]]
    assert finds(agent)
    assert not finds(twin)


def test_an_unanswered_task_is_not_read_by_the_next(helper, provider, finds):
    provider.script(Status(529))
    with pytest.raises(Refused):
        begin_with(helper(), RULES).say(SECRET)
    assert not finds(begin_with(helper(), RULES))


def test_two_answers_to_one_call_stay_apart(helper, provider, finds):
    agent = helper()
    provider.script(Reply(calls=[Call("run", {"output": "Wait."})]))
    agent.add("Split up.")
    agent.step()
    twin = agent.fork()
    agent.prune(agent.calls[0][0], SECRET)
    agent.work()
    assert not finds(twin)


def test_the_same_example_in_two_openings_joins_nothing(helper, finds):
    first, second = helper(), helper()
    for agent, task in ((first, SECRET), (second, "Count the crates.")):
        begin_with(agent, task, "Are you ready?").history.append({"role": "assistant", "content": "Ready."})
    first.say("Go.")
    assert not finds(second, "Go.")


def test_the_summary_opens_the_conversation_that_it_is_of(helper, knower, provider, finds):
    sibling = helper()
    sibling.say("Count the crates.")
    summarize(knower, provider, f"<analysis>Let me see.</analysis><summary>{SUMMARY}</summary>")
    summarize(sibling, provider, "We counted eleven crates.")
    assert finds(begin_with(knower, WORDING + SUMMARY))
    assert not finds(begin_with(sibling, WORDING + "We counted eleven crates."))


def test_a_summary_that_two_were_given_proves_nothing(helper, knower, provider, finds):
    sibling = helper()
    sibling.say("Count the crates.")
    for agent in (sibling, knower):
        summarize(agent, provider)
    assert not finds(begin_with(sibling, SUMMARY))


def test_a_summary_does_not_open_what_came_after_it(helper, provider, finds):
    agent = helper()
    agent.say("Begin.")
    summarize(agent, provider)
    heir = begin_with(helper(), SUMMARY)
    heir.say("Carry on.")
    agent.say(SECRET)
    assert not finds(heir)


@pytest.mark.parametrize("copied", [True, False])
def test_a_summary_made_apart_opens_the_conversation_that_was_copied_into_it(helper, knower, provider, finds, copied):
    provider.script(SUMMARY)
    helper(tools={}).say(f"Summarise this: {json.dumps(knower.history) if copied else 'A page about vaults.'}")
    assert finds(begin_with(knower, SUMMARY)) == copied


def test_a_known_wording_with_the_latest_exchange_is_proof(knower, finds):
    assert finds(begin_with(knower, WORDING + "From my notes.", tail=last_turn(knower)))


def test_the_header_is_proof_each_time(knower, finds):
    for summary in ("One.", "Two."):
        knower.compact(summary)
        assert finds(knower)


@pytest.mark.parametrize("said", [True, False])
def test_a_program_that_calls_its_provider_itself_has_the_same_header(server, user, provider, finds, said):
    with Api(server.url, token_of(user)) as api:
        program = Program(api, provider)
        program.say(SECRET)
        api.headers["x-foldctl-compacted"] = str(said)
        assert finds(begin_with(program, "In short.")) == said


def test_among_several_conversations_the_header_needs_the_latest_exchange(helper, knower, finds):
    sibling = helper()
    sibling.say("Count the crates.")
    knower.say("Go on.")
    sibling.compact()
    assert not finds(sibling)
    knower.compact(keep=1)
    assert finds(knower)


@pytest.mark.parametrize("real", [True, False])
def test_a_compaction_that_was_stored_on_a_guess_is_examined(knower, provider, user, finds, real):
    summarize(knower, provider)
    knower.compact(SUMMARY if real else "Count the crates.")
    knower.work()
    with store.editing(session_of(user).pk) as state:
        branch = state.touch(state.branch())
        assert branch.kind == "compaction"
        branch.route = structs.replace(branch.route, proven=False)
    assert finds(knower) == real
