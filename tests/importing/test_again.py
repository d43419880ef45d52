"""Importing again opens only the files that have changed, and a followed folder is imported again by itself."""

import os

import pytest
from django.utils import timezone
from msgspec import structs

from sessions.errors import Refused
from sessions.models import FollowedFolder, LogFile, Session
from sessions.services.retention import deletion
from sessions.services.transfer import followed_folders, imports, log_index
from tests.importing.test_archives import log, stored, zipped
from tests.logs.samples import Claude, eventful, write
from tests.server import until
from tests.work import session_of


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that imports in this process have opened."""
    names = []
    original = imports.opened
    monkeypatch.setattr(imports, "opened", lambda path, *more: names.append(path.name) or original(path, *more))
    return names


@pytest.fixture
def folder(tmp_path):
    helper = Claude(isSidechain=True, agentId="one")
    helper.user("Look there")
    helper.step("h")
    records = eventful().records
    write(tmp_path / "logs/main.jsonl", [*records[:2], "{torn", *records[2:]])
    write(tmp_path / "logs/main/subagents/helper.jsonl", helper.records)
    write(tmp_path / "logs/settings.json", [{"theme": "dark"}])
    return tmp_path / "logs"


def test_unchanged_files_are_reported_as_before_without_being_opened(load, folder, opened):
    (folder / "more.zip").write_bytes(zipped({"one.jsonl": log("one"), "two.jsonl": log("two")}))
    first = load(folder)
    opened.clear()
    again = load(folder)
    nothing_new = {pk: structs.replace(each, added_messages=0, added_calls=0) for pk, each in first.sessions.items()}
    assert (opened, again) == ([], structs.replace(first, sessions=nothing_new))
    assert (len(again.sessions), len(again.damaged), again.passed_over) == (3, 1, 1)


def test_a_change_that_keeps_the_size_and_the_time_is_read(load, user, folder, opened):
    load(folder)
    path = folder / "main/subagents/helper.jsonl"
    before = path.stat()
    path.write_text(path.read_text().replace('"output_tokens": 7', '"output_tokens": 9'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    opened.clear()
    load(folder)
    load(folder)
    assert (opened, session_of(user).requests.filter(output=9).count()) == (["helper.jsonl"], 1)


def test_another_user_and_another_version_read_everything(load, folder, opened, make_user, monkeypatch):
    load(folder)
    load(folder, make_user())
    monkeypatch.setattr(log_index, "_readers", lambda: "later")
    load(folder)
    assert opened.count("main.jsonl") == 3


def test_a_failure_is_reported_every_time(load, folder):
    write(folder / "bad.json", ["{", '"messages": ['])
    assert [len(load(folder).failed) for _ in range(2)] == [1, 1]
    assert len(load(folder / "settings.json").failed) == 1


def test_a_deleted_session_stays_out_until_one_of_its_files_is_named(load, user, folder, opened):
    load(folder)
    deletion.delete(session_of(user), user)
    assert load(folder).deleted == 2
    opened.clear()
    assert (load(folder).deleted, opened, stored(user)) == (2, [], [])
    load(folder / "main.jsonl")
    load(folder)
    assert stored(user) == [("claude-session", 6)]


def check(user):
    """One check from start to end, here or by the shared server's worker."""
    followed = FollowedFolder.objects.filter(owner=user)
    followed.update(due_at=timezone.now(), checked_at=None)
    until(lambda: followed_folders.check_due() or not followed.filter(checked_at=None, owner__is_superuser=True))
    return followed.first()


@pytest.fixture
def admin(make_user):
    admin = make_user(is_superuser=True)
    yield admin
    followed_folders.unfollow(admin)


def test_a_followed_folder_brings_new_and_grown_logs_until_it_is_unfollowed(admin, folder):
    followed_folders.follow(admin, [folder])
    check(admin)
    assert stored(admin) == [("claude-session", 6)]
    grown = eventful()
    grown.step("f")
    write(folder / "main.jsonl", grown.records)
    (folder / "one.jsonl").write_bytes(log("one"))
    check(admin)
    assert stored(admin) == [("claude-session", 7), ("one", 1)]
    followed_folders.unfollow(admin, [folder])
    (folder / "two.jsonl").write_bytes(log("two"))
    check(admin)
    assert Session.objects.filter(owner=admin).count() == 2


def test_following_counts_a_bad_file_without_trying_it_again_and_notices_a_missing_folder(admin, folder, opened):
    write(folder / "bad.json", ["{", '"messages": ['])
    followed_folders.follow(admin, [folder])
    check(admin)
    opened.clear()
    assert (check(admin).failed, opened) == (1, [])
    folder.rename(folder.with_name("moved"))
    assert check(admin).missing
    assert followed_folders.unfollow(admin, [folder]) == [str(folder)]


def test_only_an_admins_folders_are_followed(user, admin, folder):
    with pytest.raises(Refused, match="Only an admin"):
        followed_folders.follow(user, [folder])
    FollowedFolder.objects.create(owner=user, path=str(folder))  # as after losing the role
    followed_folders.check_due()
    assert (stored(user), LogFile.objects.filter(owner=user).count()) == ([], 0)
    with pytest.raises(Refused, match="is not being followed"):
        followed_folders.unfollow(admin, [folder])


def test_what_was_left_out_is_reported_each_time_for_all_of_a_sessions_files(load, tmp_path):
    for name, fields in (("main", {}), ("main/subagents/helper", {"isSidechain": True, "agentId": "helper"})):
        claude = Claude(**fields)
        claude.user("Go")
        claude.compact("So far")
        write(tmp_path / "logs" / f"{name}.jsonl", [*claude.records, {"type": "weather"}])
    for _ in range(2):
        [imported] = load(tmp_path / "logs").sessions.values()
        assert (imported.unknown_records, imported.unbilled_calls) == ({"weather": 2}, 2)
