"""Each act that changes what a model sees is in the audit trail, under the person who did it."""

from typing import get_args

import pytest
from django.urls import reverse

from sessions.models import AuditEntry, ModelLimit
from sessions.services.accounts import audit, permissions
from sessions.services.policy import policies
from sessions.views.audit import ACTIONS
from tests.api.clients import Api, token_of
from tests.standin import Call, Reply, Status
from tests.work import revisions, session_of, settle, turn


@pytest.fixture
def session(user, agent, provider, policy):
    policy(mode="review", retain_tokens=1_000)
    turn(agent, provider, steps=4)
    turn(agent, provider, steps=1)
    return session_of(user)


@pytest.fixture
def approver(make_user, session, user):
    permissions.share(session, user, (other := make_user()).username, "approve")
    return other


def acts(person):
    return list(
        AuditEntry.objects.filter(actor=person, session__isnull=False).order_by("pk").values_list("action", flat=True)
    )


def test_every_action_has_a_label():
    assert set(get_args(audit.Action)) == set(ACTIONS)


def test_an_approvers_acts_on_the_pages_and_by_the_api(server, client, visit, session, approver, summarizer, user):
    her = visit(approver)
    her.post(reverse("pin", args=[session.pk]), {"pin": 3})
    her.post(reverse("pin", args=[session.pk]), {"unpin": 3})
    her.post(reverse("release", args=[session.pk]), {"item": "T3"})
    her.post(reverse("cancel-release", args=[session.pk]), {"item": 3})
    her.post(reverse("compact", args=[session.pk]))
    settle(user)
    with Api(server.url, token_of(approver)) as api:
        api.post(f"/sessions/{session.pk}/tools/context_release", json={"ids": ["T3"], "reason": "Used."})
        api.post(f"/sessions/{session.pk}/tools/context_compact", json={"reason": "Done."})
    assert acts(approver) == [
        "pinned",
        "unpinned",
        "released",
        "release-cancelled",
        "compacted",
        "released",
        "compacted",
    ]
    page = client.get(reverse("audit"), {"session": session.pk}).text
    assert "Asked for a release" in page and "Item 3" in page and approver.username in page


def test_what_the_model_asks_for_is_under_nobodys_name(client, session, agent, provider):
    provider.script(Reply(calls=[Call("context_release", {"ids": ["T3"], "reason": "It has been read."})]), "Done.")
    agent.say("Tidy up.")
    assert not AuditEntry.objects.filter(session=session.pk).exists()
    assert "It has been read." in client.get(reverse("timeline", args=[session.pk]), {"show": "releases"}).text


def test_a_retry_is_the_act_of_whoever_retries(client, visit, session, approver, summarizer, user):
    summarizer.script(Status(500))
    visit(approver).post(reverse("compact", args=[session.pk]))
    settle(user)
    assert "Scripted error 500" in visit(approver).get(reverse("session", args=[session.pk])).text
    permissions.unshare(session, user, approver.username)
    client.post(reverse("retry", args=[user.jobs.get(state="failed").pk]))
    settle(user)
    assert (acts(approver), acts(user)[-1]) == (["compacted"], "retried")
    assert revisions(user, kind="summary")[0].asked_by == user


def test_forgetting_what_was_learned(client, session, user):
    policies.learn(user.pk, "anthropic", session.model, refuses_options=True)
    client.post(reverse("forget-learned", args=[ModelLimit.objects.get(owner=user).pk]))
    client.post(reverse("forget-guesses", args=[session.pk]))
    assert [entry.session for entry in audit.trail(user, "learned-forgotten")] == [session.pk, None]
