"""Asking a server with the standard library alone."""

import functools
import ssl
import urllib.request
from urllib.parse import urlsplit

from evalpyramid._models.providers import is_loopback


def opener_for(url: str) -> urllib.request.OpenerDirector:
    """It follows no redirect, which would take the key elsewhere."""
    parts = urlsplit(url)
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    if not is_loopback(parts.hostname or ""):
        opener.add_handler(urllib.request.ProxyHandler())
    if parts.scheme == "https":
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls()))
    return opener


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
