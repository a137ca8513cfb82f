"""Addresses in object stores, which stand wherever a path does."""

from __future__ import annotations

import posixpath
import re

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def protocol(url: str) -> str:
    return url.partition("://")[0].lower()


def is_web(url: str) -> bool:
    return is_url(url) and protocol(url) in ("http", "https")


def split(url: str) -> tuple[str, str, str]:
    """The protocol with the host or bucket; the path, from its slash on; a web address's query."""
    address, mark, query = url.partition("?") if is_web(url) else (url, "", "")
    scheme, _, rest = address.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme.lower()}://{host}", "/" + path.lstrip("/"), mark + query


def normal(url: str) -> str:
    """Without `.`, `..`, and doubled or final slashes."""
    origin, path, query = split(url)
    return origin + posixpath.normpath(path).rstrip("/") + query


def parent(url: str) -> tuple[str, str]:
    """The folder and the name of a normal address. A host or a bucket has no name."""
    origin, path, query = split(url)
    folder, _, name = path.rpartition("/")
    return origin + folder, name + query
