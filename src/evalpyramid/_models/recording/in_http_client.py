"""Model calls in http.client, and so in requests, botocore and urllib, seen at the socket."""

import http.client
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evalpyramid._models.recording.exchange import Exchange, begin, break_of, inflate
from evalpyramid._traces.apis import may_be_model

_LENGTH = re.compile(rb"(?im)^content-length: *(\d+)")
_CHUNKED = re.compile(rb"(?im)^transfer-encoding: *chunked")
_EXPECTS = re.compile(rb"(?im)^expect:")
_LONGEST_HELD = 5_000_000  # bytes, at a path that is not known to be a model's
_FRAMING = re.compile(rb"(?i)\r\n(?:content-length|transfer-encoding):[^\r]*")
_AUTHORIZATION = re.compile(rb"(?im)^authorization: *(\S+)")
_LAST_CHUNK = b"0\r\n\r\n"
_READ_AT_ONCE = 2**16


def put_request(
    put: Callable[..., None], connection: Any, method: str, url: str, *args: Any, **kwargs: Any
) -> None:
    if isinstance(connection.sock, _Socket):  # its request was never finished
        connection.sock = connection.sock.real
    put(connection, method, url, *args, **kwargs)
    if method == "POST":
        connection.sock = _Socket(connection, url)


class _Socket:
    """Stands for a connection's socket, from its request until its response is asked for."""

    def __init__(self, connection: Any, target: str) -> None:
        self.real = connection.sock
        self._connection = connection
        host, port = connection._tunnel_host or connection.host, connection._tunnel_port
        scheme = "https" if connection.default_port == 443 else "http"
        origin = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port or connection.port}"
        self._url = origin + target if target.startswith("/") else target
        self._sent = bytearray()
        self._exchange: Exchange | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name) if self.real else lambda *_: None

    def sendall(self, data: bytes) -> None:
        self._sent += data
        if (body := _body_of(self._sent)) is None and not self._is_an_upload():
            return
        connection = self._connection
        connection.sock = self.real
        exchange = self._exchange = None if body is None else self._begin(body)
        if not (exchange and exchange.answer):
            try:
                if connection.sock is None:
                    connection.connect()
                connection.sock.sendall(self._sent)
            except BaseException as error:
                if exchange:
                    exchange.end(break_of(error))
                raise
        if exchange:
            self.real, connection.sock = connection.sock, self

    def _begin(self, body: bytes) -> Exchange | None:
        head = self._sent[: self._sent.find(b"\r\n\r\n")]
        scheme = _AUTHORIZATION.search(head)
        exchange = begin(
            self._url, body, scheme[1].decode("latin-1") if scheme else "", self._connection.timeout
        )
        if exchange and (planted := exchange.planted):
            length = b"\r\nContent-Length: %d\r\n\r\n" % len(planted)
            self._sent = bytearray(_FRAMING.sub(b"", head) + length + planted)
        return exchange

    def _is_an_upload(self) -> bool:
        """Then it goes on as it is written."""
        head = self._sent.partition(b"\r\n\r\n")[0]
        length = _LENGTH.search(head)
        is_long = _CHUNKED.search(head) or (length and int(length[1]) > _LONGEST_HELD)
        return bool(_EXPECTS.search(head) or (is_long and not may_be_model(self._url)))

    def makefile(self, *how: Any) -> Any:
        exchange, connection = self._exchange, self._connection
        connection.sock = self.real
        if exchange is None:  # it has sent less than its length
            connection.send(self._sent)
            return connection.sock.makefile(*how)
        if exchange.answer:
            return io.BufferedReader(_Reader(answered(exchange), None, exchange))
        response = http.client.HTTPResponse(self.real, method="POST")

        def ask() -> http.client.HTTPResponse:
            response.begin()
            return response

        return io.BufferedReader(_Reader(passed_on(exchange, ask), response, exchange))


def _body_of(sent: bytearray) -> bytes | None:
    """None until the request is whole."""
    if (end := sent.find(b"\r\n\r\n")) < 0:
        return None
    head = bytes(sent[:end])
    if _CHUNKED.search(head):
        is_whole = sent.endswith(b"\r\n" + _LAST_CHUNK)
        return read_chunks(io.BytesIO(sent[end + 4 :])) if is_whole else None
    length = _LENGTH.search(head)
    return (
        bytes(sent[end + 4 :]) if len(sent) - end - 4 >= int(length[1] if length else 0) else None
    )


def read_chunks(file: io.BufferedIOBase) -> bytes:
    body = bytearray()
    while size := int(file.readline().partition(b";")[0], 16):
        body += file.read(size + 2)[:size]
    file.readline()
    return bytes(body)


class _Reader(io.RawIOBase):
    """A response's bytes, each given as soon as it is there."""

    def __init__(
        self, pieces: Iterator[bytes], response: io.IOBase | None, exchange: Exchange
    ) -> None:
        self._pieces = pieces
        self._response = response
        self._exchange = exchange
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._pieces, b""))
        given, self._left = left[: len(buffer)], left[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

    def close(self) -> None:
        if self._response and not self.closed:
            # A client that has the whole length does not read on to find the end.
            is_whole = getattr(self._response, "length", None) == 0
            self._response.close()
            self._exchange.end(None if is_whole else "unfinished")
        super().close()


def answered(exchange: Exchange) -> Iterator[bytes]:
    """Its `answer`, as HTTP."""
    answer = exchange.answer
    assert answer is not None
    if answer.status:
        # botocore takes a stream that is shorter than its length as whole, but not a missing chunk.
        length = "Content-Length", str(len(answer.body))
        framing = ("Transfer-Encoding", "chunked") if answer.broke else length
        headers = [("Content-Type", answer.content_type), framing]
        yield _head(answer.status, http.client.responses.get(answer.status, ""), headers)
        if answer.body:
            yield _as_chunk(answer.body) if answer.broke else answer.body
    exchange.break_off({"time-out": TimeoutError("timed out")})


def passed_on(
    exchange: Exchange | None, ask: Callable[[], http.client.HTTPResponse]
) -> Iterator[bytes]:
    """A server's response as HTTP again, framed as it was."""
    try:
        response = ask()
    except BaseException as error:
        if exchange:
            exchange.end(break_of(error))
        raise
    chunks = _chunks(response)
    if exchange:
        exchange.open(response.status, response.getheader("content-type", ""), _decoder(response))
        if exchange.alters:
            exchange.alter(chunks)
            yield from answered(exchange)
            return
        chunks = exchange.watch(chunks)
    yield _head(response.status, response.reason, response.getheaders(), response.version)
    if response.chunked:
        yield from map(_as_chunk, chunks)
        yield _LAST_CHUNK
    else:
        yield from chunks


def _as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read1(_READ_AT_ONCE):
        yield chunk
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def _decoder(response: http.client.HTTPResponse) -> Callable[[bytes], bytes] | None:
    encoding = response.getheader("content-encoding", "identity")
    if encoding in ("identity", "gzip", "deflate"):
        return None if encoding == "identity" else inflate
    # Only urllib3 asks for any other.
    headers = {"content-encoding": encoding}
    return lambda raw: sys.modules["urllib3"].HTTPResponse(io.BytesIO(raw), headers).data


def _head(status: int, reason: str, headers: Iterable[tuple[str, str]], version: int = 11) -> bytes:
    lines = [f"HTTP/1.{version % 10} {status} {reason}", *(f"{k}: {v}" for k, v in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1", "replace")
