"""Addresses in object stores, which stand wherever a path does."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection

SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]+://"
_URL = re.compile(SCHEME)
# The scheme and the login. Off the web, a name without a password is part of the address, as in
# abfs://container@account. The last alternative is for a password with an unescaped "/" or "?".
LOGIN = re.compile(
    rf"((?i:https?://)|{SCHEME}(?=[^/@]*:))([^/?\s]*|[^/:@\s\[]*:(?!\d*(?:[/?\s]|$))[^@\n]*)@"
)
_QUERY = re.compile(r"((?i:https?://)[^\s?]*|\w(?=\?[\w.-]+=))\?(\S*)")
_NAMING = re.compile(r"(id|file|filename|name|path)=[^?]*|\w+=[\w.-]*\{[\w.,-]+\}[\w.-]*")
_READS_AS_SYNTAX = re.compile(r"%(?=[0-9a-fA-F]{2})|\?")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def protocol(url: str) -> str:
    return url.partition("://")[0].lower()


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def split(url: str) -> tuple[str, str, str]:
    """The protocol with the host or bucket; the path, from its slash on; a web address's query."""
    address, mark, query = url.partition("?") if is_web(url) else (url, "", "")
    scheme, _, rest = address.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme.lower()}://{host}", "/" + path.lstrip("/"), mark + query


def normal(url: str) -> str:
    """An address without `.`, `..`, and doubled or final slashes."""
    origin, path, query = split(url)
    return origin + posixpath.normpath(path).rstrip("/") + query


def parent(url: str) -> tuple[str, str]:
    """The folder and the name of a normal address. A host or a bucket has no name."""
    origin, path, query = split(url)
    folder, _, name = path.rpartition("/")
    return origin + folder, name + query


def escaped(name: str) -> str:
    """A file's name as a part of a web address. Only what would be misread is escaped."""
    return _READS_AS_SYNTAX.sub(lambda sign: f"%{ord(sign[0]):02X}", name)


def parameters(query: str, also: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """The parameters of a query that only say which file is meant, and those that may be secret.

    `also` gives further names of the first sort.
    """
    shown: list[str] = []
    hidden: list[str] = []
    for one in filter(None, query.lstrip("?").split("&")):
        (shown if _NAMING.fullmatch(one) or one.partition("=")[0] in also else hidden).append(one)
    return shown, hidden


def with_query(address: str, parameters: list[str]) -> str:
    return f"{address}?{'&'.join(parameters)}" if parameters else address


def redacted(text: str) -> str:
    """Any text, without the logins and the possibly secret parameters of the addresses in it."""
    text = LOGIN.sub(r"\1", text)
    return _QUERY.sub(lambda found: with_query(found[1], parameters(found[2])[0]), text)
