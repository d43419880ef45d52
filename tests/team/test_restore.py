"""A restore brings sessions back, and nothing that was taken away after the backup."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests import released
from tests.server import Server
from tests.standin import Agent, Refused
from tests.team.visitor import Visitor
from tests.work import SMALL, turn

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SECRET = "sk-4f9c2e71b8a05d36e9417c20"
FIRST, SECOND = "the first password", "the second password"
PRELUDE = """
import json
from django.contrib.auth.models import User
from sessions.models import *
from sessions.services.accounts import callers, permissions, sign_ins, tokens, user_admin
from sessions.services.policy import policies
from sessions.services.upstreams import registry
from sessions.services.retention import deletion, purges
admin = callers.local_user()
def user(name): return User.objects.get(username=name)
def password(name, text): user_admin.set_password(user(name), user(name), text, text)
def token(name): return Token.objects.get(name=name)
"""
TEAM = f"""
for name in ("kept", "moved", "disabled", "demoted", "deleted"):
    user_admin.create(None, name, admin=name == "demoted")
    tokens.create(user(name), "api", name)
password("moved", {FIRST!r})
user_admin.create(user("demoted"), "invited")
tokens.create(admin, "api", "revoked")
session = Session.objects.create(owner=admin, key="shared")
Session.objects.create(owner=user("deleted"), key="theirs", title="Their work")
for name in ("kept", "moved", "demoted"):
    permissions.share(session, admin, name, "approve")
registry.add(admin, "removed", "http://127.0.0.1:9/removed")
FollowedFolder.objects.create(owner=admin, path="/nowhere")
SummaryModel.objects.create(owner=admin, upstream="anthropic", model="m", protocol="anthropic")
print(json.dumps([sign_ins.sign_in_path(admin), user_admin.invitation_path(user("invited"))]))
"""
NARROW = f"""
tokens.revoke(admin, token("revoked").pk)
password("moved", {SECOND!r})
user_admin.change(None, user("disabled"), active=False)
user_admin.change(None, user("demoted"), admin=False)
deletion.delete_user(None, user("deleted"))
session = Session.objects.get(key="shared")
permissions.unshare(session, admin, "moved")
permissions.share(session, admin, "demoted", "view")
registry.remove(admin, "removed")
registry.add(admin, "later", "http://127.0.0.1:9/later")
FollowedFolder.objects.all().delete()
SummaryModel.objects.all().delete()
user_admin.change(None, user("kept"), admin=True)
tokens.create(admin, "api", "later")
"""
ACCESS = f"""
moved = User.objects.filter(username="moved").first()
print(json.dumps({{
    "tokens": sorted(each.name for each in Token.objects.all() if tokens.api_user(tokens.text_of(each))),
    "admins": sorted(User.objects.filter(is_superuser=True).values_list("username", flat=True)),
    "disabled": sorted(User.objects.filter(is_active=False).values_list("username", flat=True)),
    "password": [text for text in {[FIRST, SECOND]!r} if moved and moved.check_password(text)],
    "shares": dict(Share.objects.values_list("user__username", "level")),
    "upstreams": {{each.name: each.removed_at is None for each in Upstream.objects.all()}},
    "others": FollowedFolder.objects.count() + SummaryModel.objects.count(),
}}))
"""
NARROWED = {
    "tokens": ["demoted", "kept", "moved"],
    "admins": ["admin"],
    "disabled": ["deleted", "disabled"],
    "password": [SECOND],
    "shares": {"kept": "approve", "demoted": "view"},
    "upstreams": {"removed": False, "later": False},
    "others": 0,
}
# Every stored value, unpacked, since most text is compressed.
EVERYTHING = """
from contextlib import suppress
from django.apps import apps
from sessions.services.archive.codecs import decompress
for model in apps.get_models():
    for value in (value for row in model.objects.values_list() for value in row):
        if isinstance(value, bytes | memoryview):
            value = bytes(value)
            with suppress(Exception):
                value = decompress(value)
        print(value)
"""


def do(server, script):
    return server.python(PRELUDE + script)


def access(server):
    return json.loads(do(server, ACCESS))


def restore(server, file):
    done = server.command("restore", file, "--yes")
    return done.stdout + done.stderr


def holds(server, text):
    files = (path.read_bytes() for path in server.home.rglob("*") if path.is_file())
    return text in server.python(EVERYTHING) or any(text.encode() in each for each in files)


@pytest.fixture
def install(tmp_path, provider):
    """Makes an installation, on the kind of database that the suite runs on."""
    return lambda name="home", **env: Server(tmp_path / name, **released.empty_store() | provider.env | env)


@pytest.fixture
def backup(tmp_path):
    def make(server, name="backup"):
        server.command("backup", tmp_path / name)
        return tmp_path / name

    return make


def test_access_that_was_narrowed_stays_narrowed_and_none_is_widened(install, backup):
    server = install()
    link, invitation = json.loads(do(server, TEAM))
    file = backup(server)
    do(server, NARROW)
    with server, Visitor(server.url) as visitor:
        visitor.submit("/sign-in/", name="moved", password=SECOND)
        assert visitor.signed_in
        said = restore(server, file)
        assert not visitor.signed_in
    assert access(server) == NARROWED
    opened = f"sign_ins.redeem_link({link.split('/')[2]!r}), user_admin.invited(*{invitation.split('/')[2:4]!r})"
    assert do(server, f"print({opened}, AuditEntry.objects.filter(action='unshared').count())") == "None None 1\n"
    assert "and back: session 2, Their work" in said
    assert "deleted was removed, and is back disabled" in said
    assert "still so: tokens 3, shares 1, rights to approve 1, upstreams 1" in said
    restore(server, file)
    assert access(server) == NARROWED


def test_going_by_way_of_an_earlier_backup_loses_no_grant_and_revives_none(install, backup):
    server = install()
    do(server, "")
    earlier = backup(server, "earlier")
    do(server, TEAM)
    granted = access(server)
    later = backup(server, "later")
    restore(server, earlier)
    restore(server, later)
    assert access(server) == granted

    do(server, NARROW)
    restore(server, earlier)
    restore(server, later)
    now = access(server)
    assert (now["tokens"], now["password"], now["shares"], now["admins"]) == ([], [], {}, ["admin"])


def test_a_copy_that_is_behind_takes_the_newer_backups_password_and_tokens(install, backup):
    server, copy = install(), install("copy")
    do(copy, "tokens.revoke(admin, tokens.create(admin, 'api', 'its own').pk)")
    do(server, TEAM)
    assert "no record of the one that made the backup" in restore(copy, backup(server, "first"))
    assert access(copy) == access(server)
    do(server, NARROW)
    restore(copy, backup(server, "second"))
    assert access(copy) == access(server)


def test_a_secret_key_that_was_given_up_does_not_come_back(install, backup):
    server = install()
    do(server, TEAM)
    file = backup(server)
    (key := server.home / "secret-key").write_text("another key " * 5)
    server.command("accept-key", "--yes")
    assert "The secret key was changed after the backup, and stays changed" in restore(server, file)
    assert (key.read_text(), access(server)["tokens"]) == ("another key " * 5, [])


def test_purged_text_is_in_no_row_or_file_and_its_session_goes_on(install, backup, provider):
    with install() as server:
        do(server, f"policies.save(admin.pk, {SMALL | {'archive_files': True, 'tier_files': True}!r})")
        url = server.command("url", "anthropic").stdout.strip()
        agent = Agent(url, session="long", system=f"Deploy with {SECRET}.")
        agent.say(f"The key is {SECRET}.")
        Agent(url, session="cut").say(f"It printed {SECRET[:20]}... and stopped.")
        while not list(server.home.glob("history-fold/index/*/*.md")):
            turn(agent, provider)
        file = backup(server)
        assert holds(server, SECRET)
        server.command("purge", input=SECRET)
        assert restore(server, file) == "Sessions restored: 2.\n"
        assert not holds(server, SECRET[3:15])
        agent.say(f"Once more: {SECRET}.")
        assert "Once more: [purged]." in server.command("export", "long").stdout
    assert server.command("verify").stdout.startswith("Whole: sessions 2, branches 2,")
    assert provider.refusals == []


def test_a_purge_reaches_the_backup_under_whichever_key_it_was_made(install, backup):
    server, other = install(), install("other")
    do(server, f"Session.objects.create(owner=admin, title={SECRET!r})")
    file = backup(server)
    for each in (server, other):
        each.command("purge", input=SECRET)
    (server.home / "secret-key").unlink()
    assert restore(server, file) == "Sessions restored: 1.\n"
    assert "not recognised under the backup's secret key. Purge it again." in restore(other, file)
    assert [holds(each, SECRET) for each in (server, other)] == [False, False]
    assert [int(do(each, "print(Secret.objects.count())")) for each in (server, other)] == [1, 0]


def test_a_part_of_a_secret_that_no_hash_can_find_is_reported(install, backup):
    with install() as server:
        Agent(server.command("url", "anthropic").stdout.strip()).say(f"It printed {SECRET[:20]}... and stopped.")
    file = backup(server)
    server.command("purge", input=SECRET)
    assert "Purge again: text that was purged is back in session 1." in restore(server, file)


def test_a_deleted_session_is_back_and_goes_on_while_a_later_one_stays_deleted(install, backup):
    with install() as server:
        url = server.command("url", "anthropic").stdout.strip()
        earlier, later = Agent(url, session="earlier"), Agent(url, session="later")
        earlier.say("Port the parser.")
        file = backup(server)
        earlier.say("And the lexer.")
        later.say("Something private.")
        do(server, "for each in Session.objects.all(): deletion.delete(each, admin)\ntokens.gateway_token(admin)")
        assert restore(server, file).splitlines() == [
            "Sessions restored: 1.",
            "Deleted since the backup, and back: session 1, Port the parser.",
        ]
        for agent in (earlier, later):
            agent.say("Go on.")
        export = server.command("export", "--all").stdout
        assert ("And the lexer." in export, "Something private." in export) == (True, False)

        do(server, "tokens.revoke_all(admin, admin)")
        restore(server, file)
        with pytest.raises(Refused, match="revoked"):
            earlier.say("With a token that was rotated.")


def damage_table(path, table):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        pages = database.execute("SELECT rootpage FROM sqlite_master WHERE tbl_name = ?", [table]).fetchall()
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with path.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * size)
            file.write(b"\xff" * size)


def test_a_damaged_database_gives_what_it_can_and_the_rest_is_named(install, backup, tmp_path):
    server = install(DATABASE_URL="")
    do(server, TEAM)
    granted = access(server)
    file = backup(server)
    do(server, NARROW)
    damage_table(database := server.home / "foldctl.sqlite3", "agent_sessions_share")
    (cut := tmp_path / "cut").write_bytes(file.read_bytes()[:-20])
    assert "Add --yes" in server.command("restore", file, check=False).stderr
    assert "cut short" in server.command("restore", cut, "--yes", check=False).stderr
    assert not list(server.home.glob("damaged-*"))
    assert "could not be read: shares, rights to approve. " in restore(server, file)
    assert access(server) == NARROWED | {"shares": granted["shares"]}

    shutil.copy(file, database)
    assert "could not be read: key's fingerprint, users, audit trail, tokens" in restore(server, file)
    assert access(server) == granted
    assert len(list(server.home.glob("damaged-*.sqlite3"))) == 2
