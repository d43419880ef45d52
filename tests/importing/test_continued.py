"""Codex's files that name their earlier history instead of repeating it."""

import zipfile

import pytest

from sessions.models import Session
from sessions.services.archive import store
from sessions.services.transfer import imports, verification
from tests.logs.samples import iso, lines, write
from tests.work import session_of


class Rollout:
    """`base` is the file that it continues from, as that stands now."""

    def __init__(self, name, thread, day, base=None):
        self.name = name
        self.thread = thread
        self.day = day
        self.first = base.first + len(base.records) if base else 0
        self.total = base.total if base else 0
        self.records = []
        header = {"history_base": {"thread_id": base.name, "end_ordinal_exclusive": self.first}} if base else {}
        self.add("session_meta", id=thread, session_id=thread, **header)

    @property
    def path(self):
        return f"2026/09/{self.day}/rollout-2026-09-{self.day}T10-00-00-{self.name}.jsonl"

    def add(self, kind, **payload):
        n = self.first + len(self.records)
        self.records.append({"timestamp": iso(self.day * 1000 + n), "ordinal": n, "type": kind, "payload": payload})

    def turn(self, words, prompt):
        self.add("turn_context", model="gpt-5.5")
        self.add("response_item", type="message", role="user", content=[{"type": "input_text", "text": words}])
        self.add("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": words}])
        usage = {"input_tokens": prompt, "output_tokens": 5}
        self.total += prompt
        self.add("token_usage_record", thread_id=self.thread, response_id=f"resp_{prompt}", usage=usage)
        info = {"last_token_usage": usage, "total_token_usage": {"input_tokens": self.total}}
        self.add("event_msg", type="token_count", info=info)


@pytest.fixture
def rollouts():
    """A conversation, a rewind of it, and a fork of that."""
    first = Rollout("shop", "shop", 10)
    first.turn("Shelves", 100)
    rewound = Rollout("again", "shop", 11, first)
    first.turn("Coupons", 200)
    rewound.turn("Receipts", 300)
    fork = Rollout("twin", "twin", 12, rewound)
    rewound.turn("Lock", 400)
    fork.turn("Door", 500)
    return first, rewound, fork


def assert_whole(user):
    seen = {}
    for session in Session.objects.filter(owner=user):
        with store.reading(session.pk) as state:
            length = len(state.branch().history)
        seen[session.key] = session.title, length, sorted(session.requests.values_list("prompt", "length"))
        assert session.sent == sum(session.requests.values_list("prompt", flat=True))
        assert not session.damaged.exists()
        assert verification.verify(session).problems == []
    assert seen == {
        "shop": ("Shelves", 6, [(100, 1), (200, 3), (300, 3), (400, 5)]),
        "twin": ("Shelves", 6, [(500, 5)]),
    }


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_each_file_gets_its_earlier_history_and_each_call_is_billed_once(load, user, tmp_path, rollouts, order):
    places = ["archived_sessions", "sessions", "sessions"]
    paths = [write(tmp_path / place / each.path, each.records) for place, each in zip(places, rollouts, strict=True)]
    for n in order:
        load(paths[n])
    assert_whole(user)


def test_in_an_archive(load, user, tmp_path, rollouts):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for each in rollouts:
            archive.writestr(each.path, lines(each.records))
    load(tmp_path / "logs.zip")
    assert_whole(user)


def test_in_an_upload(user, tmp_path, rollouts):
    paths = {each.path.rpartition("/")[2]: write(tmp_path / each.name, each.records) for each in rollouts}
    files = [imports.InputFile(path, 1, 0, named=True, uploaded_as=name) for name, path in paths.items()]
    imports.import_files(user.pk, files, imports.ImportReport(), lambda done, total: None)
    assert_whole(user)


def test_a_missing_start_is_reported_and_repaired_once_it_is_there(load, user, tmp_path, rollouts):
    first, rewound, fork = rollouts
    write(tmp_path / "backup" / rewound.path, rewound.records)
    [problem] = load(tmp_path / "backup").damaged
    assert "began in another file" in problem.reason
    assert session_of(user).title == "Receipts"
    for each in (first, fork):
        write(tmp_path / "backup" / each.path, each.records)
    load(tmp_path / "backup")
    assert_whole(user)
    assert Session.objects.get(owner=user, key="shop").messages.count() == 8


def test_files_that_name_each_other_are_read_once(load, user, tmp_path):
    one = Rollout("one", "shop", 10)
    one.turn("Shelves", 100)
    two = Rollout("two", "shop", 10, one)
    two.turn("Receipts", 200)
    one.records[0]["payload"]["history_base"] = {"thread_id": "two", "end_ordinal_exclusive": 99}
    write(tmp_path / one.path, one.records)
    report = load(write(tmp_path / two.path, two.records))
    assert (report.failed, len(report.damaged)) == ([], 1)
    assert {100, 200} == set(session_of(user).requests.values_list("prompt", flat=True))
