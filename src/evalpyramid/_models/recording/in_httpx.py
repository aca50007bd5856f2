"""Model calls in httpx and httpx2, seen between a client and its transport."""

import asyncio
import contextlib
import functools
import importlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from evalpyramid._models.metering import METERED
from evalpyramid._models.recording.answer import Answer
from evalpyramid._models.recording.exchange import Exchange, begin, break_of, inflate
from evalpyramid._models.recording.recorder import unwatched
from evalpyramid._traces.apis import may_be_model

_FRAMING = (b"content-length", b"transfer-encoding")
_APPLICATIONS = ("ASGITransport", "WSGITransport", "_TestClientTransport")


def transport_for(find: Callable[..., Any], client: Any, url: Any) -> Any:
    transport, is_metered = find(client, url), hasattr(client, METERED)
    if type(transport).__name__ in _APPLICATIONS and not is_metered:
        return transport  # it is the user's own code, whose model calls are seen in their turn
    return _Transport(transport, importlib.import_module(_package_of(find)), is_metered)


def _package_of(function: Callable[..., Any]) -> str:
    return function.__module__.partition(".")[0]


def _is_for_a_model(request: Any) -> bool:
    return request.method == "POST" and may_be_model(request.url.raw_path.decode())


class _Transport:
    """Stands before the client's own for one request."""

    def __init__(self, transport: Any, httpx: Any, is_metered: bool) -> None:
        self._transport = transport
        self._httpx = httpx
        self._is_metered = is_metered

    def _begin(self, request: Any) -> Exchange | None:
        """A body that is still a stream is an upload, which is left alone."""
        if request.method != "POST" or not isinstance(request.stream, self._httpx.ByteStream):
            return None
        authorization = request.headers.get("authorization", "")
        timeout = request.extensions.get("timeout", {}).get("read")
        return begin(
            str(request.url), request.read(), authorization, timeout, is_metered=self._is_metered
        )

    def _to_send(self, request: Any, exchange: Exchange) -> Any:
        if exchange.planted is None:
            return request
        headers = [(k, v) for k, v in request.headers.raw if k.lower() not in _FRAMING]
        given = {"headers": headers, "content": exchange.planted, "extensions": request.extensions}
        return self._httpx.Request(request.method, request.url, **given)

    def handle_request(self, request: Any) -> Any:
        if _is_for_a_model(request):
            request.read()
        if (exchange := self._begin(request)) is None:
            return self._transport.handle_request(request)
        if answer := exchange.answer:
            if answer.status is None:
                exchange.break_off(self._errors)
            return self._response(exchange, answer)
        with self._asking(exchange):
            response = self._transport.handle_request(self._to_send(request, exchange))
        self._open(exchange, response)
        if exchange.alters:
            with contextlib.closing(response):
                return self._response(exchange, exchange.alter(response.stream))
        return self._watched(exchange, response)

    async def handle_async_request(self, request: Any) -> Any:
        if _is_for_a_model(request):
            await request.aread()
        if (exchange := self._begin(request)) is None:
            return await self._transport.handle_async_request(request)
        if answer := exchange.answer:
            await asyncio.sleep(0)  # so that calls that were made together all begin
            if answer.status is None:
                await exchange.break_off_async(self._errors)
            return self._response(exchange, answer)
        with self._asking(exchange):
            response = await self._transport.handle_async_request(self._to_send(request, exchange))
        self._open(exchange, response)
        if exchange.alters:
            async with contextlib.aclosing(response):
                with self._asking(exchange):
                    chunks = [chunk async for chunk in response.stream]
            return self._response(exchange, exchange.alter(chunks))
        return self._watched(exchange, response)

    @contextlib.contextmanager
    def _asking(self, exchange: Exchange) -> Iterator[None]:
        """The transport may be built on another client."""
        try:
            with unwatched():
                yield
        except BaseException as error:
            exchange.end(break_of(error))
            raise

    @property
    def _errors(self) -> dict[str, Exception]:
        httpx = self._httpx
        return {
            "time-out": httpx.ReadTimeout("timed out"),
            "connection": httpx.RemoteProtocolError("peer closed connection"),
        }

    def _open(self, exchange: Exchange, response: Any) -> None:
        encoding = response.headers.get("content-encoding", "identity")

        def decode(raw: bytes) -> bytes:
            if encoding == "gzip":  # of which a client may have left the last bytes unread
                return inflate(raw)
            return bytes(self._httpx.Response(200, headers=response.headers, content=raw).content)

        content_type = response.headers.get("content-type", "")
        exchange.open(
            response.status_code, content_type, None if encoding == "identity" else decode
        )

    def _watched(self, exchange: Exchange, response: Any) -> Any:
        """A new one, since a mock's has been read already."""
        stream = _stream_class(self._httpx, _Watched)(exchange, response.stream)
        return self._httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=stream,
            extensions=response.extensions,
        )

    def _response(self, exchange: Exchange, answer: Answer) -> Any:
        stream = _stream_class(self._httpx, _Given)(exchange, self._errors)
        headers = {"content-type": answer.content_type}
        return self._httpx.Response(answer.status, headers=headers, stream=stream)


@functools.cache
def _stream_class(httpx: Any, own: type) -> Any:
    return type(own.__name__, (own, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Watched:
    """The model's own body."""

    def __init__(self, exchange: Exchange, stream: Any) -> None:
        self._exchange = exchange
        self._stream = stream
        self._chunks: Any = None  # made once, since an SDK may come back to drain what is left

    def __iter__(self) -> Any:
        self._chunks = self._chunks or self._exchange.watch(self._stream)
        return self._chunks

    def __aiter__(self) -> Any:
        self._chunks = self._chunks or self._exchange.watch_async(self._stream)
        return self._chunks

    def close(self) -> None:
        self._stream.close()
        self._exchange.end("unfinished")

    async def aclose(self) -> None:
        await self._stream.aclose()
        self._exchange.end("unfinished")


class _Given:
    """The body of an `Answer`."""

    def __init__(self, exchange: Exchange, errors: dict[str, Exception]) -> None:
        self._exchange = exchange
        self._errors = errors

    def __iter__(self) -> Iterator[bytes]:
        yield self._exchange.answer.body if self._exchange.answer else b""
        self._exchange.break_off(self._errors)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._exchange.answer.body if self._exchange.answer else b""
        await self._exchange.break_off_async(self._errors)
