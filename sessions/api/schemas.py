"""Shapes that several parts of the API return."""

from datetime import datetime
from typing import Any

from ninja import Field, Schema

from sessions.models import Job


class Lines(Schema):
    """The thresholds in force, in tokens, each with where it came from."""

    window: int | None
    limit: int | None
    limit_source: str
    trigger: int
    trigger_source: str
    target: int
    target_source: str
    emergency: int
    emergency_source: str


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
