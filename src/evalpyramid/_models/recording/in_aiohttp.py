"""Model calls in aiohttp. Its responses cannot be made by hand, so ours come from the relay."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from typing import Any

from evalpyramid._errors import TrialError
from evalpyramid._models.recording.exchange import Exchange, begin, break_of
from evalpyramid._models.recording.recorder import unwatched
from evalpyramid._traces.apis import may_be_model

_KEPT_OPTIONS = ("raise_for_status", "timeout", "read_bufsize")


async def request(
    send: Callable[..., Any], session: Any, method: str, url: Any, **options: Any
) -> Any:
    has_body = options.get("json") is not None or isinstance(options.get("data"), str | bytes)
    if method.upper() != "POST" or not (has_body or may_be_model(str(url))):
        return await send(session, method, url, **options)
    whole_url = session._build_url(url).update_query(options.get("params") or {})
    headers = session._prepare_headers(options.get("headers"))
    limits = options.get("timeout") or session.timeout
    given = limits, getattr(limits, "total", None), getattr(limits, "sock_read", None)
    timeout = min((one for one in given if one and isinstance(one, int | float)), default=None)
    authorization = headers.get("authorization", "")
    exchange = begin(str(whole_url), _body_of(session, options), authorization, timeout)
    if exchange is None:
        return await send(session, method, url, **options)
    if exchange.planted:
        headers.popall("content-length", None)
        headers.setdefault("content-type", "application/json")
        options |= {"data": exchange.planted, "json": None, "headers": headers}
    if exchange.answer is None:
        try:
            with unwatched():
                response = await send(session, method, url, **options)
        except BaseException as error:
            if status := getattr(error, "status", None):  # under raise_for_status
                exchange.open(status, "", None)
            exchange.end(None if status else break_of(error))
            raise
        exchange.open(response.status, response.headers.get("content-type", ""), None)
        if not exchange.alters:
            _watch(exchange, response)
            return response
        try:
            exchange.alter([await response.read()])
        except BaseException as error:
            exchange.end(break_of(error))
            raise
    return await _answer(exchange, lambda at, **kept: send(session, method, at, **kept), options)


def _body_of(session: Any, options: dict[str, Any]) -> bytes | None:
    body = options.get("data")
    body = session._json_serialize(options.get("json")) if body is None else body
    body = getattr(body, "_value", body)  # of a payload
    if hasattr(body, "getvalue"):
        body = body.getvalue()
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, bytes | bytearray) else None


async def _answer(exchange: Exchange, send: Callable[..., Any], options: dict[str, Any]) -> Any:
    from evalpyramid._models.recording.relay import relay

    aiohttp = sys.modules["aiohttp"]
    if exchange.answer and exchange.answer.status is None:
        await exchange.break_off_async(
            {
                "time-out": aiohttp.ServerTimeoutError("timed out"),
                "connection": aiohttp.ServerDisconnectedError(),
            }
        )
    with relay.answering(exchange) as url, unwatched():
        return await send(url, **{name: options[name] for name in _KEPT_OPTIONS if name in options})


class _NoFlowControl:
    """What a reader asks of its connection. The response's first reader still does that."""

    _reading_paused = False

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def _watch(exchange: Exchange, response: Any) -> None:
    source, loop = response.content, asyncio.get_running_loop()
    limit = source.get_read_buffer_limits()[0]
    given = response.content = sys.modules["aiohttp"].StreamReader(
        _NoFlowControl(), limit, loop=loop
    )

    async def pass_on() -> None:
        try:
            async for chunk in exchange.watch_async(source.iter_any()):
                given.feed_data(chunk)
            given.feed_eof()
        except Exception as error:
            await asyncio.sleep(0)  # a reader drops what it holds once it has an error
            given.set_exception(error)

    def released() -> None:
        if not (source.is_eof() or source.exception()):
            task.cancel()
            with contextlib.suppress(TrialError):
                exchange.end("unfinished")

    task = response.evalpyramid_task = loop.create_task(pass_on())
    if response.connection:
        response.connection.add_callback(released)
