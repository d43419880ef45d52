"""A standalone worker, on a Redis of its own."""

import os
import signal
import time

import pytest
from celery import Celery

from foldctl.celery import SWEEP
from tests.backends import Redis
from tests.faults.cluster import Process
from tests.server import until

RESTARTS = 6


def ended(worker):
    return worker.process.poll() is not None


@pytest.mark.timeout(300)
def test_a_worker_with_a_backlog_outlives_a_restart_of_its_broker(tmp_path, monkeypatch):
    with Redis() as redis:
        monkeypatch.setenv("REDIS_URL", f"{redis.url}/0")
        monkeypatch.setenv("FOLDCTL_HOME", str(tmp_path / "data"))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "foldctl.settings")
        monkeypatch.delenv("DATABASE_URL", raising=False)
        worker = Process(tmp_path, "worker", "--no-scheduler", "--concurrency", "1")
        worker.revive()
        try:
            for _ in range(RESTARTS):
                with (
                    Celery(broker=os.environ["REDIS_URL"], set_as_current=False) as celery,
                    celery.connection() as broker,
                ):
                    until(lambda: ended(worker) or celery.control.ping(timeout=0.5, connection=broker), 120)
                    assert not ended(worker), worker.log.read_text()
                    # As on a busy machine, it holds tasks that it has not begun when the broker ends.
                    os.kill(worker.children[0], signal.SIGSTOP)
                    for _ in range(3):
                        celery.send_task(SWEEP, connection=broker)
                    time.sleep(1)
                    os.killpg(worker.process.pid, signal.SIGSTOP)
                redis.stop()
                os.kill(worker.process.pid, signal.SIGCONT)
                time.sleep(1)
                os.killpg(worker.process.pid, signal.SIGCONT)
                redis.start()
        finally:
            worker.end()
