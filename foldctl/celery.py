"""The Celery application, and the worker and scheduler that run inside the server when there is no Redis."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from celery import Celery, beat
from celery.worker import state

SWEEP = "sessions.tasks.sweep"
# The tasks that repeat, with the seconds between two runs and before the first.
REPEATED = {
    SWEEP: (1, 1),
    "sessions.tasks.filter_search": (12, 1),  # a little longer than one run works
    "sessions.tasks.follow_logs": (5, 1),  # each folder has its own time for the next check
    "sessions.tasks.measure_sessions": (10, 1),  # one run works for 8
    "sessions.tasks.tidy": (3600, 60),
}
SHORTEST_EXPIRY = 5  # seconds; the clocks of a scheduler and a worker may differ a little
STOP_SECONDS = 10

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # Django's checks load every page, which no job needs
app = Celery("foldctl", include=["sessions.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.conf.beat_schedule = {
    task: {
        "task": task,
        "schedule": every,
        "last_run_at": datetime.now(UTC) + timedelta(seconds=first - every),
        "options": {"expires": max(every, SHORTEST_EXPIRY)},
    }
    for task, (every, first) in REPEATED.items()
}
app.set_default()


@contextmanager
def embedded_worker() -> Iterator[None]:
    def work() -> None:
        # The in-memory transport acknowledges slowly, so a prefetch limit would hold jobs back.
        app.WorkController(pool_cls="threads", concurrency=6, prefetch_multiplier=0).start()

    app.send_task(SWEEP, kwargs={"restarted": True})
    working = threading.Thread(target=work, name="celery-worker", daemon=True)
    working.start()
    scheduler = beat.Service(app, scheduler_cls=beat.Scheduler)
    threading.Thread(target=scheduler.start, name="celery-beat", daemon=True).start()
    try:
        yield
    finally:
        scheduler.stop()
        state.should_stop = 0
        working.join(STOP_SECONDS)
