import json

import pytest
from typer.testing import CliRunner

from foldctl.cli import application
from sessions.errors import Refused
from sessions.services.accounts import permissions
from tests.work import revisions, session_of


@pytest.fixture
def review(user):
    def run(*arguments, by=user):
        result = CliRunner().invoke(
            application(), ["review", *arguments, "--user", by.username], catch_exceptions=False
        )
        return result.stdout if result.exit_code == 0 else result.exit_code

    return run


def test_a_proposal_is_listed_previewed_approved_and_undone(review, proposal, user, agent, provider):
    name = f"{proposal.session_id}.1"
    assert review().splitlines()[1].split()[:3] == [name, "fold", "proposed"]
    assert json.loads(review("list", "--json"))["id"] == name
    assert "Your words: 2 kept" in review("preview")
    text = json.loads(review("preview", name, "--json"))["text"]
    assert review("preview", name, "--text") == f"{text}\n"
    assert json.loads(review("approve", name, "--json"))["state"] == "approved"
    agent.say("Next.")
    assert text in provider.last.text
    assert f"foldctl review resume {proposal.session_id}" in review("undo", name)
    assert "(paused)" in review("--all")
    review("resume", str(proposal.session_id))
    assert not session_of(user).paused


def test_a_change_needs_an_id_and_the_right_to_make_it(review, proposal, user, make_user):
    name = f"{proposal.session_id}.1"
    assert [review(command) for command in ("approve", "reject", "undo", "pause")] == [2] * 4
    for wrong in ("1", f"{proposal.session_id}.x", f"{proposal.session_id}.{10**20}"):
        with pytest.raises(Refused, match="not a revision's id"):
            review("approve", wrong)
    guest = make_user()
    permissions.share(proposal.session, user, guest.username, "view")
    assert "Prompt, estimated" in review("preview", name, by=guest)
    with pytest.raises(Refused, match="not for this"):
        review("reject", name, by=guest)
    assert "rejected" in review("reject", name)
    assert ([one.state for one in revisions(user)], review()) == (["rejected"], "Nothing waits for your approval.\n")
