"""The Import page: archives, folders, many files, failures, titles, and following."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sessions.models import FollowedFolder, Session
from sessions.services.transfer import followed_folders
from tests.importing.test_archives import log, stored, tar, zipped
from tests.logs.samples import Claude, write
from tests.server import until

pytestmark = pytest.mark.slow


def upload(page, label, files):
    if isinstance(files, dict):
        files = [{"name": name, "mimeType": "text/plain", "buffer": content} for name, content in files.items()]
    page.get_by_label(label).set_input_files(files)
    page.get_by_role("button", name="Upload").click()
    return page.locator("section[id^=j]").first


def test_archives_become_their_sessions_with_the_users_words_as_titles(page, go, user, tmp_path):
    claude = Claude("three")
    claude.user("/mode")
    claude.user("Fix the prices")
    claude.records.insert(0, {"type": "summary", "summary": "Another day's work", "leafUuid": "elsewhere"})
    files = {
        "logs.tar.gz": tar({"one.jsonl": log("one"), "two.jsonl": log("two")}),
        "logs.zip": zipped({"three.jsonl": write(tmp_path / "log", claude.records).read_bytes()}),
        "notes.txt": b"Not a log",
    }
    go("import")
    card = upload(page, "Files or archives", files)
    expect(card.get_by_role("link")).to_have_text(["Work on one", "Work on two", "Fix the prices"])
    expect(card.locator("header .badge")).to_have_text("Partly imported")
    assert stored(user) == [("one", 1), ("three", 0), ("two", 1)]


def test_a_folder_of_many_files_imports_its_logs(page, go, user, tmp_path):
    for n in range(120):
        write(tmp_path / f"logs/{n % 3}/{n}.json", [{"theme": "dark"}])
    (tmp_path / "logs/0/one.jsonl").write_bytes(log("one"))
    (tmp_path / "logs/picture.png").write_bytes(b"\x89PNG")
    go("import")
    card = upload(page, "Or a whole folder", tmp_path / "logs")
    expect(card).to_contain_text("1 session was read. New messages: 3, in 1 session. 120 files are not logs.")
    expect(card.locator("header .badge")).to_have_text("Done")
    expect(page.get_by_label("Or a whole folder")).to_have_value("")


def test_a_second_upload_counts_what_is_new_and_lists_it_first(page, go):
    go("import")
    expect(upload(page, "Files or archives", {"one.jsonl": log("one")})).to_contain_text("1 session was read.")
    card = upload(page, "Files or archives", {"one.jsonl": log("one"), "two.jsonl": log("two")})
    expect(card).to_contain_text(re.compile(r"2 sessions were read\.\s+New messages: \d, in 1 session\."))
    expect(card.get_by_role("link")).to_have_text(["Work on two", "Work on one"])
    expect(card).not_to_contain_text("0 new")


def test_an_upload_in_which_every_file_failed_has_failed(page, go, user):
    go("import")
    notes = {f"{n}.txt": b"hello" for n in range(101)}
    card = upload(page, "Files or archives", {"a.jsonl": b"", "b.gz": b"\x1f\x8bnot gzip at all"} | notes)
    expect(card.locator("header .badge")).to_have_text("Failed")
    expect(card).to_contain_text("a.jsonl It is empty.")
    expect(card.get_by_role("listitem")).to_have_count(3)
    expect(card.get_by_role("listitem").last).to_have_text(
        re.compile(r"and 91 more:\s+It is not a log of .*export\.\s*$")
    )
    assert user.jobs.get().state == "failed"
    go("overview")
    expect(page.locator("#needs")).to_have_count(0)


@pytest.mark.slow
def test_the_server_follows_its_folders_from_when_an_admin_agrees_until_they_stop_it(page, go, user, server):
    user.is_superuser = True
    user.save()
    folder = Path(server.env["HOME"], ".pi/agent/sessions")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "one.jsonl").write_bytes(log("one"))
    try:
        go("import")
        page.get_by_role("button", name="Import these logs").click()
        expect(page.get_by_role("link", name="Work on one")).to_be_visible()
        assert not FollowedFolder.objects.filter(owner=user)
        page.get_by_role("button", name="Import and follow").click()
        expect(page.locator("#followed")).to_contain_text(str(folder))
        (folder / "two.jsonl").write_bytes(log("two"))
        until(lambda: Session.objects.filter(owner=user, key="two"), 40)
        page.get_by_role("button", name="Stop following").click()
        expect(page.locator("#followed")).to_have_count(0)
        assert not FollowedFolder.objects.filter(owner=user)
    finally:
        followed_folders.unfollow(user)
        shutil.rmtree(folder)
