"""The Celery application, and the worker that runs inside the server when there is no Redis."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery import Celery
from celery.worker import state

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
app = Celery("foldctl", include=["sessions.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()

SWEEP_SECONDS = 1
STOP_SECONDS = 10


@contextmanager
def embedded_worker() -> Iterator[None]:
    stopping = threading.Event()

    def schedule() -> None:
        app.send_task("sessions.tasks.sweep", kwargs={"restarted": True})
        while not stopping.wait(SWEEP_SECONDS):
            app.send_task("sessions.tasks.sweep", expires=SWEEP_SECONDS)

    # The in-memory transport acknowledges slowly, so a prefetch limit would hold jobs back.
    worker = app.WorkController(pool_cls="threads", concurrency=6, prefetch_multiplier=0)
    working = threading.Thread(target=worker.start, name="celery-worker", daemon=True)
    working.start()
    threading.Thread(target=schedule, name="celery-sweep", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        state.should_stop = 0
        working.join(STOP_SECONDS)
