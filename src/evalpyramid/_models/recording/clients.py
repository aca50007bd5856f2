"""Where model calls are seen: in each HTTP client that is imported while trials run.

Every trial holds these hooks, so what reads a call is imported only for the first one.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from evalpyramid._introspection.patches import Hook, Hooks
from evalpyramid._models.recording.recorder import current_recorder, may_be_watched

Function = Callable[..., Any]


def _calling(module: str, name: str) -> Callable[[Function], Function]:
    """A wrapper that hands the method, with its arguments, to a function of `module`."""

    @functools.lru_cache(maxsize=4)
    def wrap(method: Function) -> Function:
        @functools.wraps(method)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not may_be_watched():
                return method(*args, **kwargs)
            home = f"{__package__}.{module}"
            return getattr(importlib.import_module(home), name)(method, *args, **kwargs)

        return watched

    return wrap


@functools.lru_cache(maxsize=4)
def _connecting_later(validate: Function) -> Function:
    """urllib3 would connect before it says what it asks. The request connects too, if need be."""

    def validate_if_live(*args: Any) -> None:
        if not ((recorder := current_recorder.get()) and recorder.playback):
            validate(*args)

    return validate_if_live


_TRANSPORT = "_transport_for_url", _calling("in_httpx", "transport_for")
# requests, botocore and urllib are all built on http.client.
_CLIENTS: dict[str, list[tuple[str, str, Callable[[Function], Function]]]] = {
    "httpx._client": [("Client", *_TRANSPORT), ("AsyncClient", *_TRANSPORT)],
    "httpx2._client": [("Client", *_TRANSPORT), ("AsyncClient", *_TRANSPORT)],
    "aiohttp.client": [("ClientSession", "_request", _calling("in_aiohttp", "request"))],
    "http.client": [("HTTPConnection", "putrequest", _calling("in_http_client", "put_request"))],
    "urllib3.connectionpool": [("HTTPSConnectionPool", "_validate_conn", _connecting_later)],
}


@functools.lru_cache(maxsize=4)
def _importing(exec_module: Function) -> Function:
    def exec_and_watch(loader: object, module: Any) -> None:
        exec_module(loader, module)
        if module.__name__ in _CLIENTS:
            watching_clients.hold(look_again=True)
            watching_clients.release()

    return exec_and_watch


def _wanted() -> Iterator[Hook]:
    yield SourceFileLoader, "exec_module", _importing
    for module, methods in _CLIENTS.items():
        for name, method, wrap in methods if module in sys.modules else ():
            if hasattr(cls := getattr(sys.modules[module], name, None), method):
                yield cls, method, wrap  # type: ignore[misc]


watching_clients = Hooks(_wanted)
