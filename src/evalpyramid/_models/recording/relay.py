"""The loopback server through which another process reaches its model."""

import base64
import contextlib
import contextvars
import functools
import http.client
import json
import os
import re
import secrets
import socket
import socketserver
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from evalpyramid._errors import TrialError
from evalpyramid._models.opening import opener_for
from evalpyramid._models.recording.exchange import Exchange, begin_relayed, relay_origins
from evalpyramid._models.recording.in_http_client import answered, passed_on, read_chunks
from evalpyramid._models.recording.recorder import MAX_RECORDING, Recorder, unwatched
from evalpyramid._threads import pool, renew_after_fork


class _Sdk(NamedTuple):
    """The variables that a provider's SDKs read, and where they go if none is set."""

    urls: tuple[str, ...]
    keys: tuple[str, ...]
    url: str | None


_SDKS = {
    "openai": _Sdk(
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",), "https://api.openai.com/v1"
    ),
    "anthropic": _Sdk(
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "https://api.anthropic.com",
    ),
    "gemini": _Sdk(
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com",
    ),
    "groq": _Sdk(("GROQ_BASE_URL",), ("GROQ_API_KEY",), "https://api.groq.com"),
    "ollama": _Sdk(("OLLAMA_HOST",), (), "http://127.0.0.1:11434"),
    "azure": _Sdk(("AZURE_OPENAI_ENDPOINT",), (), None),
    "vertex": _Sdk(("ANTHROPIC_VERTEX_BASE_URL",), (), None),
    "vertex-gemini": _Sdk(("GOOGLE_VERTEX_BASE_URL",), (), None),
    # A request that is signed for the relay's address is refused by AWS, so it has no default.
    "bedrock": _Sdk(("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"), (), None),
}
_ANOTHER_MODEL = re.compile(
    r"(\w+_)?(OPENAI|ANTHROPIC|GEMINI|GROQ|OLLAMA|DEEPSEEK|XAI|MISTRAL|OPENROUTER|TOGETHER|CEREBRAS"
    r"|FIREWORKS|\w*LLM|MODEL)_(BASE_URL|API_BASE|ENDPOINT|URL)"
)
_ANY = "model"  # in place of a provider's name: the request's path says whose it is
# The first that fits. A request carries its provider's key, so it must not go to another.
_BY_PATH = {
    "^/api/": _SDKS["ollama"],
    "^/model/": _SDKS["bedrock"],
    "^/openai/": _Sdk(_SDKS["azure"].urls + _SDKS["groq"].urls, (), None),
    "/publishers/anthropic/": _SDKS["vertex"],
    "/publishers/|/locations/": _SDKS["vertex-gemini"],
    r"^/v1(beta|alpha)/|:\w*(Contents?|Tokens)\b": _SDKS["gemini"],
    "^(/v1)?/messages": _SDKS["anthropic"],
    "": _SDKS["openai"],
}
_NOT_PASSED_ON = {
    "host",
    "connection",
    "keep-alive",
    "accept-encoding",
    "transfer-encoding",
    "expect",
}
_ENDED = "This trial has ended, or there never was one at this address."


class Relayed:
    """One trial's part of the relay."""

    def __init__(self, recorder: Recorder, address: str) -> None:
        self.recorder = recorder
        self.url = f"{address}/{_ANY}"
        self._address = address
        self._upstreams: list[str] = []

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """What points a program's SDKs here, given the variables that it is to have.

        A provider of which nothing is said is left alone: the program may have an address for it
        in a file of its own, which a variable would override.
        """
        pointed = {}
        for sdk in _SDKS.values():
            usual = _first_of(sdk, given) or _first_of(sdk, os.environ)
            if any(key in given for key in sdk.keys) or self.recorder.is_offline:
                usual = usual or sdk.url
            for name in sdk.urls:
                if (url := given.get(name) or usual) and not url.startswith(self._address):
                    pointed[name] = self._pointed(url)
        for name, url in given.items():
            is_a_url = url.startswith(("http://", "https://")) and not url.startswith(self._address)
            if is_a_url and name not in pointed and _ANOTHER_MODEL.fullmatch(name):
                pointed[name] = self._pointed(url)
        return pointed

    def _pointed(self, url: str) -> str:
        self._upstreams.append(_whole(url))
        return f"{self._address}/{len(self._upstreams) - 1}"

    def upstream(self, name: str, path: str) -> str:
        if name != _ANY:
            return self._upstreams[int(name)] + path
        sdk = next(sdk for pattern, sdk in _BY_PATH.items() if re.search(pattern, path))
        if not (url := _first_of(sdk, os.environ) or sdk.url):
            names = " or ".join(sdk.urls)
            raise LookupError(f"This API has no usual address. Set {names} where pytest runs.")
        base = _whole(url)
        if sdk is _SDKS["anthropic"]:
            return f"{base}/v1{path.removeprefix('/v1')}"
        return base + (path.removeprefix("/v1") if sdk is _SDKS["openai"] else path)


def _first_of(sdk: _Sdk, variables: Mapping[str, str]) -> str | None:
    return next(filter(None, map(variables.get, sdk.urls)), None)


def _whole(url: str) -> str:
    """Ollama's variable may have only a host."""
    is_bare = "://" not in url
    return f"http://{url}{'' if ':' in url else ':11434'}" if is_bare else url.rstrip("/")


class _Handler(BaseHTTPRequestHandler):
    """One connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with unwatched(), contextlib.suppress(OSError, http.client.HTTPException, ValueError):
            super().handle()

    def _relay(self) -> None:
        _, token, name, *_ = *re.split("[/?]", self.path), "", ""
        found, length = relay.find(token), int(self.headers.get("content-length") or 0)
        self.close_connection = True
        if found is None or not 0 <= length <= MAX_RECORDING:
            if isinstance(found, Relayed):
                found.recorder.has_room(length)
            return self._refuse(413 if found else 404, "It is too large." if found else _ENDED)
        is_chunked = "chunked" in self.headers.get("transfer-encoding", "")
        sent = read_chunks(self.rfile) if is_chunked else self.rfile.read(length)
        if isinstance(found, Exchange):
            return self._write(answered(found), None)
        try:
            url = found.upstream(name, self.path.removeprefix(f"/{token}/{name}"))
            is_post = self.command == "POST"
            authorization = self.headers.get("authorization", "")
            exchange = begin_relayed(found.recorder, url, sent, authorization) if is_post else None
            if exchange and exchange.planted:
                sent = exchange.planted
                del self.headers["content-length"]
            if exchange and exchange.answer:
                return self._write(answered(exchange), None)
            with contextlib.ExitStack() as opened:
                self._write(passed_on(exchange, lambda: self._ask(url, sent, opened)), exchange)
        except (TrialError, LookupError) as error:
            self._refuse(400, str(error))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def _ask(self, url: str, sent: bytes, opened: contextlib.ExitStack) -> Any:
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _NOT_PASSED_ON}
        if (parts := urlsplit(url)).password:
            login, _, host = parts.netloc.rpartition("@")
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
            url = parts._replace(netloc=host).geturl()
        request = urllib.request.Request(url, sent or None, headers, method=self.command)
        response = opened.enter_context(_opener(parts.scheme, parts.netloc).open(request))
        response.reason = http.client.responses.get(response.status, "")
        del response.headers["connection"]
        return response

    def _write(self, pieces: Iterator[bytes], exchange: Exchange | None) -> None:
        has_begun = False
        try:
            for piece in pieces:
                if not has_begun and self._has_left():
                    return
                if not has_begun:
                    piece = piece.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
                has_begun = True
                self.wfile.write(piece)
        except (OSError, TrialError) as error:
            if not has_begun and not isinstance(error, TrialError):
                is_late = isinstance(error, TimeoutError)
                self._refuse(504 if is_late else 502, f"The model gave no answer ({error}).")
        finally:
            if exchange:
                if not (has_begun or exchange.answer):
                    exchange.call.status = None
                exchange.end("unfinished")

    def _has_left(self) -> bool:
        """The client has given up, as at its own time-out."""
        self.connection.setblocking(False)  # select() takes no descriptor past 1,023
        try:
            return not self.connection.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        finally:
            self.connection.setblocking(True)

    def _refuse(self, status: int, message: str) -> None:
        body = json.dumps({"error": {"message": f"evalpyramid's relay: {message}"}}).encode()
        self.send_response_only(status)
        for header in ("Content-Type", "application/json"), ("Content-Length", str(len(body))):
            self.send_header(*header)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """A request's path has the trial's token."""


@functools.lru_cache(maxsize=32)
def _opener(scheme: str, netloc: str) -> urllib.request.OpenerDirector:
    return opener_for(f"{scheme}://{netloc}")


class _Server(socketserver.TCPServer):
    """Serves each connection on a thread of our pool."""

    request_queue_size = 256

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                self.finish_request(request, client_address)
            finally:
                self.shutdown_request(request)

        pool.start(serve)


class _Relay:
    """One server for this process, started on first use. It finds a trial by its token."""

    def __init__(self) -> None:
        self._origin: str | None = None
        self._by_token: dict[str, Relayed | Exchange] = {}
        self._lock = threading.Lock()

    def find(self, token: str) -> Relayed | Exchange | None:
        return self._by_token.get(token)

    def _new_token(self) -> str:
        with self._lock:
            if self._origin is None:
                server = _Server(("127.0.0.1", 0), _Handler)
                name = "evalpyramid-relay"
                thread = threading.Thread(target=server.serve_forever, name=name, daemon=True)
                contextvars.Context().run(thread.start)
                self._origin = f"http://127.0.0.1:{server.server_address[1]}"
                relay_origins.append(f"{self._origin}/")
        return secrets.token_hex(16)

    def serve(self, recorder: Recorder, on_end: Callable[[Callable[[], object]], None]) -> Relayed:
        token = self._new_token()
        relayed = self._by_token[token] = Relayed(recorder, f"{self._origin}/{token}")
        on_end(lambda: self._by_token.pop(token))
        return relayed

    @contextlib.contextmanager
    def answering(self, exchange: Exchange) -> Iterator[str]:
        """An address that gives its `answer`."""
        self._by_token[token := self._new_token()] = exchange
        try:
            yield f"{self._origin}/{token}"
        finally:
            del self._by_token[token]


relay = _Relay()
renew_after_fork(relay)
