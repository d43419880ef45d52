"""Claude Code on each cloud route, and Copilot CLI on each kind of provider, isolated as the other real agents are."""

import pytest

from tests.agents import clouds, copilot
from tests.agents.test_real_agents import isolated

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("route", clouds.ROUTES)
def test_claude_code_in_a_cloud(install, route):
    assert isolated(install("claude"), "clouds", route) == 0


@pytest.mark.parametrize("kind", copilot.PROVIDERS)
def test_copilot_cli_with_the_users_own_key(install, kind):
    assert isolated(install("copilot"), "copilot", kind) == 0
