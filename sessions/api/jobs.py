from typing import Annotated

from django.db.models import QuerySet
from ninja import Field, Router, Status

from sessions.api.base import Called, paged
from sessions.api.schemas import JobDetail, JobSummary
from sessions.models import Job
from sessions.services import jobs
from sessions.services.reports.activity import listings

router = Router(tags=["jobs"])


@router.get("/jobs", response=list[JobSummary])
@paged
def list_jobs(request: Called, state: Job.State | None = None) -> QuerySet[Job]:
    """Newest first. Folds and summaries are jobs of the session's owner."""
    return listings.jobs(request.auth, state or "").defer("result")


@router.get("/jobs/{int:id}", response=JobDetail)
def get_job(request: Called, id: int, wait: Annotated[float, Field(ge=0, le=60)] = 0) -> Job:
    """With `wait`, the answer comes when the job ends or after that many seconds."""
    jobs.wait(listings.job_for(request.auth, id).pk, wait)
    return listings.job_for(request.auth, id)


@router.post("/jobs/{int:id}/retry", response={202: JobSummary})
def retry_job(request: Called, id: int) -> Status[Job]:
    """Run a failed job again, as a new one."""
    return Status(202, jobs.retry(listings.job_for(request.auth, id)))
