"""Real agents on dummy subscription logins."""

import pytest

from tests.agents.subscriber import LOGINS
from tests.agents.test_real_agents import isolated

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("name", LOGINS)
def test_the_context_tools_come_over_mcp_and_count_only_if_allowed(install, name):
    assert isolated(install(LOGINS[name].agent), "subscriber", name) == 0
