import pytest

from sessions.models import Revision, Session
from sessions.services import demo
from sessions.services.reports.costs import effects


@pytest.mark.slow
def test_each_session_of_the_demo_saves_one_is_hurt_and_a_proposal_waits(user):
    sessions = Session.objects.filter(pk__in=list(demo.play(user.pk))).order_by("pk")
    assert all(session.saved > 0.15 * session.baseline_cost for session in sessions)
    assert [effects.of_session(session).verdict == "excess" for session in sessions] == [False, False, False, True]
    assert effects.of_session(sessions[0]).counts["lookup"].times == 2
    assert Revision.objects.filter(session__owner=user, state="proposed").count() == 1
