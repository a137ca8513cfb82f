"""S3 and the stores that speak its protocol, through s3fs."""

from __future__ import annotations

import errno
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from urllib.request import getproxies

from batchfeed.core.checks import optional_module
from batchfeed.storage.access import Status
from batchfeed.storage.stores import (
    SILENCE,
    Answer,
    Passing,
    Refusal,
    Store,
    WebStore,
    describe,
    judge_status,
    placement,
    range_header,
    stamp_of,
)

_SIGNED_FOR, _SIGNATURE_USED_FOR, _SIGNATURES = 900, 300, 8192  # seconds, seconds, a count
_RENEWAL_PAUSE = 1.0  # seconds; all requests in flight meet the same expiry
_MD5 = re.compile(r'"?([0-9a-f]{32})"?')
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestExpired")
_UNACCEPTED = ("InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch", "400")
_BUSY = ("SlowDown", "RequestTimeout", "Throttling", "ThrottlingException")
# With only these options, a signed address says all that botocore's own request would.
_PLAIN = {"key", "secret", "token", "anon", "profile", "endpoint_url", "region_name", "use_ssl"}


class S3Store(Store):
    """Reads go to signed addresses where they can, at a fraction of botocore's CPU time.

    Whatever the store refuses that way is asked again through botocore, whose word counts.
    """

    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        super().__init__(protocol, options)
        names = {*options, *(options.get("client_kwargs") or {})} - {"client_kwargs"}
        is_plain = names <= _PLAIN and not {"http", "https"} & set(getproxies())
        self._web = WebStore("http", {"encoded": True}) if is_plain else None
        self._detours = 0  # reads in a row that only botocore could make

    def _connect(self, **defaults: Any) -> Any:
        optional_module("s3fs", "s3", "reading s3:// addresses")
        config = {
            "max_pool_connections": 1024,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": SILENCE,
            "read_timeout": SILENCE,
            **({} if self.options.get("anon") else {"signature_version": "s3v4"}),
        }
        fs = super()._connect(config_kwargs=config | (self.options.get("config_kwargs") or {}))
        fs.retries = 1
        self._connected = time.monotonic()
        self._signed: dict[str, tuple[float, str]] = {}
        return fs

    async def _sign(self, url: str) -> str:
        since, address = self._signed.get(url, (0.0, ""))
        if time.time() - since > _SIGNATURE_USED_FOR:
            if len(self._signed) >= _SIGNATURES:
                self._signed.clear()
            address = await self.fs._url(url, expires=_SIGNED_FOR)
            self._signed[url] = time.time(), address
        return address

    @asynccontextmanager
    async def get(self, url: str, start: int, stop: int | None) -> AsyncIterator[Answer]:
        wanted = range_header(start, stop)
        async with AsyncExitStack() as stack:
            if (web := self._web) is not None and self._detours < 3:
                try:
                    request = web.request("GET", await self._sign(url), wanted)
                    response = await stack.enter_async_context(request)
                except Exception as error:
                    is_refusal = isinstance(error, Refusal) and error.status < 429
                    if not is_refusal and isinstance(self.judge(error, url), Passing):
                        raise
                    self._signed.pop(url, None)
                else:
                    self._detours = 0
                    headers = {name.lower(): value for name, value in response.headers.items()}
                    yield _answer(headers, response.content.read)
                    return
            bucket, key, _ = self.fs.split_path(url)
            reply = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **wanted)
            stack.callback(reply["Body"].close)
            self._detours += 1
            yield _answer(reply["ResponseMetadata"]["HTTPHeaders"], reply["Body"].read)

    def judge(self, error: Exception, url: str) -> Exception:
        from botocore import exceptions as boto

        original = error.__cause__ if isinstance(error.__cause__, boto.ClientError) else error
        if isinstance(original, boto.ClientError):
            code, message = (original.response["Error"].get(k, "") for k in ("Code", "Message"))
            text = f"{message} ({code})"
            if code in _EXPIRED or (code in _UNACCEPTED and self.has_answered):
                return self._renewed(text)
            if code in _BUSY:
                return Passing(text)
            return judge_status(original.response["ResponseMetadata"]["HTTPStatusCode"], text, url)
        if isinstance(error, (boto.CredentialRetrievalError, boto.TokenRetrievalError)) or (
            isinstance(error, (boto.NoCredentialsError, RuntimeError)) and self.has_answered
        ):
            return self._renewed(describe(error))
        if isinstance(error, boto.NoCredentialsError):
            hint = "No credentials; a public bucket needs storage_options={'anon': True}"
            return PermissionError(errno.EACCES, hint, url)
        broken = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
        is_broken = isinstance(error, broken) or type(error).__name__ == "ResponseParserError"
        if is_broken and not isinstance(error, boto.SSLError):
            return Passing(describe(error))
        return super().judge(error, url)

    def _renewed(self, text: str) -> Passing:
        """A new client looks for credentials anew, so it finds those that were rotated."""
        if time.monotonic() - self._connected > _RENEWAL_PAUSE:
            self.fs, self._detours = self._connect(), 0
        return Passing(text)


def _answer(headers: Mapping[str, str], read: Any) -> Answer:
    length, tag = headers.get("content-length"), headers.get("etag", "")
    first, size = placement(headers.get("content-range"), None if length is None else int(length))
    # The tag is the MD5 sum, unless the object was uploaded in parts or has a key of its own.
    is_keyed = "kms" in headers.get("x-amz-server-side-encryption", "")
    md5 = None if is_keyed else _MD5.fullmatch(tag)
    return Answer(first, Status(size, stamp_of(tag)), read, md5[1] if md5 else None)
