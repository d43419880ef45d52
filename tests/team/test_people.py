import html
import re
import secrets
from datetime import timedelta

import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.db.models import F

from sessions.errors import Refused
from sessions.models import AuditEntry, Content, Session, SignInAttempt
from sessions.services.accounts import audit, permissions, sign_ins, tokens, user_admin
from sessions.services.retention import deletion
from sessions.services.revisions import reviews
from tests import standin
from tests.team.visitor import Visitor
from tests.work import session_of, settle, turn

PASSWORD = "a horse, correctly"


@pytest.fixture
def address():
    return f"10.{secrets.randbelow(256)}.{secrets.randbelow(256)}.1"


@pytest.fixture
def person(make_user):
    return make_user(password=PBKDF2PasswordHasher().encode(PASSWORD, secrets.token_hex(16)))


def test_an_admin_invites_a_user_who_chooses_a_password_once(server, make_user, address):
    admin = Visitor(server.url, make_user(is_superuser=True))
    guest = Visitor(server.url, None, address)
    name = secrets.token_hex(5)
    admin.submit("/settings/users/", name=name)
    link = html.unescape(re.search(r"/welcome/[^<]+", admin.get("/settings/users/").text)[0])
    assert guest.get(link).status_code == 200 and not guest.signed_in
    assert "too short" in guest.submit(link, password="short", again="short").text
    assert "differ" in guest.submit(link, password=PASSWORD, again="other").text
    assert guest.submit(link, password=PASSWORD, again=PASSWORD).status_code == 302 and guest.signed_in
    assert Visitor(server.url).get(link).status_code == 403
    assert guest.get("/settings/users/").status_code in (403, 404)

    later = Visitor(server.url, None, address)
    assert later.submit("/sign-in/?next=//elsewhere.invalid/", name=name, password=PASSWORD).headers["location"] == "/"
    admin.submit("/settings/users/reset/", name=name)
    assert not guest.signed_in and not later.signed_in


def test_wrong_passwords_are_throttled_for_that_name_and_address_only(server, person, address):
    visitor = Visitor(server.url, None, address)
    assert visitor.submit("/sign-in/", name=person.username, password="wrong").status_code == 403
    tried = SignInAttempt.objects.get(address=address)
    for _ in range(sign_ins.PER_NAME_AND_ADDRESS - 1):
        SignInAttempt.objects.create(name=tried.name, address=address)
    assert visitor.submit("/sign-in/", name=person.username, password=PASSWORD).status_code == 429
    assert not visitor.signed_in
    assert sign_ins.check(person.username, PASSWORD, "2001:db8::1") == person
    SignInAttempt.objects.filter(address=address).update(at=F("at") - sign_ins.WINDOW - timedelta(seconds=1))
    assert visitor.submit("/sign-in/", name=person.username, password=PASSWORD).status_code == 302


def test_changing_a_password_takes_the_old_one_and_signs_the_others_out(server, person, address):
    here = Visitor(server.url, person, address)
    there = Visitor(server.url, person)
    new = {"password": "a staple, battery", "again": "a staple, battery"}
    assert here.submit("/settings/", current="wrong", **new).status_code == 400
    assert here.submit("/settings/", current=PASSWORD, **new).status_code == 302
    assert here.signed_in and not there.signed_in


def test_a_token_is_shown_once_and_stops_working_when_revoked(server, user, provider):
    visitor = Visitor(server.url, user)
    visitor.submit("/settings/tokens/", name="<b>laptop</b>", kind="gateway")
    page = visitor.get("/settings/tokens/").text
    token = re.search(r"fg_\w+", page)[0]
    assert "<b>laptop" not in page and token not in visitor.get("/settings/tokens/").text
    agent = standin.Agent(f"{server.url}/g/{token}/anthropic")
    agent.say("Hello.")
    visitor.submit(f"/settings/tokens/{tokens.working(user).get().pk}/revoke/")
    with pytest.raises(standin.Refused, match="revoked"):
        agent.say("Hello again.")


def test_a_disabled_user_is_shut_out_and_a_deleted_one_leaves_only_the_audit_trail(server, agent, user, make_user):
    admin = make_user(is_superuser=True)
    visitor = Visitor(server.url, user)
    agent.say("Hello.")
    user_admin.change(admin, user, active=False)
    assert not visitor.signed_in
    with pytest.raises(standin.Refused, match="401"):
        agent.say("Hello again.")
    settle(user)
    user_id = user.pk
    deletion.delete_user(admin, user)
    assert not Session.objects.filter(owner=user_id).exists() and not Content.objects.filter(owner=user_id).exists()
    assert [act.action for act in audit.trail(admin).filter(actor=admin)] == [
        "user-deleted",
        "deleted",
        "token-revoked",
        "user-changed",
    ]


@pytest.mark.parametrize("name", ["", "two words", "nul\0", "x" * 151])
def test_a_bad_name_is_refused(name):
    with pytest.raises(Refused, match="A name has"):
        user_admin.create(None, name)


def test_sharing_has_two_levels_and_the_audit_trail_outlives_the_session(agent, provider, policy, user, make_user):
    policy(mode="review")
    turn(agent, provider, "A private title.", steps=6)
    session = session_of(user)
    other = make_user(is_superuser=True)

    def levels():
        return [level for level in ("view", "approve", "own") if permissions.may(other, session, level)]

    assert levels() == []
    permissions.share(session, user, other.username, "view")
    assert levels() == ["view"]
    permissions.share(session, user, other.username, "approve")
    assert levels() == ["view", "approve"]
    revision = reviews.dry_run(session.pk, other)
    reviews.approve(revision, other)
    agent.say("Go on.")
    reviews.undo(revision, user)
    permissions.unshare(session, user, other.username)
    assert levels() == []
    deletion.delete(session, user)

    acts = audit.trail(user).exclude(action="token-created").reverse()
    assert [act.action for act in acts] == [
        "policy-changed",
        "shared",
        "shared",
        "approved",
        "undone",
        "unshared",
        "deleted",
    ]
    assert acts.get(action="approved").by == other.username
    assert "private" not in str(list(AuditEntry.objects.filter(owner=user).values()))
    assert not audit.trail(make_user()).exists()
