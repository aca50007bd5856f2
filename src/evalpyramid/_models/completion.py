"""What goes to a model and what comes back, whichever backend carries it."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypedDict

from evalpyramid._errors import Error
from evalpyramid._records.evidence import Usage
from evalpyramid._records.values import Json

Notify: TypeAlias = Callable[[str], None]
Finish: TypeAlias = Literal["complete", "truncated", "refused", "interrupted"]

_TAGS = "think|thinking|reasoning"
_TAG_OR_OBJECT = re.compile(rf'(?P<close></({_TAGS})>)|(?P<open><({_TAGS})>)|\{{(?=\s*")', re.I)


class Message(TypedDict):
    """One message of a prompt."""

    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Completion:
    """A model's answer, and what it used."""

    text: str  # without reasoning that the server sent in a field of its own
    usage: list[Usage]  # never empty and not yet priced; a function may make several requests
    finish: Finish = "complete"


class ModelError(Error):
    """One request failed for good. An `outage` is the provider's fault, not the request's."""

    def __init__(self, message: str, *, outage: bool = False) -> None:
        super().__init__(message)
        self.outage = outage


class RequestFailed(Exception):
    """One attempt failed. `status` is None if no HTTP answer came."""

    def __init__(
        self, detail: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(detail if status is None else f"HTTP {status}: {detail}")
        self.status = status
        self.retry_after = retry_after


class Backend(Protocol):
    """What carries a request to a model."""

    @property
    def address(self) -> str:
        """Where requests go. Models at one address share its waits."""

    @property
    def identity(self) -> Json:
        """What tells this model from another of the same name."""

    @property
    def key_advice(self) -> str:
        """How to give it a key."""

    def prepare(self) -> None:
        """Do the slow or failing part of starting up, before any clock runs."""

    def send(self, messages: Sequence[Message], schema: Json) -> Completion:
        """One attempt."""


def without_reasoning(text: str, *, keep_unclosed: bool = False) -> str:
    """What a model wrote outside its reasoning tags. A tag inside a JSON object is only text.

    With `keep_unclosed`, reasoning that never ends stays, for the caller to refuse.
    """
    said, start, position = "", 0, 0  # `start` is where the present stretch began
    reasoning = False
    while found := _TAG_OR_OBJECT.search(text, position):
        position = found.end()
        if found["close"]:
            # With no opening tag, the chat template wrote it, so all so far was reasoning.
            said, start, reasoning = said if reasoning else "", position, False
        elif found["open"] and not reasoning:
            said, start, reasoning = said + text[start : found.start()], found.start(), True
        elif not found["open"]:
            with contextlib.suppress(ValueError, RecursionError):
                position = json.JSONDecoder(strict=False).raw_decode(text, found.start())[1]
    return said if reasoning and not keep_unclosed else said + text[start:]
