from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from typer.testing import CliRunner

from foldctl import cli


@pytest.fixture
def command(user):
    """Runs a command for `user`, in another process than the server. A refusal is raised."""
    app = cli.application()

    def run(*words, status=0, owner=user):
        arguments = [*map(str, words), "--user", owner.username]
        done = thread.submit(CliRunner().invoke, app, arguments, catch_exceptions=False).result()
        assert done.exit_code == status, done.output
        return done

    with ThreadPoolExecutor(1) as thread:  # Playwright may have an event loop running in this one
        yield run
        thread.submit(connections.close_all)
