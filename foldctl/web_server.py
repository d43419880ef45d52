"""uvicorn, for the one server of a data folder. It ends when it is told to, or to make way for an upgrade."""

import asyncio
import socket
import sys
from collections.abc import Callable
from importlib.metadata import distributions
from typing import Any

import uvicorn
from asgiref.sync import sync_to_async

from foldctl import home

DRAIN_SECONDS = 600
STOP_TICKS = 3  # uvicorn ticks ten times a second
SERVICE_TICKS = 20
FIRST_REQUEST_TICKS = 20  # a browser opens connections that it may never use
# Windows' usual loop closes the listening socket when a client resets during accept, and cannot share one.
LOOP = "asyncio:SelectorEventLoop" if sys.platform == "win32" else "auto"


def config(application: Callable[..., Any] | str, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        application,
        loop=LOOP,
        ws="none",
        log_config=None,
        access_log=False,  # gateway paths carry tokens
        server_header=False,
        date_header=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        **options,
    )


def installed_files() -> str | None:
    """Returns the installed files' hashes, which an installer writes last, or None in the middle of an upgrade."""
    return next(filter(None, (each.read_text("RECORD") for each in distributions(name="foldctl"))), None)


class SharingServer(uvicorn.Server):
    """A server that hands its port on to another without losing a request."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would close a connection that it has accepted and not yet read from."""
        for server in self.servers:
            server.close()
        for _ in range(FIRST_REQUEST_TICKS):
            await asyncio.sleep(0.1)
            if all(getattr(connection, "cycle", True) for connection in self.server_state.connections):
                break
        await super().shutdown(sockets)


class WebServer(SharingServer):
    def __init__(self, config: uvicorn.Config, on_lent_port: bool) -> None:
        super().__init__(config)
        self.on_lent_port = on_lent_port
        self.ready = home.lock("ready")  # tells the supervisor that connections to its port are being taken
        self.started_with = installed_files()
        self.is_outdated = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.on_lent_port:
            self.ready.acquire()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.ready.release()
        await super().shutdown(sockets)

    async def on_tick(self, counter: int) -> bool:
        from foldctl.always_on import standby

        if counter % STOP_TICKS == 0 and (home.is_stopped() or not home.has_server_pid()):
            return True  # with its data folder deleted, it would archive nothing, and no command could find it
        if not all(server.is_serving() for server in self.servers):
            return True  # whoever started it starts another
        if counter % SERVICE_TICKS == 0 and home.is_supervised():
            self.is_outdated = installed_files() not in (self.started_with, None)
            await sync_to_async(standby.note_passes)()
        if self.is_outdated and not self.server_state.tasks:  # the next server would have to wait for a stream
            return True
        return await super().on_tick(counter)
