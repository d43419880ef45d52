import pytest

from sessions.agents.base.client import Client
from sessions.agents.clients import compaction_limit, identify


@pytest.mark.parametrize(
    ("headers", "client"),
    [
        ({"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}, Client("claude", "s", "s/a", "s")),
        ({"x-opencode-session-id": "child", "x-parent-session-id": "s"}, Client("opencode", "s", "child", "s")),
        (
            {"thread-id": "t", "session-id": "t", "x-codex-turn-metadata": '{"thread_source":"thread_title"}'},
            Client("codex", "t", "t", auxiliary=True),
        ),
        ({"user-agent": "OpenAI/Python 3.77.0"}, Client("openai")),
    ],
)
def test_headers_name_the_agent_and_its_conversation(headers, client):
    assert identify(headers) == client


def test_the_line_leaves_room_for_a_step_below_where_the_agent_compacts():
    assert 140_000 < compaction_limit("claude", 200_000, 32_000) < 167_000 - 16_000
    assert compaction_limit("openai", 200_000, 32_000) is None
