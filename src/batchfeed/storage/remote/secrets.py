"""Passwords and signatures, which are split off an address where it enters the library.

Only the code that sends a request puts them back, so no key, message or cache can hold one.
"""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from batchfeed.storage import urls

_BETWEEN_ADDRESSES = re.compile(rf",\s*(?={urls.SCHEME})")
_FROM_FIRST_PATTERN = re.compile(r"/[^/]*[*\[{@,].*")
_FILE_NAME = re.compile(r"[^?]*\.(?!php|cgi|asp|jsp)\w+")
# The parameters with which S3, Google Cloud, Azure and CloudFront sign an address.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|signature|expires|policy|key-pair-id|\w*accessid|awsaccesskeyid"
    r"|sig|s[tevpr]|s[prs]r?t?|sk\w+)=",
    re.IGNORECASE,
)


class _Secret(NamedTuple):
    login: str = ""  # "name:password"
    hidden: tuple[str, ...] = ()  # parameters of the query


class Secrets:
    """Keeps addresses' secrets. A login serves its host, and a query its address and all below."""

    def __init__(self) -> None:
        self._secrets: dict[str, _Secret] = {}
        self._typed: dict[str, str] = {}  # for a clean address, the signed one without its login
        self._clean: dict[str, str] = {}  # the reverse
        self._patterned: set[str] = set()  # names of parameters that held a pattern of shards

    def take(self, text: str) -> str:
        """Remove and keep the secrets of an address, or of several between commas."""
        parts = _BETWEEN_ADDRESSES.split(text)
        return ",".join(self._take(part) if urls.is_url(part) else part for part in parts)

    def _take(self, url: str) -> str:
        login = ""
        if found := urls.LOGIN.match(url):
            url, login = found[1] + url[found.end() :], quote(unquote(found[2]), safe=":")
        origin, _, query = urls.split(url)
        if login:
            self._secrets.setdefault(origin, _Secret(login))
        shown, hidden = urls.parameters(query.partition("#")[0], self._patterned)
        self._patterned.update(one.partition("=")[0] for one in shown if "{" in one)
        if url in self._typed or not (login or hidden):
            return url
        if hidden and url not in self._clean:
            bare = urls.normal(url.removesuffix(query))
            if urls.with_query(bare, shown) in self._typed:  # only their secrets tell two apart
                shown.append(f"nth={len(self._typed) + 1}")
            self._clean[url] = urls.with_query(bare, shown)
            self._typed[self._clean[url]] = url.removesuffix(query) + query.partition("#")[0]
        clean, secret = self._clean.get(url, url), _Secret(login, tuple(hidden))
        self._secrets[urls.normal(clean)] = secret
        if "{" in clean or "?" not in clean:  # it may be a pattern, whose matches lie beside it
            path = _FROM_FIRST_PATTERN.sub("", urls.split(clean)[1]).rstrip("/")
            self._secrets[origin + path] = secret
        return clean

    def restored(self, url: str) -> str:
        """A normal address with its secrets put back, to be sent to the server."""
        if not self._secrets:
            return url
        origin, path, query = urls.split(url)
        login, hidden = self._nearest(url)
        if (whole := self._typed.get(url)) is None:
            shown = [query[1:]] if query else []
            whole = urls.with_query(origin + path.rstrip("/"), [*shown, *hidden])
        login = login or self._secrets.get(origin, _Secret()).login
        return whole.replace("://", f"://{login}@", 1) if login else whole

    def selector(self, url: str) -> str:
        """The hidden parameters that may choose a file's content, as in `download?key=7`.

        They go into the digests that identify a file. Signatures do not, as they are renewed.
        """
        if not self._typed or _FILE_NAME.fullmatch(url):
            return ""
        return "&".join(one for one in self._nearest(url).hidden if not _SIGNING.match(one))

    def _nearest(self, url: str) -> _Secret:
        if url not in self._secrets:
            url, name = url.removesuffix(urls.split(url)[2]), "."
            while name and url not in self._secrets:
                url, name = urls.parent(url)
        return self._secrets.get(url, _Secret())
