"""The MCP endpoint. It keeps no session: the address alone says which trial a request is for."""

import asyncio
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from evalpyramid._records.values import as_text, encode
from evalpyramid._running.serving import ENDED, ToolAnswer, find_trial


async def _list_tools(context: Any, params: object) -> types.ListToolsResult:
    served = find_trial(context.request.path_params["token"])
    return types.ListToolsResult(
        tools=[
            types.Tool(name=one["name"], description=one["description"], input_schema=one["schema"])
            for one in (served.listing() if served else [])
        ]
    )


async def _call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
    served = find_trial(context.request.path_params["token"])
    answer = await served.call(params.name, params.arguments) if served else ToolAnswer(error=ENDED)
    if answer.error is not None:
        return types.CallToolResult(content=[types.TextContent(text=answer.error)], is_error=True)
    result = answer.result
    return types.CallToolResult(
        content=[types.TextContent(text=as_text(encode(result)))],
        # Older protocol versions allow only an object, and the SDK's own servers wrap it so.
        structured_content=result if isinstance(result, dict) else {"result": result},
    )


class McpEndpoint:
    """The ASGI application behind `mcp_url`."""

    def __init__(self) -> None:
        server = Server("evalpyramid", on_list_tools=_list_tools, on_call_tool=_call_tool)
        server.middleware.clear()  # its spans would land in the application's traces
        self._manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        self._ready = asyncio.Event()

    async def run(self) -> None:
        async with self._manager.run():
            self._ready.set()
            await asyncio.Future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._ready.wait()
        if find_trial(scope["path_params"]["token"]):
            await self._manager.handle_request(scope, receive, send)
        else:
            error = {"code": types.INVALID_REQUEST, "message": ENDED}
            refusal = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 404)
            await refusal(scope, receive, send)
