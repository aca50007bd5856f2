"""The short names of providers, and which key may go to which address."""

import os
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from evalpyramid._errors import Error, StopRun

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Provider:
    """Who serves models, at which address, and through which API."""

    name: str
    url: str | None  # None: there is no usual address
    api: Literal["openai", "anthropic"] = "openai"
    token_cap: str = "max_tokens"  # what its API calls the cap on output
    trims_prompts: bool = False  # it cuts a long prompt instead of refusing it

    @property
    def url_variable(self) -> str:
        return f"{self.name.upper()}_BASE_URL"

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper()}_API_KEY"

    @property
    def hosted(self) -> bool:
        return self.url is not None and urlsplit(self.url).hostname not in _LOOPBACK


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", "https://api.openai.com/v1", token_cap="max_completion_tokens"),
        Provider("anthropic", "https://api.anthropic.com", api="anthropic"),
        Provider("groq", "https://api.groq.com/openai/v1", token_cap="max_completion_tokens"),
        Provider("openrouter", "https://openrouter.ai/api/v1"),
        Provider("ollama", "http://127.0.0.1:11434/v1", trims_prompts=True),
        Provider("vllm", "http://127.0.0.1:8000/v1"),
        Provider("llamacpp", None),
    )
}


def provider_at(host: str | None, default: str) -> str:
    """Whose prices apply at this host."""
    for provider in PROVIDERS.values():
        if provider.hosted and urlsplit(provider.url or "").hostname == host:
            return provider.name
    return default


def check_url(url: object, origin: str) -> None:
    try:
        parts = urlsplit(url) if isinstance(url, str) else None
        usable = parts and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise Error(f"{origin} is {url!r}, but it must be a URL, such as http://127.0.0.1:8080/v1.")


@dataclass(frozen=True, repr=False)
class Endpoint:
    """Variables are read on use, so that a model can be named before they are set."""

    provider: Provider
    base_url: str | None = None
    api_key: str | None = None

    @property
    def url(self) -> str:
        provider = self.provider
        url = self.base_url or os.environ.get(provider.url_variable) or provider.url
        if url is None:
            raise StopRun(
                f"{provider.name}: has no usual address. Set {provider.url_variable}, "
                "for instance to http://127.0.0.1:8080/v1."
            )
        try:
            check_url(url, provider.url_variable)
        except Error as error:
            raise StopRun(str(error)) from None
        return url.rstrip("/")

    @property
    def address(self) -> str:
        """The URL without credentials or query, fit to show."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def place(self) -> str:
        """The address, except that all local ports are one place: they change between runs."""
        return "local" if urlsplit(self.url).hostname in _LOOPBACK else self.address

    @property
    def is_own(self) -> bool:
        """Whether the provider's variables, its key above all, are meant for this address."""
        provider = self.provider
        named = (provider.url, os.environ.get(provider.url_variable))
        origins = [urlsplit(url)[:2] for url in named if url]
        return not provider.hosted or urlsplit(self.url)[:2] in origins

    @property
    def needs_key(self) -> bool:
        return self.provider.hosted and self.url == self.provider.url

    @property
    def key(self) -> str | None:
        return self.api_key or (os.environ.get(self.provider.key_variable) if self.is_own else None)

    @property
    def key_advice(self) -> str:
        variable = self.provider.key_variable
        if self.api_key:
            return "Check the key that was given to this model."
        if self.is_own:
            return f"Set {variable} to a key that may use this model."
        return (
            f"{variable} is not sent to {self.address}. Give that server's key as "
            "ep.model(api_key=...) or, for the run's judge, in EVALPYRAMID_JUDGE_API_KEY."
        )
