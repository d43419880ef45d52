"""Whatever is exported imports. The seeded tests check that too, through `tests/round_trips.py`."""

import pytest
from django.apps import apps

from sessions.agents.base import compression, source
from sessions.models import Event, Session
from sessions.services import database
from sessions.services.archive import store
from sessions.services.policy import policies
from sessions.services.retention import purges
from sessions.services.revisions import reviews
from sessions.services.transfer import exports, staging
from tests import round_trips
from tests.importing.test_archives import stored
from tests.importing.test_out_again import exported
from tests.logs.samples import Claude, eventful
from tests.round_trips import assert_equal, portraits
from tests.work import SMALL, fold, session_of, settle, turn, work_until


def test_every_table_of_a_session_is_carried_or_has_a_reason_not_to_be():
    carried = {"Session", *round_trips.REBUILT, *(model.__name__ for model in exports.TABLES.values())}
    excused = {name for name in round_trips.NOT_AFTER_IMPORT if "." not in name}
    assert {model.__name__ for model in round_trips.tables()} == carried | excused
    for table, _, field in (name.partition(".") for name in round_trips.NOT_AFTER_IMPORT if "." in name):
        assert apps.get_model("agent_sessions", table)._meta.get_field(field)
    owned = {each.related_model for each in Session._meta.related_objects}
    assert {model.__name__ for model in owned - set(staging.TABLES)} <= {*excused, "PolicyLayer"}


def test_the_comparison_names_a_field_that_an_export_leaves_out(load, user, tmp_path, monkeypatch):
    load(eventful().records)
    every = exports.columns
    monkeypatch.setattr(exports, "columns", lambda model: [f for f in every(model) if f.name != "cache_read"])
    with pytest.raises(AssertionError, match=r"Request 0: .'cache_read'"):
        round_trips.check_export(user, tmp_path)


def test_a_long_session_with_all_that_a_person_can_do_to_it_comes_back_equal(
    agent, provider, policy, user, round_trips
):
    policy(**SMALL)
    agent.say("The password is hunter2-hunter2.")
    fold(agent, provider, user)
    session = session_of(user)
    work_until(lambda: compactions(session), agent, provider, user)
    policies.save(user.pk, {"mode": "review"}, session_id=session.pk)
    turn(agent, provider, steps=4)
    reviews.dry_run(session.pk, user)
    reviews.pin(session.pk, user, 1)
    reviews.pause(session.pk, user, paused=True)
    assert purges.purge(user, "hunter2-hunter2").messages


def compactions(session):
    """Those that the client would have made without foldctl."""
    with store.reading(session.pk) as state:
        return state.branch().meter.direct_compactions


def test_a_later_export_makes_a_session_equal_under_its_own_number(agent, provider, policy, load, user, make_user):
    policy(**SMALL)
    importer = make_user()
    numbers = set()
    for _ in range(2):
        fold(agent, provider, user)
        settle(user)
        numbers |= load(exported(session_of(user)), importer).sessions.keys()
        assert_equal(portraits(importer.pk), portraits(user.pk))
    assert len(numbers) == 1
    assert not Session.with_staged.filter(staged_for=importer).exists()


def test_odd_sessions_come_back_equal(load, user, round_trips):
    load([*eventful().records, "{torn"])
    Session.objects.create(owner=user)  # its first request could not be stored
    if database.SQLITE:
        Event.objects.create(session=user.agent_sessions.first(), kind="error", reason="longer than its column " * 3)


def test_an_export_is_not_held_to_the_limits_of_a_log(load, user, make_user, monkeypatch):
    claude = Claude()
    claude.user("Read this. " * 200_000)
    load(claude.records)
    monkeypatch.setattr(compression, "MAX_BYTES", compression.MB)
    monkeypatch.setattr(source, "MAX_RECORD", compression.MB)
    monkeypatch.setattr(source, "MAX_LINES", 3)
    assert load(claude.records, make_user()).failed
    importer = make_user()
    assert load(exported(session_of(user)), importer).failed == []
    assert_equal(portraits(importer.pk), portraits(user.pk))


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data: data.replace(b'"status":200', b'"status":201'), id="edited"),
        pytest.param(lambda data: data.replace(b'"kind":"main"', b'"kind":"odd"'), id="misshapen"),
        pytest.param(lambda data: data.replace(b'"format_version":1', b'"format_version":9'), id="later version"),
        pytest.param(lambda data: data.replace(b'{"type":"message"', b"{torn", 1), id="torn line"),
        pytest.param(lambda data: data[:40] + data[data.index(b"\n") :], id="torn first line"),
        pytest.param(lambda data: data[: data.rindex(b"\n", 0, -1) + 1], id="no last line"),
        pytest.param(lambda data: data[:-20] + b"\n", id="torn last line"),
    ],
)
def test_a_bad_session_costs_no_other(load, user, make_user, spoil, place):
    names = ["one", "two", "three"]
    for name in names:
        claude = Claude(name)
        claude.user("Go")
        claude.step(name)
        load(claude.records)
    parts = [exported(session) for session in user.agent_sessions.order_by("pk")]
    parts[place] = spoil(parts[place])
    report = load(b"".join(parts), importer := make_user())
    del names[place]
    assert len(report.failed) == 1
    assert {key for key, _ in stored(importer)} == set(names)


def test_a_stray_line_beside_a_session_is_reported_by_itself(load, user, make_user):
    load(eventful().records)
    report = load(exported(session_of(user)) + b"# saved on Monday\n", make_user())
    [problem] = report.failed
    assert (len(report.sessions), problem.line) == (1, exported(session_of(user)).count(b"\n") + 1)
