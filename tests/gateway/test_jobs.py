"""Leases and the sweep, with the real server's worker. Rows are made here, so no message announces them."""

import uuid
from datetime import timedelta

import pytest
from django.utils import timezone

from foldctl.celery import app as celery
from sessions.models import Job
from sessions.services import jobs
from tests.server import until

MINUTE = timedelta(minutes=1)


@pytest.fixture
def make_job(server, make_user):
    admin = make_user(is_superuser=True)

    def make(**fields):
        key = uuid.uuid4().hex
        return Job.objects.create(owner=admin, kind=Job.Kind.IMPORT_LOGS, key=key, arguments={"folders": []}, **fields)

    return make


def ended(job):
    return until(lambda: Job.objects.filter(pk=job.pk).exclude(state__in=Job.UNFINISHED).first())


def test_every_kind_of_job_is_a_task():
    celery.loader.import_task_module("sessions.tasks")
    assert {jobs.task_name(kind) for kind in Job.Kind} <= set(celery.tasks)


def test_the_sweep_runs_what_was_lost_and_nothing_else(make_job):
    now = timezone.now()
    leased = make_job(state="running", attempts=1, due_at=now + MINUTE)
    not_due = make_job(due_at=now + MINUTE)
    spent = make_job(state="running", attempts=3, due_at=now - MINUTE)
    expired = make_job(state="running", attempts=1, due_at=now - MINUTE)
    unannounced = make_job(due_at=now - MINUTE)

    assert (ended(unannounced).state, ended(unannounced).attempts) == ("done", 1)
    assert (ended(expired).state, ended(expired).attempts, ended(expired).error) == ("done", 2, "")
    assert (ended(spent).state, ended(spent).attempts) == ("failed", 3)
    assert ended(spent).error == "The worker stopped before the job was done."
    waiting = Job.objects.filter(pk__in=[leased.pk, not_due.pk]).order_by("pk")
    assert list(waiting.values_list("state", "attempts")) == [("running", 1), ("queued", 0)]
    waiting.delete()


def test_a_worker_that_lost_its_lease_stores_no_result(make_job):
    job = make_job(due_at=timezone.now() + jobs.GRACE)

    def outlast_the_lease(job, folders):
        Job.objects.filter(pk=job.pk).update(attempts=2, due_at=timezone.now() + MINUTE)
        return "late"

    jobs.execute(job.pk, outlast_the_lease)
    assert Job.objects.values_list("state", "attempts", "result").get(pk=job.pk) == ("running", 2, None)
    job.delete()


def test_progress_renews_the_lease(make_job):
    job = make_job(state="running", attempts=1, due_at=timezone.now() + timedelta(seconds=10))
    jobs.progress(job, 1, 2, seconds=60)
    job.refresh_from_db()
    assert 80 < (job.due_at - timezone.now()).total_seconds() <= 90
    job.delete()
