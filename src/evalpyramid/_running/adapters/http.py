"""Agents behind HTTP: any JSON API, or an OpenAI-compatible endpoint."""

import contextlib
import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from evalpyramid._errors import Error, TrialError
from evalpyramid._models.opening import opener_for
from evalpyramid._models.providers import check_url, provider_at
from evalpyramid._models.recording.recorder import current_recorder, unwatched
from evalpyramid._models.usage import billed_usage, field
from evalpyramid._records.describe import shorten
from evalpyramid._records.loose import count
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, as_text, encode
from evalpyramid._running.adapters import templates
from evalpyramid._running.dialogue import MAX_REPLY_BYTES, Stream
from evalpyramid._running.live import LiveTrial, live_trial
from evalpyramid._running.serving import call_tool
from evalpyramid._settings import TEXT, validate

# A 500 is the service's own crash, which must never be retried.
_OUTAGES = frozenset({429, 498, 502, 503, 504, 529})
_CHAT_PATH = "/chat/completions"
_KEPT_IN_URL = "%/:?#[]@!$&'()*+,;={}"


def http_agent(
    url: str,
    /,
    *,
    model: str | None = None,
    body: Any = None,
    reply: str | Callable[[Any], Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Callable[..., Any]:
    """An agent that is a service. Each turn is a POST of JSON.

    Args:
        url: It may hold placeholders such as `{conversation_id}`, and so may `body` and `headers`.
        model: Speak OpenAI's Chat Completions, and ask for this model. `url` is then the base URL.
        body: What to send; by default, every placeholder under its own name. With `model`, further
            fields for the request.
        reply: Where the reply is in the response, as "choices.0.text", or a function of the
            response. By default it is under "reply", or is the whole response if that is not JSON.
        headers: Such as `Authorization`. No key is taken from the environment.
    """
    redactor.learn("URL", url, "a key in the {} of ep.http_agent")
    check_url(url, "The URL of ep.http_agent")
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise Error("The URL of ep.http_agent holds a password. Send it in headers= instead.")
    validate("model of ep.http_agent", model, TEXT)
    if not callable(reply):
        validate("reply of ep.http_agent", reply, TEXT)
    templates.checked(url, "The URL")
    sent = templates.checked(templates.text_mapping(headers, "headers"), "headers")
    body = templates.checked(body, "body")
    redactor.learn("body", [sent, body], "the {} given to ep.http_agent")
    if model is None:
        if body is None:
            body = templates.BY_DEFAULT
        elif not {"message", "history"} & {*templates.names_in(url, sent, body)}:
            raise Error('body never sends the message. Add it, as body={"text": "{message}"}.')
        return _JsonAgent(url, sent, body, reply)
    if reply is not None or not isinstance(body, dict | None):
        raise Error("With model=, leave out reply=, and give body= only as a dict of more fields.")
    path = parts.path.rstrip("/").removesuffix(_CHAT_PATH) + _CHAT_PATH
    return _ChatAgent(parts._replace(path=path).geturl(), sent, {**(body or {}), "model": model})


class _HttpAgent:
    """Public attributes make the fingerprint, so they hold no key."""

    runs_elsewhere = True
    is_a_model = False  # what answers is the agent, whose own requests are its model calls

    def __init__(self, url: str, headers: dict[str, str], body: Json, *also: str) -> None:
        parts = urlsplit(url)
        self.__name__ = parts.netloc + parts.path
        query = dict(parse_qsl(parts.query))
        self.request = templates.without_secrets([self.__name__, query, headers, body])
        self._url, self._headers, self._body = quote(url, safe=_KEPT_IN_URL), headers, body
        self._names = templates.names_in(url, headers, body)
        self.__signature__ = templates.signature_of({*self._names, *also})

    @property
    def has_the_folder(self) -> bool:
        return "folder" in self._names

    def _post(self, body: Json, values: Mapping[str, Any], live: LiveTrial) -> str:
        url = templates.fill_text(self._url, values, lambda text: quote(text, safe=""))
        headers = {name: templates.fill_text(text, values) for name, text in self._headers.items()}
        sent = {"Content-Type": "application/json", "User-Agent": "evalpyramid", **headers}
        request = urllib.request.Request(url, json.dumps(body).encode(), sent)
        patience = max(live.log.deadline - time.perf_counter(), 0) + 1
        if self.is_a_model and (recorder := current_recorder.get()) and recorder.playback:
            recorder.playback.go_live("the service under test, which may have changed")
        try:
            with (
                contextlib.nullcontext() if self.is_a_model else unwatched(),
                opener_for(url).open(request, timeout=patience) as response,
            ):
                text = self._read(response, live)
        except urllib.error.URLError as error:
            message = f"{self.__name__} could not be reached ({error.reason}). Is it running?"
            raise TrialError(message, who="provider") from None
        except (OSError, http.client.HTTPException) as error:
            raise self._error(f"broke off its answer ({error!r}).") from None
        except ValueError:  # its message would show the header's value
            message = f"A header for {self.__name__} has a line break, or text outside Latin-1."
            raise TrialError(message, who="environment") from None
        if not 200 <= response.status < 300:
            detail = response.headers.get("Location") or shorten(text.strip(), 500)
            who = "provider" if response.status in _OUTAGES else "agent"
            raise TrialError(f"{self.__name__} answered HTTP {response.status}: {detail}", who=who)
        return text

    def _read(self, response: Any, live: LiveTrial) -> str:
        """Piece by piece, since no socket time-out ends a server that drips bytes."""
        content = bytearray()
        while not live.log.has_ended and (piece := response.read1(2**16)):
            content += piece
            if len(content) > MAX_REPLY_BYTES:
                raise self._error(f"sent more than {MAX_REPLY_BYTES >> 20} MB.")
        if response.length:
            raise http.client.IncompleteRead(bytes(content), response.length)
        try:
            return content.decode(response.headers.get_content_charset("utf-8"), "replace")
        except LookupError:
            return content.decode(errors="replace")

    def _error(self, what: str) -> TrialError:
        return TrialError(f"{self.__name__} {what}", who="agent")

    def __repr__(self) -> str:
        return f"http_agent({self.__name__!r})"


def _parse(text: str) -> Json:
    """Ellipsis if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return ...


class _JsonAgent(_HttpAgent):
    """A service that takes any JSON, and has the reply somewhere in its response."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        body: Json,
        reply: str | Callable[[Any], Any] | None,
    ) -> None:
        super().__init__(url, headers, body)
        self.reply = reply

    def __call__(self, **values: Any) -> Any:
        live = live_trial("ep.http_agent")
        values |= live.placeholders
        text = self._post(templates.fill(self._body, values), values, live)
        data = _parse(text)
        if callable(self.reply):
            return self.reply(text if data is ... else data)
        if self.reply is not None:
            return self._find(self.reply, data, text)
        if not isinstance(data, dict | list):
            return data if isinstance(data, str) else text
        reply, events = self._find("reply", data, text), field(data, "events")
        Stream(live.account).read(iter(events if isinstance(events, list) else ()))
        return reply

    def _find(self, path: str, data: Json, text: str) -> Json:
        try:
            for step in path.split("."):
                data = data[int(step) if isinstance(data, list) else step]
        except (LookupError, TypeError, ValueError):
            raise self._error(
                f"answered with no {path!r}: {shorten(text, 500)}\n"
                'Say where the reply is, as reply="output.text".'
            ) from None
        return data


class _ChatAgent(_HttpAgent):
    """Unless the service is told where the tools are served, it is offered them in the request."""

    def __init__(self, url: str, headers: dict[str, str], body: Json) -> None:
        super().__init__(url, headers, body, "message", "history")
        if body.get("stream"):
            raise Error("ep.http_agent reads whole responses. Take 'stream' out of body=.")
        self._offers_tools = {"tools_url", "mcp_url"}.isdisjoint(self._names)

    @property
    def is_a_model(self) -> bool:  # type: ignore[override]
        return self._offers_tools and "model_url" not in self._names

    def __call__(self, **values: Any) -> Any:
        live = live_trial("ep.http_agent")
        values |= live.placeholders
        body = templates.fill(self._body, values)
        said = [*values["history"], {"role": "user", "content": values["message"]}]
        body["messages"] = [
            *body.get("messages", []),
            *({**one, "content": as_text(encode(one["content"] or ""))} for one in said),
        ]
        if self._offers_tools and len(live.tools):
            live.handed_tools = True
            body["tools"] = [_offer(tool) for tool in live.tools]
        while not live.log.has_ended:
            answer = self._ask(body, values, live)
            calls = answer.get("tool_calls")
            if not (calls and isinstance(calls, list) and self._offers_tools):
                return answer.get("content") or answer.get("refusal") or ""
            body["messages"] += [answer, *(_result(call, live) for call in calls)]
        return None

    def _ask(self, body: Json, values: Mapping[str, Any], live: LiveTrial) -> dict[str, Json]:
        text = self._post(body, values, live)
        data = _parse(text)
        answer = field(data, "choices", 0, "message")
        if not isinstance(answer, dict):
            # A gateway that has already said 200 can only put its status in the body.
            who = "provider" if count(field(data, "error", "code")) in _OUTAGES else "agent"
            message = f"{self.__name__} answered with no chat completion: {shorten(text, 500)}"
            raise TrialError(message, who=who)
        model = str(field(data, "model") or body["model"])
        live.account.tell_usage(billed_usage(field(data, "usage"), model, provider_at(self._url)))
        live.account.add_step("model", model)
        return {name: value for name, value in answer.items() if value is not None}


def _offer(tool: Any) -> Json:
    about = {"name": tool.__name__, "description": tool.__doc__, "parameters": tool.schema}
    return {"type": "function", "function": about}


def _result(call: Json, live: LiveTrial) -> Json:
    name, arguments = field(call, "function", "name"), field(call, "function", "arguments")
    answer = call_tool(live, str(name), arguments or None)
    result = answer.result if answer.error is None else {"error": answer.error}
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": as_text(encode(result))}
