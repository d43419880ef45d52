import os
import socket
from contextlib import suppress
from typing import Annotated

import typer
from filelock import Timeout

from foldctl import boot, home
from sessions.errors import Refused

app = typer.Typer()
DRAIN_SECONDS = 600


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = home.DEFAULT_PORT,
    processes: Annotated[int, typer.Option(min=1, help="Web processes. More than one needs REDIS_URL.")] = 1,
) -> None:
    """Start the dashboard, the gateway and the worker."""
    os.umask(0o077)
    if processes > 1 and not os.environ.get("REDIS_URL"):
        raise Refused("More than one web process needs REDIS_URL, and `foldctl worker` beside them.")
    alone = home.lock("serve", timeout=0)
    try:
        if not os.environ.get("REDIS_URL"):  # the in-memory queue serves one process
            alone.acquire()
            home.set_server_pid()
    except Timeout:
        raise Refused(f"A server is already running on {home.folder()}, at {home.address()}.") from None
    listener = _listen(host, port)
    boot.open_store()

    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from sessions.services.accounts import callers, sign_ins

    typer.echo(f"foldctl is at {home.address()}, with its data in {home.folder()}")
    if not os.environ.get("FOLDCTL_URL"):  # a team's log is no place for a way in
        typer.echo(f"Sign in (this link works once): {home.address()}{sign_ins.sign_in_path(callers.local_user())}")
    config = uvicorn.Config(
        "foldctl.asgi:application",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # gateway paths carry tokens
        server_header=False,
        date_header=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        workers=processes,
        timeout_worker_healthcheck=60,
    )
    if processes > 1:
        Multiprocess(config, [listener]).run()
    else:
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once the last stream has ended
            uvicorn.Server(config).run([listener])


@app.command()
def stop() -> None:
    """Stop the server on this data folder, once its streams have ended."""
    from foldctl import server

    typer.echo("The server has stopped." if server.stop() else "The server will stop when its last stream ends.")


def _listen(host: str, port: int) -> socket.socket:
    """Listening before the slow imports lets a client that starts with us wait instead of fail."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refused(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = f"[{host}]" if ":" in host else host
    if host in ("0.0.0.0", "::"):
        name = "127.0.0.1"
    os.environ["FOLDCTL_ALLOWED_HOSTS"] = f"{os.environ.get('FOLDCTL_ALLOWED_HOSTS', '')} {name}"
    home.set_address(f"http://{name}:{listener.getsockname()[1]}")
    return listener
