from datetime import datetime
from typing import Annotated, Any

from django.db.models import QuerySet
from ninja import Field, Router, Schema, Status

from sessions.api.base import Called, paged
from sessions.models import Job
from sessions.services import jobs
from sessions.services.reports.activity import listings
from sessions.services.revisions import reviews

router = Router(tags=["jobs"])


class JobSummary(Schema):
    id: int
    session: int | None = Field(alias="session_id")
    kind: str = Field(description=", ".join(Job.Kind) + ".")
    state: str = Field(description="queued, running, done or failed.")
    attempts: int
    done: int
    total: int
    error: str
    created_at: datetime
    finished_at: datetime | None


class JobDetail(JobSummary):
    result: Any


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
    return Status(202, reviews.retry(listings.job_for(request.auth, id), request.auth))
