"""The gateway alone, which the supervisor runs while there is no server. Each request goes to its upstream as sent."""

import asyncio
import socket
import threading
from contextlib import suppress

import msgspec
from django.db import Error as DatabaseError

from foldctl import home, web_server
from foldctl.server import NO_SERVER
from sessions.gateway.app import PREFIX, GatewayApp
from sessions.gateway.asgi import Downstream
from sessions.services import database
from sessions.services.proxy import admission
from sessions.web.bodies import Receive, Scope, Send

PASSES = "passes.json"
NOTICE = b"foldctl's server cannot start, so agents' requests go on as sent. `foldctl doctor` says why.\n"


def note_passes() -> None:
    """Keep a copy of what the token check reads, since the database may be why a later server does not start."""
    path = home.folder() / PASSES
    with suppress(DatabaseError, OSError):
        database.reconnect()
        content = msgspec.json.encode(admission.passes())
        if not path.exists() or path.read_bytes() != content:
            home.replace(path, content)


def _noted_passes() -> admission.Passes:
    try:
        return msgspec.json.decode((home.folder() / PASSES).read_bytes(), type=admission.Passes)
    except (OSError, msgspec.DecodeError):
        return {}


class Standby:
    def __init__(self) -> None:
        self.lock = home.lock("standby")  # by which commands know
        self.serving: web_server.SharingServer | None = None
        self.threads: list[threading.Thread] = []
        self._server(GatewayApp(folding=False))  # which imports the rest of uvicorn

    def begin(self, listener: socket.socket) -> None:
        if self.serving:
            return
        admission.fall_back_on(_noted_passes())
        gateway = GatewayApp(folding=False)
        self.serving = self._server(gateway)
        self.threads.append(threading.Thread(target=_run, args=(gateway, self.serving, listener.dup())))
        self.threads[-1].start()
        with suppress(OSError):
            self.lock.acquire()

    def end(self) -> None:
        """Its streams run on to their ends."""
        if self.serving:
            self.serving.should_exit = True
            self.serving = None
            self.lock.release()

    def wait(self) -> None:
        for thread in self.threads:
            thread.join()

    def _server(self, gateway: GatewayApp) -> web_server.SharingServer:
        async def application(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["path"].startswith(PREFIX):
                await gateway(scope, receive, send)
            else:
                await Downstream(scope, receive, send).respond(NO_SERVER, [(b"content-type", b"text/plain")], NOTICE)

        config = web_server.config(application, lifespan="off")
        config.load()
        return web_server.SharingServer(config)


def _run(gateway: GatewayApp, server: web_server.SharingServer, listener: socket.socket) -> None:
    async def serve() -> None:
        async with gateway.running():
            await server.serve([listener])

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(serve())
