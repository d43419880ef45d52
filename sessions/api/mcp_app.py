"""The way in to MCP, at /mcp: the Host, the token, and the SDK, which is imported only when someone comes."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import parse_qs

from django.db import close_old_connections

from sessions.api import base
from sessions.api.limits import refuse
from sessions.services.accounts import tokens
from sessions.web import hosts
from sessions.web.bodies import Receive, Scope, Send

PATHS = ("/mcp", "/mcp/")
T = TypeVar("T")


async def blocking(function: Callable[..., T], *arguments: Any) -> T:
    def run() -> T:
        try:
            return function(*arguments)
        finally:
            close_old_connections()

    return await asyncio.to_thread(run)


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    headers = {name.decode(): value.decode(errors="replace") for name, value in scope["headers"]}
    host = headers.get("host", "")
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if not hosts.is_allowed(host) or not hosts.is_allowed(headers.get("origin", host).rpartition("/")[2]):
        await refuse(send, 403, "This host name or origin is not allowed. Add it to FOLDCTL_ALLOWED_HOSTS.")
    elif scheme.lower() != "bearer" or not (user := await blocking(tokens.api_user, token)):
        await refuse(send, 401, base.BAD_TOKEN, (b"www-authenticate", b"Bearer"))
    else:
        project = parse_qs(scope["query_string"].decode(errors="replace")).get("project", [None])[0]
        server = await asyncio.to_thread(import_module, "sessions.api.mcp_server")
        await server.serve(user, project, scope, receive, send)
