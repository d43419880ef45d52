"""Celery's tasks. Each `Job.Kind` is the name of one, which is given the job's id."""

from celery import shared_task

from sessions.services import demo, jobs
from sessions.services.archive import search_filters
from sessions.services.reports.costs import effects, measurements, savings, simulations, tallies
from sessions.services.retention import expiry
from sessions.services.revisions import memory, plans
from sessions.services.transfer import followed_folders, import_jobs


@shared_task
def prepare_fold(job_id: int) -> None:
    """The planner's next revision, which the policy may make a summary."""
    jobs.execute(job_id, plans.prepare)


@shared_task
def summarize(job_id: int) -> None:
    """A person's "Compact now", which folds if there is no summary model."""
    jobs.execute(job_id, plans.prepare)


@shared_task
def deliver_memory(job_id: int) -> None:
    """Post an applied fold or summary to the memory webhook."""
    jobs.execute(job_id, memory.deliver)


@shared_task
def import_logs(job_id: int) -> None:
    """Import the logs in folders on the server."""
    jobs.execute(job_id, import_jobs.scan)


@shared_task
def import_upload(job_id: int) -> None:
    """Import uploaded logs."""
    jobs.execute(job_id, import_jobs.upload)


@shared_task
def simulate(job_id: int) -> None:
    """Replay sessions under several policies."""
    jobs.execute(job_id, simulations.compare)


@shared_task
def make_demo(job_id: int) -> None:
    """Add the sample sessions."""
    jobs.execute(job_id, demo.make)


@shared_task
def sweep(restarted: bool = False) -> None:
    jobs.sweep(restarted)


@shared_task
def follow_logs() -> None:
    followed_folders.check_due()


@shared_task
def filter_search() -> None:
    search_filters.catch_up()


@shared_task
def measure_sessions() -> None:
    measurements.catch_up([tallies.COSTS, effects.EFFECTS, savings.SAVINGS])


@shared_task
def tidy() -> None:
    expiry.tidy()
