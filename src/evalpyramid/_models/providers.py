"""The short names of providers, whose prices apply at an address, and which key may go there."""

import functools
import os
import re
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


# Hosts with list prices, under the names that genai-prices has for their owners.
_HOSTS = {
    "openai": r"(.+\.)?api\.openai\.com",
    "anthropic": r"api\.anthropic\.com|claude\.googleapis\.com",
    "groq": r"api\.groq\.com",
    "openrouter": r"(.+\.)?openrouter\.ai",
    "google": r"(generativelanguage|(.+-)?aiplatform(\..+)?)\.googleapis\.com",
    "aws": r"(.+\.)?bedrock-(runtime|mantle)(-fips)?\.[\w-]+\.((vpce\.)?amazonaws\.com|api\.aws)",
    "azure": r".+\.(openai|cognitiveservices|api\.cognitive|services\.ai)\.(azure|microsoft)\.com",
    "cerebras": r"api\.cerebras\.ai",
    "cohere": r"api\.cohere\.(ai|com)",
    "deepseek": r"api\.deepseek\.com",
    "fireworks": r"api\.fireworks\.ai",
    "minimax": r"api\.minimaxi?\.(com|io)",
    "mistral": r"api\.mistral\.ai",
    "moonshotai": r"api\.moonshot\.(ai|cn)",
    "novita": r"api\.novita\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "together": r"api\.together\.(xyz|ai)",
    "voyageai": r"api\.voyageai\.com",
    "x-ai": r"(.+\.)?api\.x\.ai",
    "zai": r"api\.z\.ai",
}
_LOCAL = [provider for provider in PROVIDERS.values() if not provider.hosted]
_COMPATIBLE = ("openai-compatible", "anthropic-compatible")
# These serve any model under any name, so the name does not tell its price.
UNPRICED = frozenset({*_COMPATIBLE, *(provider.name for provider in _LOCAL)})


def provider_at(url: str) -> str:
    """Whose prices apply to a request, for `Usage.provider`.

    An unknown server is "openai-compatible" or "anthropic-compatible", and has no list price. It
    is not None, which would mean that the model's name may tell.
    """
    named = [os.environ.get(provider.url_variable) for provider in _LOCAL]
    return _provider_at(url.partition("?")[0], os.environ.get("OLLAMA_HOST"), *named)


@functools.lru_cache(maxsize=256)
def _provider_at(url: str, ollama_host: str | None, *named: str | None) -> str:
    server = _server(url)
    for name, hosts in _HOSTS.items():
        if server and re.fullmatch(hosts, server[0]):
            return name
    addresses = [(provider.name, at) for provider, at in zip(_LOCAL, named, strict=True)]
    addresses += [("ollama", ollama_host), *((provider.name, provider.url) for provider in _LOCAL)]
    for name, address in addresses:
        if server and address and _server(address) == server:
            return name
    return "anthropic-compatible" if url.rstrip("/").endswith("/messages") else "openai-compatible"


def _server(address: str) -> tuple[str, int] | None:
    """The host and port. Only OLLAMA_HOST comes with no scheme, and then has Ollama's port."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 11434)
    except ValueError:
        return None
    host = parts.hostname or "localhost"
    return "localhost" if host in (*_LOOPBACK, "0.0.0.0", "::") else host.rstrip("."), port


def price_prefixes(provider: str | None) -> list[str]:
    """What may stand before a model's name in `prices`: its provider, or else the API spoken."""
    if provider in _COMPATIBLE:
        return [f"{provider.removesuffix('-compatible')}:"]
    if provider in UNPRICED or (provider in _HOSTS and provider not in PROVIDERS):
        return [f"{provider}:", "openai:", "anthropic:"]
    return [f"{provider}:"]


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
    def billed_by(self) -> str:
        """The provider that was named, unless the address is known to be another's."""
        found = provider_at(self.url)
        says_less = found in (_COMPATIBLE if self.provider.hosted else UNPRICED)
        return self.provider.name if says_less else found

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


def is_loopback(host: str) -> bool:
    return host in _LOOPBACK or re.fullmatch(r"127(\.\d+){3}", host) is not None
