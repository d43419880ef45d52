"""Sample sessions, made by running invented work through the real engine."""

from collections.abc import Iterator

from django.contrib.auth.models import User

from sessions.models import Job
from sessions.services import jobs
from sessions.services.demo.player import Player
from sessions.services.demo.projects import PROJECTS

__all__ = ["PROJECTS", "make", "play", "start"]


def play(owner_id: int) -> Iterator[int]:
    """Yields each session's id as it is finished."""
    for project in PROJECTS:
        yield Player(owner_id, project).play()


def start(user: User) -> int:
    return jobs.enqueue(Job.Kind.MAKE_DEMO, user.pk, key=str(user.pk), max_attempts=1)


def make(job: Job) -> object:
    made = []
    for session_id in play(job.owner_id):
        made.append(session_id)
        jobs.progress(job, len(made), len(PROJECTS), seconds=60)
    return {"sessions": made}
