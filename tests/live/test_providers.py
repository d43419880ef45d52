"""`foldctl doctor --live` against each real provider whose key is set. It costs a few cents for each."""

import os

import pytest

from sessions.agents.base.vendors import VENDORS
from tests.server import Server

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="session")
def database():
    """Each check has a store of its own."""


@pytest.mark.parametrize("upstream", ["anthropic", "openai", "deepseek"])
def test_the_provider_behaves_as_assumed(tmp_path, upstream):
    if not os.environ.get(variable := f"{upstream.upper()}_API_KEY"):
        pytest.skip(f"{variable} is not set.")
    url = os.environ.get("TEST_LIVE_URL") or VENDORS[upstream]  # the suite's own settings reach no provider
    with Server(tmp_path, **{f"FOLDCTL_UPSTREAM_{upstream.upper()}": url}) as server:
        print(server.command("doctor", "--live", upstream, "--yes").stdout)
