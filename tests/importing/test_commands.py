"""The commands and the jobs, as real processes."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile

from foldctl import tally_process
from sessions.errors import Refused
from sessions.models import Content
from sessions.services import jobs
from sessions.services.archive.codecs import compress
from sessions.services.reports.costs import tallies
from sessions.services.transfer import import_jobs
from tests.logs.samples import Claude, Codex, eventful, lines, write
from tests.server import until
from tests.work import session_of


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def foldctl(user):
    def start(*arguments, **options):
        command = [sys.executable, "-m", "foldctl", *map(str, arguments), "--user", user.username]
        env = os.environ | {"DJANGO_SETTINGS_MODULE": "foldctl.settings"}
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    return start


@pytest.mark.slow
def test_watching_the_usual_places_follows_a_running_agent(foldctl, home, user):
    records = eventful().records
    log = home / ".claude/projects/shop/one.jsonl"
    write(log, records[:7])
    with foldctl("import", "--json", "--watch") as watching:
        try:
            first = json.loads(watching.stdout.readline())
            write(log, records)
            until(lambda: session_of(user).calls == 5)
        finally:
            watching.send_signal(signal.SIGINT)
    assert {
        "session": session_of(user).pk,
        "format": "claude-code",
        "model_calls": 2,
        "skipped": 0,
    }.items() <= first.items()
    assert watching.returncode == 0


@pytest.mark.slow
def test_bombs_are_refused_under_a_memory_cap_and_the_rest_imports(foldctl, home, user):
    (home / "bomb.zst").write_bytes(zstandard.compress(bytes(10_000_000)) * 1000)
    (home / "deep.json").write_text("[" * 5_000_000)
    write(home / "good.jsonl", eventful().records)
    cap = (1_000_000_000, 1_000_000_000)
    importing = foldctl("import", home, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, cap))
    out, errors = importing.communicate()
    assert (importing.returncode, "Fix the prices" in out) == (1, True)
    assert "bomb.zst: It unpacks to more than" in errors
    assert "deep.json: The JSON is nested more than 100 levels" in errors


@pytest.mark.slow
def test_export_prints_the_archive_and_verify_exits_with_1_once_it_is_changed(foldctl, load, user):
    load(eventful().records)
    export = foldctl("export", "claude-sess")
    whole = foldctl("verify")
    assert "The needle" in export.communicate()[0]
    assert (whole.communicate()[0][:6], whole.returncode) == ("Whole:", 0)
    Content.objects.filter(owner=user, searched=compress(b"so far")).update(searched=compress(b"so fat"))
    broken = foldctl("verify", session_of(user).pk)
    assert ("search text" in broken.communicate()[0], broken.returncode) == (True, 1)


def finished(job):
    jobs.run(job.pk)
    assert jobs.wait(job.pk, 20)
    job.refresh_from_db()
    return job


def test_an_upload_is_a_job_that_reports_each_file_and_leaves_nothing_behind(user):
    good = zstandard.compress(lines(eventful().records).encode())
    job = finished(import_jobs.start_upload(user, [SimpleUploadedFile("a.txt", b"{}"), SimpleUploadedFile("b", good)]))
    assert (job.state, job.done, job.total) == ("done", len(good) + 2, len(good) + 2)
    assert [each["session"] for each in job.result["sessions"]] == [session_of(user).pk]
    assert [each["file"] for each in job.result["failed"]] == ["a.txt"]
    assert not (settings.FOLDCTL_HOME / "uploads" / job.arguments["folder"]).exists()


def test_an_oversized_upload_is_refused_before_it_is_read(user):
    huge = SimpleUploadedFile("huge.jsonl", b"")
    huge.size = import_jobs.MAX_UPLOAD_BYTES + 1
    with pytest.raises(Refused, match="the limit is 256 MB"):
        import_jobs.start_upload(user, [huge])
    assert not user.jobs.exists()


def test_only_an_admin_may_scan_the_servers_own_folders(home, user, make_user):
    codex = Codex()
    admin = make_user(is_superuser=True)
    codex.say("user", "Go")
    write(home / ".codex/sessions/2026/01/02/rollout.jsonl", codex.records)
    assert import_jobs.usual_places(user) == []
    with pytest.raises(Refused):
        import_jobs.start_scan(user)
    assert [(place.agent, place.files) for place in import_jobs.usual_places(admin)] == [("codex", 1)]
    assert finished(import_jobs.start_scan(admin)).result["sessions_count"] == 1


def test_an_upload_of_thousands_of_files_arrives_whole_and_one_too_many_is_explained(user, rf):
    def posted(count):
        files = [SimpleUploadedFile(f"{n}.json", b"%d" % n * 300) for n in range(count)]
        return rf.post("/", {"logs": files}).FILES.getlist("logs")

    descriptors = len(list(Path("/dev/fd").iterdir()))
    files = posted(3000)
    assert len(list(Path("/dev/fd").iterdir())) < descriptors + 10
    assert [b"".join(file.chunks()) for file in files] == [b"%d" % n * 300 for n in range(3000)]
    with pytest.raises(Refused, match="more than 10,000 files"):
        import_jobs.start_upload(user, posted(import_jobs.MAX_FILES + 5))


@pytest.mark.slow
def test_the_commands_follow_list_and_unfollow_a_folder(foldctl, home, user):
    write(home / "logs/one.jsonl", eventful().records)
    assert "Only an admin" in foldctl("follow", home / "logs").communicate()[1]
    user.is_superuser = True
    user.save()
    assert "Fix the prices" in foldctl("follow", "logs", cwd=home).communicate()[0]
    assert str(home / "logs") in foldctl("follow", "--list").communicate()[0]
    assert foldctl("unfollow").communicate()[0] == f"No longer following {home / 'logs'}.\n"
    assert not user.followed_folders.exists()


@pytest.mark.slow
def test_a_large_import_leaves_the_reports_figures_for_every_session(foldctl, home, user):
    for name in "abc":
        claude = Claude(name)
        claude.user("Go", padding=" " * tally_process.LEAST_BYTES)
        claude.step(name)
        write(home / f"logs/{name}.jsonl", claude.records)
    assert foldctl("import", home / "logs", "--json").communicate()[1] == ""
    assert tallies.COSTS.current().filter(session__owner=user).count() == 3
