"""Starting and stopping the server, and the worker and scheduler that a team runs beside it."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import Timeout

from foldctl import boot, home
from foldctl.always_on import environment, records
from sessions.errors import Refused

app = typer.Typer()
OPEN_FILES = 10_240  # the most that every macOS lets a process ask for


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8750, or the login service's. 0 picks a free port.")
    ] = None,
    processes: Annotated[int, typer.Option(min=1, help="Web processes. More than one needs REDIS_URL.")] = 1,
    lent: Annotated[int | None, typer.Option("--listener", hidden=True, help="The supervisor's socket.")] = None,
) -> None:

    os.umask(0o077)
    _allow_open_files()
    if kept := records.service_here():  # enabled agents send their keys to whichever server has this folder
        os.environ.update(environment.by_hand(kept, os.environ))
    if port is None:
        port = kept.port if kept else home.DEFAULT_PORT
    if processes > 1 and not os.environ.get("REDIS_URL"):
        raise Refused("More than one web process needs REDIS_URL, and `foldctl worker` beside them.")
    alone = home.lock("serve", timeout=1)  # other commands take it for an instant, to see whether it is free
    try:
        if not os.environ.get("REDIS_URL"):  # the in-memory queue serves one process
            alone.acquire()
            home.set_server_pid()
            if not home.is_supervised():
                home.set_stopped(False)
    except Timeout:
        raise Refused(f"A server is already running on {home.folder()}, at {home.address()}.") from None
    listener = _listen(host, port) if lent is None else socket.socket(fileno=lent)
    _announce(host, listener)
    boot.open_store()

    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from foldctl import web_server
    from sessions.services.accounts import callers, sign_ins

    typer.echo(f"foldctl is at {home.address()}, with its data in {home.folder()}")
    if not os.environ.get("FOLDCTL_URL"):  # a team's log is no place for a way in
        typer.echo(f"Sign in (this link works once): {home.address()}{sign_ins.sign_in_path(callers.local_user())}")
    config = web_server.config(
        "foldctl.asgi:application", lifespan="on", workers=processes, timeout_worker_healthcheck=60
    )
    if processes > 1:
        Multiprocess(config, [listener]).run()
    else:
        server = web_server.WebServer(config, lent is not None) if alone.is_locked else uvicorn.Server(config)
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once the last stream has ended
            server.run([listener])


@app.command()
def stop() -> None:
    from foldctl import server

    typer.echo("The server has stopped." if server.stop() else "The server will stop when its last stream ends.")
    if records.service_here():
        typer.echo("Enabled agents cannot reach a model until `foldctl enable`, `foldctl disable` or your next login.")


@app.command(hidden=True)
def service(record: Path) -> None:
    """The login service runs this."""
    from foldctl.always_on import supervisor

    supervisor.run(record)


def _allow_open_files() -> None:
    """Each call in progress holds up to three sockets, and macOS starts a process with room for 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:  # on Linux, no limit reads as -1
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < OPEN_FILES else OPEN_FILES, hard))


def _listen(host: str, port: int) -> socket.socket:
    """Listening before the slow imports lets a client that starts with us wait instead of fail."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        is_held = home.is_passing_through()
        advice = "The login service holds it until `foldctl stop`." if is_held else "Choose another with --port."
        raise Refused(f"Cannot listen on {host}:{port}: {error.strerror}. {advice}") from None


def _announce(host: str, listener: socket.socket) -> None:
    listener.set_inheritable(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = f"[{host}]" if ":" in host else host
    if host in ("0.0.0.0", "::"):
        name = "127.0.0.1"
    os.environ["FOLDCTL_ALLOWED_HOSTS"] = f"{os.environ.get('FOLDCTL_ALLOWED_HOSTS', '')} {name}"
    home.set_address(f"http://{name}:{listener.getsockname()[1]}")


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
