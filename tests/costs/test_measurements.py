"""The stored figures stay true as sessions change, and only an import or the worker writes them."""

import uuid
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from pytest import approx

from sessions.models import Measurement, Message
from sessions.services.reports.costs import measurements, savings, tallies
from sessions.services.reports.costs.measurements import Measure
from sessions.services.retention import deletion, purges
from sessions.services.transfer import verification
from tests.costs.scripts import READ, WRITE, Billed, part, report, words
from tests.team.remains import remains_of
from tests.work import session_of, turn


@pytest.fixture
def secret():
    return f"key-{uuid.uuid4().hex}"


@pytest.fixture
def log(load, secret):
    log = Billed()
    log.say()
    log.call("Bash", words(12_000), command=f"deploy --token {secret}")
    log.answer()
    load(log.records)
    return log


def stored(user):
    return tallies.COSTS.current().filter(session__owner=user)


def test_a_report_after_an_import_reads_no_request_or_message(user, log):
    list(savings.measure_now(user.agent_sessions.all()))
    measurements._taken.cache_clear()
    with CaptureQueriesContext(connection) as queries:
        assert report(user).findings
    assert not [each for each in queries if "_request" in each["sql"] or "_message" in each["sql"]]


def test_importing_a_grown_log_brings_the_figures_up_to_date(user, load, log):
    load(log.records)
    assert part(report(user), "results").dollars == approx(12_000 * WRITE)
    log.chat(2)
    load(log.records)
    assert stored(user).count() == 1
    assert part(report(user), "results").dollars == approx(12_000 * (WRITE + 2 * READ))


def test_a_session_at_work_is_reported_as_it_is_now_without_a_write(user, agent, provider):
    for calls in (2, 4):
        turn(agent, provider, steps=1)
        with CaptureQueriesContext(connection) as queries:
            assert report(user).total.calls == calls
        assert all(each["sql"].startswith("SELECT") for each in queries)
        tallies.store([session_of(user).pk])


def test_the_worker_measures_quiet_sessions_that_have_no_figures(user, log, make_agent, provider):
    """As an earlier version left them."""
    expected = report(user)
    Measurement.objects.filter(session__owner=user).delete()
    assert report(user) == expected
    turn(make_agent(), provider, steps=0)
    measurements.catch_up([tallies.COSTS], user.agent_sessions.all())
    assert [each.session.live for each in stored(user)] == [False]
    user.agent_sessions.update(active_at=timezone.now() - timedelta(minutes=3))
    measurements.catch_up([tallies.COSTS], user.agent_sessions.all())
    assert stored(user).count() == 2


def test_a_purge_leaves_no_quotation_and_the_same_bill(user, log, secret):
    before = report(user)
    assert secret in before.findings[0].evidence[0].note
    purges.purge(user, secret)
    assert remains_of(user, secret) == set()
    after = report(user)
    assert secret not in repr(after)
    assert (after.total, after.by_cause) == (before.total, before.by_cause)


def test_figures_worked_out_before_a_purge_are_not_stored_after_it(user, log, secret):
    def overtaken(session_id):
        figures = tallies.take(session_id)
        purges.purge(user, secret)
        return figures

    measurements.store(
        Measure("slow", 1, overtaken, tallies.COSTS.summary, tallies.COSTS.detail), user.agent_sessions.all()
    )
    assert not Measurement.objects.filter(session__owner=user, kind="slow").exists()


def test_a_deleted_session_leaves_the_bill(user, log):
    session_id = session_of(user).pk
    deletion.delete(session_of(user), user)
    assert report(user).sessions == 0
    assert not Measurement.objects.filter(session=session_id).exists()


def test_damaged_figures_are_reported_by_verify_and_worked_out_again(user, log):
    expected = report(user)
    stored(user).update(summary=b"\x01", detail=b"\x01")
    assert report(user) == expected
    assert "stored costs are damaged" in verification.verify(session_of(user)).problems[0]


def test_a_damaged_session_stays_on_the_bill_as_not_recorded(user, log):
    bill = report(user).total.dollars
    Message.objects.filter(session__owner=user, seq=1).update(shape=b"\x01")
    user.agent_sessions.update(version=99)
    assert [(each.name, each.dollars) for each in report(user).by_cause] == [("unrecorded", approx(bill))]
    deletion.delete(session_of(user), user)
