from celery import shared_task

from sessions.services import jobs
from sessions.services.removal import tidying


@shared_task
def run_job(job_id: int) -> None:
    jobs.run(job_id)


@shared_task
def sweep(restarted: bool = False) -> None:
    jobs.sweep(restarted)


@shared_task
def tidy() -> None:
    tidying.tidy()
