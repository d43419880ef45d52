"""A provider's faults reach the client as they would without us, and its retry creates no duplicate."""

import uuid

import pytest

from tests.protocols.sdk import ERRORS, SdkAgent
from tests.standin import PROTOCOLS, Agent, Broken, Call, Cut, Refused, Reply, Stale, Status, StreamError
from tests.work import session_of

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)
RETRY = {"retry-after": "7", "retry-after-ms": "1", "x-should-retry": "true", "x-ratelimit-remaining-tokens": "0"}


def assert_stored_once(user, agent):
    session = session_of(user)
    assert (session.branches.count(), session.messages.count()) == (1, len(agent.history))


def outcome(agent):
    """What the SDK's user would catch."""
    with pytest.raises(Exception) as caught:
        agent.work()
    return type(caught.value), getattr(caught.value, "status_code", None)


@pytest.mark.parametrize("status", [429, 500, 529])
def test_an_error_keeps_its_status_headers_and_body(make_agent, provider, user, protocol, status):
    agent = make_agent(protocol, stream=status != 500)
    provider.script(Status(status, RETRY), "At last.")
    with pytest.raises(Refused) as refused:
        agent.say("Hello.")
    assert (refused.value.status, refused.value.body) == (status, provider.last.sent)
    assert RETRY.items() <= refused.value.headers.items()
    assert agent.work() == "At last."
    assert provider.requests[0].raw == provider.requests[1].raw
    assert_stored_once(user, agent)


@pytest.mark.parametrize("fault", [Cut(), Cut(after=2), StreamError(), StreamError(after=2)])
def test_a_stream_that_fails_delivers_what_the_provider_sent(make_agent, provider, user, protocol, fault):
    agent = make_agent(protocol)
    provider.script(fault, "At last.")
    with pytest.raises(Broken) as broken:
        agent.say("Hello.")
    assert broken.value.received == provider.last.sent
    assert agent.work() == "At last."
    assert_stored_once(user, agent)


@pytest.mark.parametrize(("fault", "stream"), [(Cut(), True), (Cut(), False), (StreamError(), True)])
def test_the_sdk_raises_what_it_would_without_us(make_agent, provider, protocol, fault, stream):
    agents = [SdkAgent(url, protocol, stream=stream) for url in (provider.url, make_agent(protocol).url)]
    provider.script(fault, fault)
    for agent in agents:
        agent.add("Hello.")
    assert outcome(agents[0]) == outcome(agents[1])


def test_a_stream_without_its_content_type_is_still_relayed(make_agent, provider, protocol):
    provider.script(Reply("Checking.", calls=[Call("context_status")]))
    direct = Agent(provider.url, protocol, tools={"context_status": str})
    direct.add("Hello.")
    direct.step()
    provider.script(Status(200, {"content-type": "text/plain"}, provider.last.sent), "Done.")
    assert make_agent(protocol).say("Hello.").endswith("Done.")


def test_the_sdks_own_retries_create_no_duplicate(make_agent, provider, user, protocol):
    agent = SdkAgent(make_agent(protocol).url, protocol, retries=2, session=uuid.uuid4().hex)
    provider.script(Status(429, RETRY), Status(503, RETRY), "At last.")
    assert agent.say("Hello.") == "At last."
    assert_stored_once(user, agent)


def test_a_request_that_the_provider_took_and_dropped_is_not_sent_again(make_agent, provider, user, protocol):
    agent = make_agent(protocol)
    provider.script("One.", Stale(), "Two.")
    agent.say("Hello.")
    with pytest.raises(Refused) as refused:
        agent.say("Again.")
    assert (refused.value.status, len(provider.requests)) == (502, 2)
    assert agent.work() == "Two."
    assert_stored_once(user, agent)


def test_a_provider_that_keeps_hanging_up_is_an_error_that_sdks_retry(make_agent, provider, user, protocol):
    agent = SdkAgent(make_agent(protocol).url, protocol, session=uuid.uuid4().hex)
    provider.default = Stale()
    with pytest.raises(ERRORS) as caught:
        agent.say("Hello.")
    assert caught.value.status_code == 502
    provider.script("At last.")
    assert agent.work() == "At last."
    assert_stored_once(user, agent)
