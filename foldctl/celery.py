"""The Celery application, and the worker that runs inside the server when there is no Redis."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from celery import Celery
from celery.schedules import crontab
from celery.worker import state

SWEEP = "sessions.tasks.sweep"
TIDY = "sessions.tasks.tidy"
SWEEP_SECONDS = 1
TIDY_SECONDS = 3600
# The other tasks that repeat, with the seconds between two runs.
REPEATED = {
    "sessions.tasks.filter_search": 12,  # a little longer than one run works
    "sessions.tasks.follow_logs": 5,  # each folder has its own time for the next check
    "sessions.tasks.measure_sessions": 60,  # one run works for 45
}
STOP_SECONDS = 10

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # Django's checks load every page, which no job needs
app = Celery("foldctl", include=["sessions.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.conf.beat_schedule = {
    "sweep": {"task": SWEEP, "schedule": 2 * SWEEP_SECONDS, "options": {"expires": 5}},
    "tidy": {"task": TIDY, "schedule": crontab(minute=17), "options": {"expires": TIDY_SECONDS}},
    **{task: {"task": task, "schedule": every, "options": {"expires": every}} for task, every in REPEATED.items()},
}
app.set_default()


@contextmanager
def embedded_worker() -> Iterator[None]:
    stopping = threading.Event()

    def work() -> None:
        # The in-memory transport acknowledges slowly, so a prefetch limit would hold jobs back.
        app.WorkController(pool_cls="threads", concurrency=6, prefetch_multiplier=0).start()

    def schedule() -> None:
        periods = REPEATED | {TIDY: TIDY_SECONDS}
        due = dict.fromkeys(REPEATED, time.monotonic()) | {TIDY: time.monotonic() + 60}
        while not stopping.wait(SWEEP_SECONDS):
            app.send_task(SWEEP, expires=SWEEP_SECONDS)
            for task, every in periods.items():
                if time.monotonic() > due[task]:
                    due[task] = time.monotonic() + every
                    app.send_task(task, expires=every)

    app.send_task(SWEEP, kwargs={"restarted": True})
    working = threading.Thread(target=work, name="celery-worker", daemon=True)
    working.start()
    threading.Thread(target=schedule, name="celery-sweep", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        state.should_stop = 0
        working.join(STOP_SECONDS)
