"""A trial's tools on loopback, for agents outside this process: as plain HTTP, and over MCP."""

import asyncio
import contextvars
import inspect
import secrets
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from evalpyramid._environment.log import describe_error
from evalpyramid._errors import require
from evalpyramid._records.values import Json, encode_or_missing, plain
from evalpyramid._running.live import LiveTrial
from evalpyramid._threads import on_loop, pool

ENDED = "This trial has ended, or there never was one at this address."


@dataclass(frozen=True)
class Outcome:
    result: Json = None  # plain
    error: str | None = None


class Desk:
    def __init__(self, live: LiveTrial) -> None:
        self.live = live
        self._context = contextvars.copy_context()

    def listing(self) -> list[Json]:
        return [
            {"name": tool.__name__, "description": tool.__doc__, "schema": tool.schema}
            for tool in self.live.tools
        ]

    async def call(self, name: str, arguments: Any) -> Outcome:
        """On a thread of its own, since a tool may block, and as part of its trial."""
        context = self._context.copy()
        done = pool.submit(lambda: context.run(call_tool, self.live, name, arguments))
        return await asyncio.wrap_future(done)


def call_tool(live: LiveTrial, name: str, arguments: Any) -> Outcome:
    try:
        result = live.tools(name, arguments)
        if inspect.isawaitable(result):
            result = on_loop(result, live.lane.loop).result()
    except BaseException as error:
        return Outcome(error=describe_error(error))
    return Outcome(plain(encode_or_missing(result)))


_desks: dict[str, Desk] = {}


def open_desk(live: LiveTrial) -> str:
    """The token for the trial of this context. It is forgotten when the trial ends."""
    token = secrets.token_hex(16)
    _desks[token] = Desk(live)
    live.resources.callback(lambda: _desks.pop(token))
    return token


def find_desk(token: str) -> Desk | None:
    desk = _desks.get(token)
    return None if desk is None or desk.live.log.has_ended else desk


_PATHS = {"tools_url": "tools", "mcp_url": "mcp"}

_importing = threading.Lock()  # packages with import cycles break if many threads load them


def serve(live: LiveTrial, wanted: Collection[str]) -> dict[str, str]:
    """The wanted addresses of the trial of this context. Blocks while the server starts."""
    mcp = "mcp_url" in wanted
    with _importing:
        for module in ("uvicorn", "starlette", *["mcp"] * mcp):
            require(module, extra="mcp", purpose="Serving an environment's tools")
        from evalpyramid._running.serving.server import server

    base = f"{server.origin(mcp=mcp)}/{open_desk(live)}"
    return {name: f"{base}/{_PATHS[name]}" for name in wanted}
