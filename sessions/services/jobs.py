"""Jobs: rows that a worker leases. Handlers are idempotent, so a lost or repeated delivery does no harm."""

import json
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

from celery import current_app
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.module_loading import import_string

from sessions.engine.history.messages import clean
from sessions.errors import ReadableError, Refused, Stale, Translatable
from sessions.models import Job
from sessions.services import database

logger = logging.getLogger(__name__)
LEASE = timedelta(seconds=30)
GRACE = timedelta(seconds=0.5)  # before a queued job is taken for lost
PATIENCE = 2  # seconds
KEPT = timedelta(days=14)
_publisher = ThreadPoolExecutor(1, "publish")  # a broker that hangs must not hold up a request


class TryAgain(ReadableError):
    """A failure that may pass. Its text is shown on the job."""


class Failed(ReadableError):
    """The job ran to its end without doing what was asked. It keeps its JSON result, and only a person retries it."""

    def __init__(self, result: object, message: str, /, **params: object) -> None:
        super().__init__(message, **params)
        self.result = result


def enqueue(
    kind: Job.Kind,
    owner_id: int,
    session_id: int | None = None,
    key: str = "",
    max_attempts: int = 3,
    **arguments: Any,
) -> int:
    """Have a worker run the task of this kind. Returns the job's id.

    While a job with this `key` is unfinished, that one stands for this.
    """
    key = f"{kind}:{key or uuid.uuid4().hex}"
    new = {"owner_id": owner_id, "session_id": session_id, "arguments": arguments, "max_attempts": max_attempts}
    with database.writing():
        job, is_new = Job.objects.get_or_create(kind=kind.value, key=key, state__in=Job.UNFINISHED, defaults=new)
        if is_new:
            transaction.on_commit(partial(_publisher.submit, _publish, job.pk, kind))
    return job.pk


def named(job_id: int) -> Job:
    return Job.objects.get(pk=job_id)


def run(job_id: int) -> None:
    """Run a job's task in this process, without the broker."""
    if kind := Job.objects.filter(pk=job_id).values_list("kind", flat=True).first():
        import_string(task_name(kind))(job_id)


def task_name(kind: str) -> str:
    return f"sessions.tasks.{kind}"


def execute(job_id: int, handler: Callable[..., object]) -> None:
    """Lease the job if it is due, call `handler(job, **arguments)`, and keep its JSON result."""
    now = timezone.now()
    with database.writing():
        due = Job.objects.filter(pk=job_id, state=Job.State.QUEUED, due_at__lte=now + GRACE)
        if not due.update(state=Job.State.RUNNING, due_at=now + LEASE, attempts=F("attempts") + 1):
            return
        job = Job.objects.get(pk=job_id)
    try:
        result = handler(job, **job.arguments)
    except Exception as error:
        _fail(job, error)
    else:
        _settle(job, state=Job.State.DONE, result=result, error="", error_source=None, finished_at=timezone.now())
        logger.info("Job %s (%s) took %.2f s", job.pk, job.kind, (timezone.now() - now).total_seconds())


def progress(job: Job, done: int = 0, total: int = 0, seconds: float = 0) -> None:
    """Report progress and renew the lease, for `seconds` more than usual. Call it at least every 20 seconds."""
    _settle(job, done=done, total=total, due_at=timezone.now() + LEASE + timedelta(seconds=seconds))


def wait(job_id: int, seconds: float) -> bool:
    """Whether the job ended in time. If no worker takes it up, as when the broker is down, it runs here."""
    start = time.monotonic()
    while state := Job.objects.filter(pk=job_id, state__in=Job.UNFINISHED).values_list("state", flat=True).first():
        if (waited := time.monotonic() - start) > seconds:
            return False
        if state == Job.State.QUEUED and waited > PATIENCE:
            run(job_id)
        time.sleep(0.05)
    return True


def open_failures(among: QuerySet[Job]) -> QuerySet[Job]:
    """The failed jobs whose work no later job has taken up."""
    later = Job.objects.filter(owner=OuterRef("owner"), key=OuterRef("key"), pk__gt=OuterRef("pk"))
    return among.filter(~Exists(later), state=Job.State.FAILED)


def is_final(job: Job) -> bool:
    """Whether a job cannot be retried. An upload that was read to its end has no files left."""
    return job.kind == Job.Kind.IMPORT_UPLOAD and job.result is not None


def retry(job: Job) -> Job:
    """Run a failed job again, as a new one. Each can be retried once."""
    if job.state != Job.State.FAILED:
        raise Refused("Only a failed job can be retried.")
    if is_final(job):
        raise Refused("The uploaded files are no longer here. Upload them again.")
    key = job.key.removeprefix(f"{job.kind}:")
    with database.writing():
        if not open_failures(Job.objects.filter(pk=job.pk)):
            raise Stale("Job {job} has been retried already.", job=job.pk)
        return named(enqueue(Job.Kind(job.kind), job.owner_id, job.session_id, key, job.max_attempts, **job.arguments))


def sweep(restarted: bool = False) -> None:
    """Send again what a broker or a worker lost. After a restart of the only worker, no lease holds."""
    now = timezone.now()
    running = Job.objects.filter(state=Job.State.RUNNING)
    for job in running if restarted else running.filter(due_at__lt=now):
        _fail(job, TryAgain("The worker stopped before the job was done."), delay=timedelta())
    queued = Job.objects.filter(state=Job.State.QUEUED, due_at__lte=now if restarted else now - GRACE)
    for job_id, kind in queued.order_by("due_at").values_list("pk", "kind")[:200]:
        _publish(job_id, kind)


def forget_old() -> None:
    with database.writing():
        Job.objects.filter(finished_at__lt=timezone.now() - KEPT).delete()


def forget_quoting(owner_id: int, quotes: Callable[[str], bool]) -> None:
    """Remove finished jobs by the JSON of their reports, which can hold a session's title or lines."""
    finished = Job.objects.filter(Q(owner_id=owner_id) | Q(session__owner_id=owner_id)).exclude(
        state__in=Job.UNFINISHED
    )
    for pk, *said in finished.values_list("pk", "arguments", "result", "error", "error_source"):
        if quotes(json.dumps(said, ensure_ascii=False)):
            database.delete(finished.filter(pk=pk))


def _fail(job: Job, error: Exception, delay: timedelta | None = None) -> None:
    if isinstance(error, Refused | TryAgain | Failed):
        text = error.text
    else:
        logger.error("Job %s (%s) failed", job.pk, job.kind, exc_info=error)
        text = Translatable("{error}: the server's log has the details.", error=type(error).__name__)
    failure = {"error": clean(str(text))[:2000], "error_source": text.as_json()}
    if isinstance(error, Failed):
        _settle(job, state=Job.State.FAILED, finished_at=timezone.now(), result=error.result, **failure)
    elif isinstance(error, Refused) or job.attempts >= job.max_attempts:
        _settle(job, state=Job.State.FAILED, finished_at=timezone.now(), **failure)
    else:
        pause = timedelta(seconds=4 ** (job.attempts - 1) - 1) if delay is None else delay
        _settle(job, state=Job.State.QUEUED, due_at=timezone.now() + pause, **failure)


def _settle(job: Job, **values: object) -> None:
    with database.writing():
        _leased(job).update(**values)


def _leased(job: Job) -> QuerySet[Job]:
    """Returns the job's row as a query, which is empty once another attempt holds the lease."""
    return Job.objects.filter(pk=job.pk, state=Job.State.RUNNING, attempts=job.attempts)


def _publish(job_id: int, kind: str) -> None:
    try:
        current_app.send_task(task_name(kind), [job_id])
    except Exception as error:
        logger.warning("Job %s waits for the sweep: the broker is unreachable (%s)", job_id, type(error).__name__)
