"""Answering one MCP request with the SDK. Each request stands alone, so any process serves it."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from sessions.engine.history.messages import Block
from sessions.web.bodies import Receive, Scope, Send

VERSION = version("foldctl")
CallTool = Callable[[types.CallToolRequestParams], Awaitable[types.CallToolResult]]


async def serve_tools(
    name: str,
    instructions: str | None,
    tools: list[types.Tool],
    run: CallTool,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    async def list_tools(context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        return await run(call)

    server = Server(name, version=VERSION, instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def content_of(block: Block, name: str = "file") -> types.ContentBlock:
    if block.kind == "text":
        return types.TextContent(text=block.text)
    if block.kind == "image":
        return types.ImageContent(data=block.data, mime_type=block.media_type)
    file = types.BlobResourceContents(uri=f"foldctl:{name}", mime_type=block.media_type, blob=block.data)
    return types.EmbeddedResource(resource=file)
