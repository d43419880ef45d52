"""Each way into an account ends with the grant that it came from."""

import html
import re

import pytest

from sessions.models import AuditEntry, Job, Token
from sessions.services.accounts import callers, sign_ins, tokens, user_admin
from tests.api.clients import Api, token_of
from tests.team.visitor import Visitor
from tests.work import settle

PASSWORD = "a horse, correctly"
EVERY_WAY = ["browser", "link", "api", "gateway"]


@pytest.fixture
def admin(make_user):
    callers.local_user()  # so that this one is not the only admin, nor the first
    return make_user(is_superuser=True)


@pytest.fixture
def ways_in(server, provider, gateway, user):
    """Gives the user one of each. Returns a function that names those that work, which spends the link."""
    browser = Visitor(server.url, user)
    link = sign_ins.sign_in_path(user)
    api = Api(server.url, token_of(user))
    models = f"{gateway()}/v1/models"

    def working():
        stranger = Visitor(server.url)
        works = {
            "browser": browser.signed_in,
            "link": stranger.get(link).status_code == 302,
            "api": api.get("/sessions").status_code == 200,
            "gateway": stranger.get(models).status_code == 200,
        }
        return [way for way in EVERY_WAY if works[way]]

    return working


def invitation_works(server, path):
    return Visitor(server.url).get(path).status_code == 200


def test_a_change_of_role_ends_nothing(ways_in, admin, user):
    user_admin.change(admin, user, admin=True, active=True)
    user_admin.change(admin, user, admin=False)
    assert ways_in() == EVERY_WAY


def test_an_admins_reset_ends_everything(ways_in, server, admin, user):
    Visitor(server.url, admin).submit("/settings/users/reset/", name=user.username)
    assert ways_in() == []


def test_a_command_that_replaces_a_password_ends_everything(ways_in, server, user):
    server.command("user", "password", user.username, input=PASSWORD)
    assert ways_in() == []


def test_a_first_password_and_ones_own_change_leave_the_tokens(ways_in, user):
    user.set_unusable_password()
    user_admin.set_password(None, user, PASSWORD, PASSWORD)
    user_admin.set_password(user, user, PASSWORD * 2, PASSWORD * 2)
    assert ways_in() == ["api", "gateway"]


def test_enabling_brings_back_nothing_that_disabling_ended(ways_in, server, admin, user):
    browser = Visitor(server.url, admin)
    for active in ("no", "yes"):
        browser.submit("/settings/users/change/", name=user.username, active=active)
    assert ways_in() == []
    assert browser.signed_in
    assert Visitor(server.url, user).signed_in


def test_nor_for_a_user_whom_an_earlier_version_disabled(ways_in, admin, user):
    user.is_active = False
    user.save()
    user_admin.change(admin, user, active=True)
    assert ways_in() == []


def test_an_admin_revokes_one_of_a_users_tokens(ways_in, server, admin, user):
    token = tokens.working(user).get(kind=Token.Kind.API)
    browser = Visitor(server.url, admin)
    page = browser.get("/settings/users/").text
    assert f"/settings/tokens/{token.pk}/revoke/" in page
    assert token.nonce not in page
    assert browser.submit(f"/settings/tokens/{token.pk}/revoke/").headers["location"] == "/settings/users/"
    assert ways_in() == ["browser", "link", "gateway"]
    assert AuditEntry.objects.get(owner=user, action="token-revoked").actor == admin


def test_an_invitation_does_not_outlive_disabling(server, admin, user):
    user_admin.reset_password(admin, user)
    path = user_admin.invitation_path(user)
    assert invitation_works(server, path)
    for active in (False, True):
        user_admin.change(admin, user, active=active)
    assert not invitation_works(server, path)


@pytest.mark.parametrize("change", [{"admin": False}, {"active": False}])
def test_an_invitation_does_not_outlive_the_admin_who_saw_it(change, server, admin, user, make_user):
    anothers = make_user()
    arrived = make_user()
    user_admin.reset_password(admin, user)
    user_admin.reset_password(None, anothers)
    user_admin.reset_password(admin, arrived)
    browser = Visitor(server.url, arrived)
    user_admin.change(None, admin, **change)
    assert not invitation_works(server, user_admin.invitation_path(user))
    assert invitation_works(server, user_admin.invitation_path(anothers))
    assert browser.signed_in


def test_a_former_admin_cannot_retry_a_scan_of_the_servers_folders(server, user, tmp_path):
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi."}]')
    kind = Job.Kind.IMPORT_LOGS
    arguments = {"folders": [str(tmp_path)]}
    failed = Job.objects.create(owner=user, kind=kind, key=user.username, state="failed", arguments=arguments)
    Visitor(server.url, user).submit(f"/jobs/{failed.pk}/retry/")
    settle(user)
    assert user.jobs.latest("pk").error.startswith("Only an admin")
    assert not user.agent_sessions.exists()


@pytest.mark.parametrize("path", ["/", "/connect/", "/import/"])
def test_the_commands_on_a_page_act_for_its_reader(path, server, admin, user):
    def commands(reader):
        return re.findall(
            r">foldctl (?:run|import|follow) ([^<]+)", html.unescape(Visitor(server.url, reader).get(path).text)
        )

    for reader in (user, admin):
        assert {line.split()[1] for line in commands(reader)} == {reader.username}
    assert not any("--user" in line for line in commands(callers.local_user()))
