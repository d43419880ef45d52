"""MCP: the five context tools, for an agent to whose requests the gateway may add none."""

import asyncio
from typing import Any

from mcp import types

from sessions.api.mcp_app import blocking
from sessions.api.mcp_transport import content_of, serve_tools
from sessions.engine.history.items import TOOL_SERVER
from sessions.protocols.jsonbytes import Json
from sessions.protocols.wire import Answer
from sessions.services.tools import served_calls, toolbox
from sessions.services.tools.served_calls import CallOrigin
from sessions.web.bodies import Receive, Scope, Send

# A hook that cannot set a header for each call says so, and overwrites this argument. No model may choose the thread.
IN_ARGUMENTS = "in-arguments"
THREAD_ARGUMENT = "foldctl_thread"
POLL_SECONDS = 0.1
LISTED = [
    types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.schema,
        annotations=types.ToolAnnotations(
            read_only_hint=tool.name not in toolbox.CHANGING_TOOLS, destructive_hint=False, open_world_hint=False
        ),
    )
    for tool in toolbox.TOOLS.values()
]


async def serve(user_id: int, thread: str, scope: Scope, receive: Receive, send: Send) -> None:
    """`thread` is the conversation that the request's header names, if it names one."""

    async def call_tool(call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = dict(call.arguments or {})
        meta: dict[str, Any] = dict(call.meta or {})
        origin = CallOrigin(str(meta.get("threadId") or thread), str(meta.get("claudecode/toolUseId", "")))
        if thread == IN_ARGUMENTS:
            origin = CallOrigin(str(arguments.pop(THREAD_ARGUMENT, "")))
        answer = await _answer(user_id, origin, call.name, arguments)
        return types.CallToolResult(content=[content_of(block) for block in answer.blocks], is_error=answer.error)

    await serve_tools(TOOL_SERVER, None, LISTED, call_tool, scope, receive, send)


async def _answer(user_id: int, origin: CallOrigin, name: str, arguments: Json) -> Answer:
    while True:
        try:
            return await blocking(served_calls.answer, user_id, origin, name, arguments)
        except served_calls.NotYet:
            await asyncio.sleep(POLL_SECONDS)
