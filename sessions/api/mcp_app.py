"""The way in to MCP, at /mcp and /mcp/context. The SDK is imported only when someone comes."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import parse_qs

from django.db import close_old_connections

from sessions.agents.base.launch import TOOLS_PATH
from sessions.api import base
from sessions.services.accounts import tokens
from sessions.web import hosts
from sessions.web.bodies import Receive, Scope, Send, refuse

PATHS = ("/mcp", "/mcp/", TOOLS_PATH)
BAD_TOOLS_TOKEN = "This token is not valid, or was revoked. `foldctl run` and `foldctl enable` set a new one."
CHALLENGE = (b"www-authenticate", b"Bearer")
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
    token = token if scheme.lower() == "bearer" else ""
    if not hosts.is_allowed(host) or not hosts.is_allowed(headers.get("origin", host).rpartition("/")[2]):
        await refuse(send, 403, "This host name or origin is not allowed. Add it to FOLDCTL_ALLOWED_HOSTS.")
    elif scope["path"] == TOOLS_PATH:
        await _context_tools(token, headers.get("x-foldctl-session", ""), scope, receive, send)
    else:
        await _archive(token, scope, receive, send)


async def _context_tools(token: str, thread: str, scope: Scope, receive: Receive, send: Send) -> None:
    if caller := await blocking(tokens.holder, token, tokens.TOOLS):
        server = await asyncio.to_thread(import_module, "sessions.api.mcp_context")
        await server.serve(caller.user_id, thread, scope, receive, send)
    else:
        await refuse(send, 401, BAD_TOOLS_TOKEN, CHALLENGE)


async def _archive(token: str, scope: Scope, receive: Receive, send: Send) -> None:
    if user := await blocking(tokens.api_user, token):
        project = parse_qs(scope["query_string"].decode(errors="replace")).get("project", [None])[0]
        server = await asyncio.to_thread(import_module, "sessions.api.mcp_archive")
        await server.serve(user, project, scope, receive, send)
    else:
        await refuse(send, 401, base.BAD_TOKEN, CHALLENGE)
