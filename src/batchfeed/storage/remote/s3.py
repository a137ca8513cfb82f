"""S3 and the stores that speak its protocol, through the botocore client that s3fs sets up."""

from __future__ import annotations

import errno
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies

import yarl

from batchfeed.core.checks import optional_module
from batchfeed.storage import urls
from batchfeed.storage.remote.client import Answer, Client, Page, Refusal, Transient, describe
from batchfeed.storage.remote.status import FOLDER, Status, stamp_of
from batchfeed.storage.remote.web import WebClient, placement, range_header, retry_after

_SIGNED_FOR, _SIGNATURE_USED_FOR, _SIGNATURES = 900, 300, 8192  # seconds, seconds, a count
_RENEWAL_PAUSE = 1.0  # seconds; all requests in flight meet the same expiry
_MD5 = re.compile(r'"?([0-9a-f]{32})"?')
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestExpired")
_UNACCEPTED = ("InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch", "400")
_BUSY = ("SlowDown", "RequestTimeout", "Throttling", "ThrottlingException")
# With only these options, a signed address says all that botocore's own request would.
_PLAIN = {"key", "secret", "token", "anon", "profile", "endpoint_url", "region_name", "use_ssl"}


class S3Client(Client):
    """The client for S3. It reads from presigned addresses, which takes less CPU than botocore.

    Whatever the server refuses that way is asked again through botocore, whose answer counts.
    """

    def __init__(self, origin: str, options: Mapping[str, Any], silence: float) -> None:
        if login := urls.LOGIN.match(origin):
            key, _, secret = login[2].partition(":")
            options = {**options, "key": unquote(key), "secret": unquote(secret)}
        super().__init__(urls.redacted(origin), options, silence)
        names = {*options, *(options.get("client_kwargs") or {})} - {"client_kwargs"}
        is_plain = names <= _PLAIN and not {"http", "https"} & set(getproxies())
        self._web = WebClient("http://", {}, silence) if is_plain else None
        self._detours = 0  # reads in a row that only botocore could make

    def connect(self, **overrides: Any) -> Any:
        optional_module("s3fs", "s3", "reading s3:// addresses")
        config = {
            "max_pool_connections": 1024,
            "retries": {"total_max_attempts": 1},
            "connect_timeout": self.silence,
            "read_timeout": self.silence,
            **({} if self.options.get("anon") else {"signature_version": "s3v4"}),
        }
        self._connected = time.monotonic()
        self._signed: dict[str, tuple[float, yarl.URL]] = {}
        return super().connect(config_kwargs=config | (self.options.get("config_kwargs") or {}))

    async def _locate(self, url: str) -> tuple[Any, dict[str, Any]]:
        """botocore's client, and its arguments that name an object."""
        fs = self.fs
        bucket, key, version = fs.split_path(urls.LOGIN.sub(r"\1", url) if "@" in url else url)
        await fs.set_session()
        names = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
        return await fs.get_s3(bucket), names

    async def _send(self, method: str, url: str, **arguments: Any) -> Any:
        """One call, with those of the address's and the user's arguments that it takes."""
        client, names = await self._locate(url)
        given = self.fs.s3_additional_kwargs | self.fs.req_kw | names | arguments
        operation = client.meta.method_to_api_mapping[method]
        taken = client.meta.service_model.operation_model(operation).input_shape.members
        return await getattr(client, method)(**{n: v for n, v in given.items() if n in taken})

    async def status(self, url: str) -> Status:
        from botocore.exceptions import ClientError

        if not urls.parent(url)[1]:
            await self._send("head_bucket", url)
            return FOLDER
        try:
            reply = await self._send("head_object", url)
            return Status(reply["ContentLength"], stamp_of(reply.get("ETag")))
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
                raise
        await self.entries(url, None, MaxKeys=1)
        return FOLDER

    async def entries(self, url: str, token: str | None, **arguments: Any) -> Page:
        prefix = f"{urls.split(url)[1].rstrip('/')}/"[1:]
        arguments |= {"ContinuationToken": token} if token else {}
        reply = await self._send("list_objects_v2", url, Prefix=prefix, Delimiter="/", **arguments)
        found = [(one["Prefix"][:-1], FOLDER) for one in reply.get("CommonPrefixes", ())]
        for one in reply.get("Contents", ()):
            found.append((one["Key"], Status(one["Size"], stamp_of(one.get("ETag")))))
        following = reply["NextContinuationToken"] if reply.get("IsTruncated") else None
        if prefix and not (found or token or following):
            raise FileNotFoundError
        # Consoles make a folder by storing an empty object under the folder's own name.
        return [(key[len(prefix) :], one) for key, one in found if key != prefix], following

    async def _sign(self, url: str) -> yarl.URL:
        if (known := self._signed.get(url)) and time.time() - known[0] < _SIGNATURE_USED_FOR:
            return known[1]
        if len(self._signed) >= _SIGNATURES:
            self._signed.clear()
        client, names = await self._locate(url)
        text = await client.generate_presigned_url("get_object", names, _SIGNED_FOR)
        self._signed[url] = time.time(), yarl.URL(text, encoded=True)
        return self._signed[url][1]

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
                    if not is_refusal and isinstance(self.judge(error, url), Transient):
                        raise
                    self._signed.pop(url, None)
                else:
                    self._detours = 0
                    yield _answer(response.headers, response.content.read)
                    return
            reply = await self._send("get_object", url, **wanted)
            stack.callback(reply["Body"].close)
            self._detours += 1
            yield _answer(reply["ResponseMetadata"]["HTTPHeaders"], reply["Body"].read)

    def judge(self, error: Exception, url: str) -> Exception:
        from botocore import exceptions as boto

        if isinstance(error, boto.ClientError):
            code, message = (error.response["Error"].get(k, "") for k in ("Code", "Message"))
            text, facts = f"{message} ({code})", error.response["ResponseMetadata"]
            if code in _EXPIRED or (code in _UNACCEPTED and self.has_answered):
                return self._renewed(text)
            wait = retry_after(facts.get("HTTPHeaders", {}).get("retry-after"))
            error = Refusal(503 if code in _BUSY else facts["HTTPStatusCode"], text, wait)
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
            is_unreachable = isinstance(error, boto.EndpointConnectionError)
            return Transient(describe(error), is_unreachable=is_unreachable)
        return super().judge(error, url)

    def _renewed(self, text: str) -> Transient:
        """Reconnect, so as to find credentials that were rotated, and ask for another try."""
        if time.monotonic() - self._connected > _RENEWAL_PAUSE:
            self.fs, self._detours = self.connect(), 0
        return Transient(text)


def _answer(headers: Mapping[str, str], read: Any) -> Answer:
    (first, size), tag = placement(headers), headers.get("etag", "")
    # The tag is the MD5 sum, unless the object was uploaded in parts or has a key of its own.
    is_keyed = "kms" in headers.get("x-amz-server-side-encryption", "")
    md5 = None if is_keyed else _MD5.fullmatch(tag)
    return Answer(first, Status(size, stamp_of(tag)), read, md5[1] if md5 else None)
