"""When a growing session cannot fold, `status`, `doctor` and Overview say why and what to do."""

from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.html import escape

from foldctl import checks
from sessions.models import Job
from sessions.services import database
from sessions.services.archive import events
from sessions.services.reports.activity import remedies, status
from sessions.services.revisions import reviews
from tests.work import LOW_TRIGGER, SMALL, fold, session_of, settle, turn

SUBSCRIBER = {"authorization": "Bearer sk-ant-oat01-dummy"}


@pytest.fixture
def reports(user, client):
    """What the status line, the doctor and Overview say."""
    client.force_login(user)
    return lambda: (
        status.line(database.fetch, user.pk, None),
        " ".join(finding.text for finding in checks._recent(user)),
        client.get("/").text,
    )


def grow(agent, provider, user):
    turn(agent, provider, steps=3, lines=450)
    settle(user)
    agent.say("Go on.")


def assert_reported(reports, user, code):
    line, doctor, overview = reports()
    cause, remedy = remedies.OBSTACLES[code]
    remedy = remedy.format(session=session_of(user).pk)
    assert f"{cause}. {remedy}" in line and f"{cause}. {remedy}" in doctor
    assert "Nothing needs you" not in overview
    if code != "paused":  # its row has a button in place of the command
        assert escape(cause) in overview and escape(remedy) in overview


def assert_quiet(reports):
    line, doctor, overview = reports()
    assert "olding" not in line + doctor and "Nothing needs you" in overview


@pytest.mark.parametrize(
    ("code", "settings", "headers"),
    [
        ("subscription", {}, SUBSCRIBER),
        ("mode_off", {"mode": "off"}, {}),
        ("tools_off", {"tools": "never"}, {}),
    ],
)
def test_an_obstacle_is_reported_once_the_session_has_grown(
    make_agent, provider, user, policy, reports, code, settings, headers
):
    policy(**LOW_TRIGGER | settings)
    agent = make_agent(headers=headers)
    agent.say("Begin.")
    assert_quiet(reports)
    grow(agent, provider, user)
    assert_reported(reports, user, code)


def test_the_report_ends_when_its_remedy_is_followed(agent, provider, user, policy, reports):
    policy(**LOW_TRIGGER, tools="never")
    grow(agent, provider, user)
    policy(tools="always")
    agent.say("Go on.")
    assert_quiet(reports)


def test_a_session_that_folds_is_not_reported(agent, provider, user, policy, reports):
    policy(**SMALL)
    fold(agent, provider, user)
    assert_quiet(reports)


def test_a_prompt_that_no_fold_can_shrink_is_reported(agent, provider, user, policy, reports):
    policy(**LOW_TRIGGER)
    agent.say("Every word of this task must stay. " * 2_000)
    assert_reported(reports, user, "too_little_to_remove")


def test_a_side_request_does_not_end_the_report(agent, provider, user, policy, reports):
    agent.say("Begin.")
    policy(**LOW_TRIGGER, mode="off")
    grow(agent, provider, user)
    side = agent.fork()
    side.history = []
    side.tools = {}
    side.system = "Write a title."
    side.say("A title, please.")
    assert_reported(reports, user, "mode_off")


def test_a_pause_is_reported_until_it_ends(agent, user, reports):
    agent.say("Begin.")
    reviews.pause(session_of(user).pk, user)
    assert_reported(reports, user, "paused")
    reviews.pause(session_of(user).pk, user, False)
    assert_quiet(reports)


def test_a_fault_is_reported(agent, user, reports):
    agent.say("Begin.")
    events.log_fault(session_of(user).pk, None, OSError("No space left on device"), "request")
    assert_reported(reports, user, "fault")


def test_a_fold_whose_job_fails_is_reported(agent, provider, user, policy, reports):
    """The planner's next job has the same key as this row, so it waits for that."""
    policy(**LOW_TRIGGER, mode="off")
    grow(agent, provider, user)
    session = session_of(user)
    stuck = Job.objects.create(
        owner=user, session=session, kind=Job.Kind.PREPARE_FOLD, key=f"prepare_fold:{session.pk}:0:0",
        arguments={"branch": 0, "version": 0}, due_at=timezone.now() + timedelta(hours=1),
        error="It failed, and waits for its next attempt.",
    )  # fmt: skip
    policy(mode="auto", tools="never", archive_files=True)
    agent.say("Go on.")
    assert_reported(reports, user, "fault")
    stuck.delete()


def test_a_reason_without_words_is_still_reported():
    assert remedies.in_english(1, "new_reason") == "Not folding. The session's timeline says why."
