"""`ep.meter`. Every client's tokens are counted, so all that it adds is a step for each call."""

from typing import TypeVar

from evalpyramid._errors import Error

Client = TypeVar("Client")

METERED = "evalpyramid_metered"  # on the HTTP client, which copies of an SDK's client share


def meter(client: Client) -> Client:
    """Put this OpenAI or Anthropic client's calls among `trial.steps`, and return it."""
    http = getattr(client, "_client", None)
    if not isinstance(getattr(http, "event_hooks", None), dict):
        raise Error(
            f"meter() was given a {type(client).__name__}, but it takes a client of the openai or "
            "anthropic package, as in ep.meter(OpenAI()). Tokens are counted without it too."
        )
    setattr(http, METERED, True)
    return client
