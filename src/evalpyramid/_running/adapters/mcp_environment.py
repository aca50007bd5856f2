"""The user's own MCP server as the environment, started anew for every trial."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import IO, TYPE_CHECKING, Any, TextIO, cast

from evalpyramid._environment.replay import signature_for
from evalpyramid._errors import Error, TrialError, choices, require
from evalpyramid._records.describe import ending
from evalpyramid._records.evidence import NO_STATE
from evalpyramid._records.values import Json
from evalpyramid._running.adapters.programs import CommandLine, Program
from evalpyramid._running.attempt import check_fresh
from evalpyramid._running.blame import describe_sole
from evalpyramid._running.lanes import LoopLane
from evalpyramid._running.live import Resources
from evalpyramid._settings import SWITCH, TEXT, validate
from evalpyramid._threads import on_loop, service_loop

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

# The state is also read at the deadline, from a server that may be stuck in a tool.
_STATE_SECONDS = 5.0
_STDERR_SHOWN = 1_500


def mcp_environment(
    server: CommandLine | Callable[..., Any],
    /,
    *,
    state: str | None = None,
    variables: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    asynchronous: bool = False,
) -> Callable[..., Any]:
    """An `env=` whose tools are those of an MCP server.

    Args:
        server: A command that speaks MCP on standard input and output, or a function that builds
            a server of the `mcp` package. `{folder}` in a command or its variables is an empty
            folder that lasts for one trial.
        state: The URI of a resource, or the name of a tool, that gives `trial.state`. That tool is
            not offered to the agent.
        variables: The command's environment, beyond the few variables that it inherits.
        cwd: The command's folder, as for `command_agent`.
        asynchronous: Make the tools async, for an agent that awaits them.
    """
    validate("state of ep.mcp_environment", state, TEXT)
    validate("asynchronous of ep.mcp_environment", asynchronous, SWITCH)
    require("mcp", extra="mcp", purpose="ep.mcp_environment")
    if callable(server):
        if variables is not None or cwd is not None:
            raise Error("variables= and cwd= are for a command. Set them inside the function.")
        return _McpEnvironment(server, state, asynchronous)
    if type(server).__name__.endswith("Server"):
        raise Error(
            "ep.mcp_environment was given a server, whose state would carry from one trial to the "
            "next. Pass a function that builds one, or the command that starts it."
        )
    if isinstance(server, str) and server.startswith(("http://", "https://")):
        raise Error(
            "ep.mcp_environment was given a URL, but a running server's state would carry from one "
            "trial to the next. Pass the command that starts it on standard input and output."
        )
    program = Program(server, variables, cwd, sys._getframe(1).f_globals.get("__file__"))
    return _McpEnvironment(program, state, asynchronous)


class _McpEnvironment:
    """Public attributes make the fingerprint, so they hold no key."""

    def __init__(
        self, server: Program | Callable[..., Any], state: str | None, asynchronous: bool
    ) -> None:
        self.server = server.describe() if isinstance(server, Program) else server
        self.state = state
        self.asynchronous = asynchronous
        self._server = server

    async def __call__(self, **starting_state: Any) -> AsyncIterator[object]:
        # The client lives on the service loop, so that a plain tool can wait for it from any other.
        lane, held = LoopLane(service_loop()), Resources()
        try:
            yield await held.enter(self._started(starting_state), lane)
        finally:
            await held.release(lane)

    @contextlib.asynccontextmanager
    async def _started(self, starting_state: dict[str, Any]) -> AsyncIterator[object]:

        with contextlib.ExitStack() as files:
            if isinstance(self._server, Program):
                folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                values = {**starting_state, "folder": files.enter_context(folder)}
                stderr = files.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
                target = _over_stdio(self._server, values, stderr)
            else:
                target, stderr = self._server(**starting_state), None
                check_fresh(target)
            async with _connect(target, self.state, self.asynchronous, stderr) as environment:
                yield environment


class ToolError(Exception):
    """What an MCP server said when a call failed."""


def _over_stdio(program: Program, values: Mapping[str, Any], stderr: IO[str]) -> Any:
    from mcp import StdioServerParameters, stdio_client

    (command, *arguments), variables = program.filled(values)
    how = StdioServerParameters(command=command, args=arguments, env=variables, cwd=program.folder)
    return stdio_client(how, errlog=cast(TextIO, stderr))


@contextlib.asynccontextmanager
async def _connect(
    target: Any, state: str | None, asynchronous: bool, stderr: IO[str] | None
) -> AsyncIterator[object]:
    from mcp import Client

    connection = None
    try:
        async with Client(target, cache=None) as client:
            connection = _Connection(client, await _listed(client), state, asynchronous)
            yield connection
    except Exception as error:
        what = "failed" if connection else "did not start"
        raise _broken(f"{what} ({describe_sole(error)})", stderr) from None
    if connection.lost:  # the agent may have caught that, but it was no longer being tested
        raise _broken("stopped during the trial", stderr)


def _broken(what: str, stderr: IO[str] | None) -> TrialError:
    said = ""
    if stderr:
        stderr.seek(0)
        said = ending(stderr.read(), _STDERR_SHOWN)
    return TrialError(f"The MCP server {what}.\n{said}".strip(), who="environment")


async def _listed(client: "Client") -> list["Tool"]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


class _Connection:
    """A connection to an MCP server, in the shape of an environment."""

    def __init__(
        self, client: "Client", listed: list["Tool"], state: str | None, asynchronous: bool
    ) -> None:
        self.lost = False
        self._client = client
        self._listed = {tool.name: tool for tool in listed}
        self._state = state
        self._asynchronous = asynchronous
        self.snapshot = self._callable(self._read_state)

    def tools(self) -> list[Callable[..., Any]]:
        state = self._state
        if state and ":" not in state and state not in self._listed:
            message = f"state names the tool {state!r}, but the MCP server has none."
            raise TrialError(f"{message} {choices(state, self._listed)}", who="environment")
        return [self._tool(tool) for name, tool in self._listed.items() if name != state]

    def _tool(self, listed: "Tool") -> Callable[..., Any]:
        signature = signature_for(listed.input_schema, [])
        required = listed.input_schema.get("required", ())

        async def call(*args: Any, **kwargs: Any) -> Json:
            given = dict(zip(signature.parameters, args, strict=False)) | kwargs
            # A framework passes None for an argument that the model left out.
            sent = {name: v for name, v in given.items() if v is not None or name in required}
            return await self._call(listed, sent)

        tool: Any = self._callable(call)
        tool.__name__, tool.__doc__ = listed.name, listed.description or ""
        tool.__signature__, tool.__annotations__, tool.schema = signature, {}, listed.input_schema
        return cast(Callable[..., Any], tool)

    def _callable(self, work: Callable[..., Awaitable[Json]]) -> Callable[..., Any]:
        def wait(*args: Any, **kwargs: Any) -> Json:
            return on_loop(work(*args, **kwargs), service_loop()).result()

        async def wait_async(*args: Any, **kwargs: Any) -> Json:
            return await asyncio.wrap_future(on_loop(work(*args, **kwargs), service_loop()))

        return wait_async if self._asynchronous else wait

    async def _call(self, listed: "Tool", arguments: dict[str, Any]) -> Json:
        from mcp import MCPError, types

        try:
            result = await self._client.call_tool(listed.name, arguments)
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                raise ToolError(error.message) from None
            self.lost = True
            message = f"The MCP server stopped during a call of {listed.name}."
            raise TrialError(message, who="environment") from None
        parts = [_part(part) for part in result.content]
        if result.is_error:
            raise ToolError("\n".join(map(str, parts)))
        data = result.structured_content
        if data is None:
            return parts[0] if len(parts) == 1 else parts or None
        return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data

    async def _read_state(self) -> Json:
        if self._state is None:
            return NO_STATE
        try:
            async with asyncio.timeout(_STATE_SECONDS):
                if self._state in self._listed:
                    value = await self._call(self._listed[self._state], {})
                else:
                    value = _part((await self._client.read_resource(self._state)).contents[0])
        except Exception as error:
            message = f"The MCP server did not give its state {self._state!r}"
            raise TrialError(f"{message} ({describe_sole(error)}).", who="environment") from None
        with contextlib.suppress(TypeError, ValueError):
            return json.loads(value)
        return value


def _part(part: Any) -> Json:
    text = getattr(part, "text", None)
    return part.model_dump(mode="json", exclude_none=True) if text is None else text
