"""A scripted model on loopback, speaking each API that `model_apis` has.

    with ModelServer("Hello", Reply(status=503), verdict("yes")) as server:
        OpenAI(base_url=server.openai_url, api_key="none")

Replies are given out in order and the last one repeats. A reply is text, a `Reply`, or a function
from the `Request` to either. `server.url` is the address for Gemini, Vertex, Bedrock and Ollama.
"""

import contextlib
import json
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.model_apis import render


def verdict(answer, reason="Scripted."):
    return json.dumps({"reason": reason, "verdict": answer})


@dataclass
class Reply:
    text: str | None = ""
    calls: list = field(default_factory=list)  # tool calls, as (name, arguments)
    finish: str | None = None  # in the API's own words; by default, a normal end
    refusal: str | None = None
    usage: dict | bool = True  # the API's own fields; True: 100 in, 20 out; False: none
    status: int = 200
    body: object = None  # sent as it is: bytes, or anything else as JSON
    headers: dict = field(default_factory=dict)
    gzipped: bool = False
    drip: bool = False  # send a byte now and then, and never finish
    pause: float = 0  # seconds between a stream's events


def error(status, message="Scripted error.", headers=None, **fields):
    return Reply(
        status=status, body={"error": {"message": message, **fields}}, headers=headers or {}
    )


@dataclass
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict

    @property
    def text(self):
        """The system prompt and every message."""
        contents = [self.body.get("system"), *(m.get("content") for m in self.messages)]
        return "\n".join(c if isinstance(c, str) else json.dumps(c) for c in contents if c)

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def results(self):
        """The text of each tool result in the request, whatever its API."""
        return list(_results([self.body.get(key) for key in ("messages", "contents", "input")]))


def _results(value):
    if isinstance(value, list):
        for inner in value:
            yield from _results(inner)
    elif isinstance(value, dict):
        kind = str(value.get("type"))
        if (
            value.get("role") in ("tool", "function") and "content" in value
        ) or kind == "tool_result":
            yield _as_text(value.get("content", ""))
        elif kind.endswith("_call_output"):
            yield _as_text(value["output"])
        elif kind == "function_result":
            yield _as_text(value["result"])
        elif found := value.get("functionResponse") or value.get("function_response"):
            yield _as_text(found["response"])
        elif "toolResult" in value:
            yield _as_text(value["toolResult"]["content"])
        else:
            yield from _results([value.get("content"), value.get("parts")])


def _as_text(result):
    if isinstance(result, list):
        return "\n".join(_as_text(part.get("text", part.get("json", part))) for part in result)
    return result if isinstance(result, str) else json.dumps(result)


class ModelServer:
    def __init__(self, *replies):
        self.requests = []
        self.script(*replies or [verdict("yes")])
        self.closed = threading.Event()
        self._guard = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = self.anthropic_url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = self.anthropic_url + "/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        self._replies = list(replies)

    def point_sdks_here(self, monkeypatch):
        monkeypatch.setenv("OPENAI_BASE_URL", self.openai_url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", self.anthropic_url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-key")

    def reply_to(self, request):
        with self._guard:
            self.requests.append(request)
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._http.shutdown()
        self._http.server_close()


@pytest.fixture
def model_server(monkeypatch):
    """A server that says yes until told otherwise, with both SDKs' variables pointing at it."""
    with ModelServer() as server:
        server.point_sdks_here(monkeypatch)
        yield server


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        reply = self.server.owner.reply_to(request)
        if reply.body is None:
            kind, content = render(request, reply)
        else:
            raw = isinstance(reply.body, bytes)
            kind, content = (
                "application/json",
                reply.body if raw else json.dumps(reply.body).encode(),
            )
        with contextlib.suppress(ConnectionError):  # the client gave up
            self._send(reply, kind, content)

    def _send(self, reply, kind, content):
        is_chunked = isinstance(content, list) and not reply.drip
        pieces = content if isinstance(content, list) else [content]
        # A connection that was kept would go on being served after the server has stopped.
        headers = {"content-type": kind, "connection": "close"}
        if reply.gzipped:
            pieces, headers["content-encoding"] = _gzipped(pieces), "gzip"
        if is_chunked:
            headers["transfer-encoding"] = "chunked"
        elif not reply.drip:
            headers["content-length"] = str(sum(map(len, pieces)))
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        while reply.drip and not self.server.owner.closed.wait(0.02):
            self.wfile.write(b" ")
        for number, piece in enumerate(pieces):
            if number and reply.pause:
                self.server.owner.closed.wait(reply.pause)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def _gzipped(pieces):
    packer = zlib.compressobj(wbits=31)
    packed = [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces]
    return [*packed[:-1], packed[-1] + packer.flush()]
