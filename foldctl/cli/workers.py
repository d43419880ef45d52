"""The processes that a team's server has beside its web processes."""

import os
from typing import Annotated, Any

import typer

from foldctl import boot, home
from sessions.errors import Refused

app = typer.Typer()


@app.command()
def worker(
    concurrency: Annotated[int, typer.Option(min=1, help="How many jobs run at once, each in a process.")] = 2,
    scheduler: Annotated[bool, typer.Option(help="Also do the work of `foldctl scheduler`.")] = True,
) -> None:
    beat = ["--beat", "--scheduler=celery.beat:Scheduler"] if scheduler else []
    _celery().worker_main(
        ["--quiet", "worker", f"--concurrency={concurrency}", "--without-mingle", "--without-gossip", *beat]
    )


@app.command()
def scheduler() -> None:
    """A second scheduler does no harm."""
    celery = _celery()

    from celery.signals import after_task_publish

    heartbeat = home.folder() / "scheduler-alive"
    after_task_publish.connect(lambda **_: heartbeat.touch(), weak=False)
    celery.start(["--quiet", "beat", "--scheduler=celery.beat:Scheduler"])


def _celery() -> Any:
    if not os.environ.get("REDIS_URL"):
        raise Refused("A standalone worker needs REDIS_URL. Without Redis, `foldctl serve` runs its own.")
    os.umask(0o077)
    boot.open_store()

    from celery.signals import setup_logging
    from kombu.transport.redis import Channel

    from foldctl.celery import app as celery

    setup_logging.connect(lambda **_: None, weak=False)  # with a listener, Celery leaves Django's logging alone
    # Handing a backlog back to a Redis that has just gone can end the worker. The sweep sends those jobs again.
    Channel.do_restore = False
    return celery
