import pytest

from tests.api.clients import Api, token_of
from tests.work import LOW_TRIGGER, session_of, settle, turn


@pytest.fixture
def api(server, user):
    with Api(server.url, token_of(user)) as client:
        yield client


@pytest.fixture
def session(user, agent, provider, policy):
    """Eight steps in review mode, too few for the planner. The results are T3, T5 and so on."""
    policy(mode="review")
    turn(agent, provider, "Port the parser.", steps=8, topic="early")
    settle(user)
    return session_of(user)


@pytest.fixture
def proposal(session, user, agent, policy):
    """The planner's fold of that session."""
    policy(**LOW_TRIGGER)
    agent.say("Next.")
    settle(user)
    return session.revisions.get()
