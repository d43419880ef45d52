import pytest

from tests.api.clients import Api, Program, token_of
from tests.work import settle, turn


@pytest.fixture
def api(server, user):
    with Api(server.url, token_of(user)) as client:
        yield client


@pytest.fixture
def program(api, provider):
    return Program(api, provider)


@pytest.fixture
def worked(program, provider, policy, user):
    """The path of a session of 18 messages that nothing has revised."""
    policy(mode="review")
    turn(program, provider, "Fix the parser.", topic="parser")
    turn(program, provider, "Now the lexer.", steps=4, topic="lexer")
    settle(user)
    return f"/sessions/{program.session}"
