import pytest
from typer.testing import CliRunner

from foldctl import cli


@pytest.fixture
def command(user):
    """Runs a command for `user`, in another process than the server. A refusal is raised."""
    app = cli.application()

    def run(*words, status=0, owner=user):
        done = CliRunner().invoke(app, [*map(str, words), "--user", owner.username], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run
