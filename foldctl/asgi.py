"""One ASGI application: the gateway under /g/, MCP at /mcp, and Django for the rest."""

import asyncio
import gc
import os
import sys
from contextlib import AsyncExitStack
from typing import Any

from django.conf import settings
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "foldctl.settings")
django: Any = get_asgi_application()

from foldctl.celery import embedded_worker  # noqa: E402
from sessions.api import mcp_app  # noqa: E402
from sessions.gateway.app import PREFIX, GatewayApp  # noqa: E402
from sessions.services.policy import catalog  # noqa: E402
from sessions.services.transfer import import_jobs  # noqa: E402
from sessions.web.bodies import (  # noqa: E402
    Receive,
    Scope,
    Send,
    limited,
)

gateway = GatewayApp()
api = limited(django, settings.FOLDCTL_MAX_BODY >> 20, "FOLDCTL_MAX_BODY_MB sets it.")
pages = limited(
    django, import_jobs.MAX_UPLOAD_BYTES // 10**6, "Pack the logs, send fewer at once, or use `foldctl import`."
)


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _lifespan(scope, receive, send)
    elif scope["path"].startswith(PREFIX):
        await gateway(scope, receive, send)
    elif scope["path"] in mcp_app.PATHS:
        await mcp_app.application(scope, receive, send)
    elif scope["path"].startswith("/api/"):
        await api(scope, receive, send)
    else:
        await pages(scope, receive, send)


async def _lifespan(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    async with AsyncExitStack() as stack:
        await asyncio.to_thread(catalog.warm_up)
        if not settings.REDIS_URL:
            stack.enter_context(embedded_worker())
        await stack.enter_async_context(gateway.running())
        # The API's `report` runs in a thread, and borrows the gateway's timers.
        loop = asyncio.get_running_loop()
        scope["state"]["idle_timer"] = lambda timer: loop.call_soon_threadsafe(gateway.timers.set, timer)
        gc.freeze()  # what start-up made lives for good; a collection need not walk it while a stream waits
        gc.set_threshold(5_000)  # a request then makes too few objects to start one
        sys.setswitchinterval(0.0005)  # a busy job or page gives way to a stream this soon
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})
