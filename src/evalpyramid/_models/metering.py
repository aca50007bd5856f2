"""Counting an agent's tokens by watching the responses that its SDK client receives.

The hook sits on the HTTP client under the SDK. So it sees every way of calling (streams, parse
helpers, raw responses, copies made by `with_options`), and changes nothing that is sent or read.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

from evalpyramid._errors import Error
from evalpyramid._models.providers import provider_at
from evalpyramid._models.usage import billed_usage, field
from evalpyramid._records.account import Account, current_account
from evalpyramid._records.evidence import Usage
from evalpyramid._records.values import Json

Client = TypeVar("Client")

_MODEL_REQUEST = re.compile(r"(?!.*/threads/).*/(completions|responses|messages|embeddings)/?")


def meter(client: Client) -> Client:
    """Count this OpenAI or Anthropic client's tokens towards the trial that uses it.

    Returns the same client. Outside a trial it behaves as before.
    """
    http = getattr(client, "_client", None)
    hooks = getattr(http, "event_hooks", None)
    if not isinstance(hooks, dict):
        raise Error(
            f"meter() was given a {type(client).__name__}, but it takes a client of the openai or "
            "anthropic package, as in ep.meter(OpenAI()). Pass that client on to your framework."
        )
    hook = _watch_async if hasattr(http, "aclose") else _watch
    if hook not in hooks["response"]:
        hooks["response"].insert(0, hook)
    return client


def _watch(response: Any) -> None:
    if reading := _start_reading(response):
        read = response.iter_bytes

        def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            del response.iter_bytes
            for chunk in read(*args, **kwargs):
                reading.feed(chunk)
                yield chunk
            reading.end()

        response.iter_bytes = iter_bytes


async def _watch_async(response: Any) -> None:
    if reading := _start_reading(response):
        read = response.aiter_bytes

        async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            chunks = read(*args, **kwargs)
            try:
                async for chunk in chunks:
                    reading.feed(chunk)
                    yield chunk
            finally:
                await chunks.aclose()
            reading.end()

        response.aiter_bytes = aiter_bytes


def _start_reading(response: Any) -> "_MeteredResponse | None":
    account, request = current_account.get(), response.request
    route = _MODEL_REQUEST.fullmatch(request.url.path)
    if account and route and request.method == "POST" and response.is_success:
        return _MeteredResponse(account, response, route[1])
    return None


def _parse(data: bytes) -> Json:
    try:
        return json.loads(data)
    except ValueError:
        return None


class _MeteredResponse:
    """One response. It is on the account from the start, so a stream left unread is unknown."""

    def __init__(self, account: Account, response: Any, route: str) -> None:
        self._account = account
        self._route = route
        self._streamed = "event-stream" in response.headers.get("content-type", "")
        self._pending = bytearray()
        self._counts: dict[str, Json] = {}
        self._provider = provider_at(str(response.request.url))
        asked = field(_parse(getattr(response.request, "_content", b"")), "model")
        self._usage = Usage(asked if isinstance(asked, str) else None, self._provider)
        account.add_usage(self._usage)
        account.add_step("model", self._usage.model)

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._take(line)

    def end(self) -> None:
        self._take(self._pending)

    def _take(self, data: bytearray) -> None:
        if b'"usage"' not in data or self._account.closed:
            return
        event = _parse(bytes(data).removeprefix(b"data:"))
        body = field(event, "response") or field(event, "message") or event
        counts = field(body, "usage")
        if not isinstance(counts, dict):
            return
        self._counts |= {name: count for name, count in counts.items() if count is not None}
        if field(event, "type") == "message_start":
            self._counts.pop("output_tokens", None)  # only a beginning; the total comes last
        if self._route == "embeddings":
            self._counts["completion_tokens"] = 0
        served = field(body, "model")
        model = served if served and isinstance(served, str) else self._usage.model
        vars(self._usage).update(vars(billed_usage(self._counts, model, self._provider)))
