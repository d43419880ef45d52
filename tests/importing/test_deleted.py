"""No import that a person did not aim at its file brings a deleted session back."""

import json

import pytest
from django.utils import timezone

from sessions.models import Content
from sessions.services.retention import deletion
from sessions.services.transfer import exports, imports, staging
from tests.importing.test_out_again import exported
from tests.logs.samples import eventful, write
from tests.work import session_of, turn


def save_export(agent, session, folder):
    (folder / "saved.jsonl").write_bytes(exported(session))
    agent.say("And a word after the export.")


def save_fold_files(agent, session, folder):
    exports.write_folder(session, folder)


def save_messages(agent, session, folder):
    (folder / "saved.json").write_text(json.dumps(agent.body()))


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize(
    ("save", "name"), [(save_export, "named"), (save_export, None), (save_fold_files, "named"), (save_messages, None)]
)
def test_a_live_session_stays_out_until_its_file_is_named(
    make_agent, provider, load, user, tmp_path, save, name, expired
):
    agent = make_agent(session=name)
    turn(agent, provider, steps=2, lines=3)
    save(agent, session_of(user), tmp_path)
    deletion.remove(session_of(user), user, idle_since=timezone.now() if expired else None)
    staging.sweep()
    report = load(tmp_path)
    assert (report.deleted, report.failed) == (1, [])
    assert not Content.objects.filter(owner=user).exists()
    [file] = tmp_path.rglob("*.json*")
    load(file)
    assert list(load(tmp_path).sessions) == [session_of(user).pk]


def test_an_export_of_several_brings_only_those_that_were_not_deleted(make_agent, load, user, tmp_path):
    for name in ("deleted", "lost"):
        make_agent(session=name).say("Hello.")
    deleted, lost = user.agent_sessions.order_by("pk")
    (tmp_path / "all.jsonl").write_bytes(exported(deleted) + exported(lost))
    deletion.delete(deleted, user)
    lost.delete()
    assert (load(tmp_path).deleted, session_of(user).key) == (1, "lost")


def test_an_export_does_not_fill_in_a_deleted_session_that_its_agent_resumed(agent, load, user, tmp_path):
    agent.say("The layoff list.")
    (tmp_path / "saved.jsonl").write_bytes(exported(session_of(user)))
    deletion.delete(session_of(user), user)
    agent.say("Go on.")
    report = load(tmp_path)
    assert (report.deleted, report.failed) == (1, [])
    assert b"layoff" not in exported(session_of(user))


def test_a_watched_file_that_grows_does_not_bring_its_session_back(load, user, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "POLL_SECONDS", 0)
    records = eventful().records
    path = write(tmp_path / "log.jsonl", records[:7])
    report = load(path)
    watching = imports.watch(user.pk, lambda: [path], imports.find([path], report), report)
    deletion.delete(session_of(user), user)
    write(path, records)
    assert (next(watching).deleted, user.agent_sessions.count()) == (1, 0)
