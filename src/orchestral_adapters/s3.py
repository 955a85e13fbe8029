"""A media store in S3, or in any service with the same API. It needs the `s3` extra."""

import asyncio
import base64
import hashlib
import shutil
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from orchestral_core import InputError, StoreError, needs_extra
from orchestral_core._internal import check_digest
from orchestral_core.media import (
    CHUNK_BYTES,
    MAX_MEDIA_BYTES,
    MEDIA_ID,
    Intake,
    MediaSource,
    StoredAsset,
    asset_not_found,
    describe_media,
)

with needs_extra("s3"):
    import boto3
    from boto3.exceptions import Boto3Error
    from boto3.s3.transfer import TransferConfig
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError

__all__ = ["S3MediaStore"]

T = TypeVar("T")

_LAYOUT = "v1"
_HEAD_BYTES = 4096
_PUT_AT = "put-at"
"""Object metadata that holds the writer's time, because S3's own is rounded and comes from another clock."""
_THREADS = 16
_PARTS_AT_ONCE = 4
_CHECK_HOLDS_SECONDS = 5.0


class S3MediaStore:
    """A `MediaStore` in an S3 bucket, which many machines can share.

    ```python
    media = S3MediaStore("studio-media", endpoint_url="https://s3.internal")
    ```

    Args:
        bucket: The name of an existing bucket.
        prefix: The folder in the bucket under which assets are stored.
        max_bytes: The maximum size of an asset.
        client: Your own boto3 client, to use instead of `client_options`.
        **client_options: Passed to `boto3.client`, such as `endpoint_url`, `region_name`, credentials or `config`.
            Anything that you omit comes from boto3's usual configuration.
    """

    def __init__(
        self,
        bucket: str,
        *,
        prefix: str = "orchestral",
        max_bytes: int = MAX_MEDIA_BYTES,
        client: Any = None,
        **client_options: Any,
    ) -> None:
        if not bucket or "://" in bucket:
            raise InputError("bucket must be a bucket's name. Pass a folder as prefix and a server as endpoint_url.")
        if client is not None and client_options:
            raise InputError(f"{', '.join(client_options)} cannot be combined with client=. Set it on your client.")
        self.bucket = bucket
        self._folder = f"{prefix.strip('/')}/{_LAYOUT}/".lstrip("/")
        self.location = f"s3://{bucket}/{self._folder}"
        self._max_bytes = max_bytes
        self._made_client = client
        self._client_options = client_options
        self._making_client = threading.Lock()
        # Slow transfers must not use up the loop's default threads, which also resolve host names.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="orchestral-s3")
        self._checked_until = float("-inf")
        self._probing: Future[None] | None = None

    async def put(self, source: MediaSource) -> StoredAsset:
        intake = Intake(source, self._max_bytes)
        # The key is the digest, so nothing can be sent before the last byte is read.
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            async for chunk in intake:
                await self._off_loop(spool.write, chunk)
            asset = intake.asset
            await self._off_loop(self._upload, spool, asset)
        return asset

    async def stat(self, asset_id: str) -> StoredAsset:
        return await self._off_loop(self._describe, asset_id)

    async def read(self, asset_id: str) -> bytes:
        def read_all() -> bytes:
            with closing(self._get(asset_id)["Body"]) as body:
                data = bytes(body.read())
            check_digest(asset_id, [data])
            return data

        return await self._off_loop(read_all)

    async def stream(self, asset_id: str, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        if (start, end) == (0, None):
            await self.verify(asset_id)
        start, end, _ = slice(start, end).indices((await self.stat(asset_id)).size)
        if start < end:
            reply = await self._off_loop(lambda: self._get(asset_id, Range=f"bytes={start}-{end - 1}"))
            with closing(reply["Body"]) as body:
                while chunk := await self._off_loop(body.read, CHUNK_BYTES):
                    yield chunk

    @asynccontextmanager
    async def local_path(self, asset_id: str) -> AsyncIterator[Path]:
        def download(file: IO[bytes]) -> None:
            with closing(self._get(asset_id)["Body"]) as body:
                shutil.copyfileobj(body, file, CHUNK_BYTES)
            file.seek(0)
            check_digest(asset_id, iter(partial(file.read, CHUNK_BYTES), b""))

        folder = await self._off_loop(tempfile.mkdtemp, "", "orchestral-")
        try:
            path = Path(folder, "media")
            with await self._off_loop(path.open, "w+b") as file:
                await self._off_loop(download, file)
            yield path
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def verify(self, asset_id: str) -> None:
        """Raise `ASSET_NOT_FOUND` or `ASSET_DAMAGED` unless the asset is intact."""

        def verify() -> None:
            if (head := self._head(asset_id)) is None:
                raise asset_not_found(asset_id)
            # S3 guards an object's bytes, and an overwrite drops our metadata. So only objects without it are read.
            if _PUT_AT not in head:
                with closing(self._get(asset_id)["Body"]) as body:
                    check_digest(asset_id, iter(partial(body.read, CHUNK_BYTES), b""))

        await self._off_loop(verify)

    async def check(self) -> None:
        if time.monotonic() >= self._checked_until:
            if self._probing is None or self._probing.done():
                self._probing = self._threads.submit(self._explained, self._probe)
            await asyncio.shield(asyncio.wrap_future(self._probing))

    async def ids(self, *, put_before: float) -> AsyncIterator[str]:
        paginator = await self._off_loop(lambda: self._client.get_paginator("list_objects_v2"))
        pages = iter(paginator.paginate(Bucket=self.bucket, Prefix=self._folder))
        while page := await self._off_loop(next, pages, None):
            for item in page.get("Contents", ()):
                asset_id = item["Key"].removeprefix(self._folder)
                # S3 rounds times down to the second.
                if MEDIA_ID.fullmatch(asset_id) and item["LastModified"].timestamp() + 1 <= put_before:
                    yield asset_id

    async def delete(self, asset_id: str) -> None:
        if MEDIA_ID.fullmatch(asset_id):
            await self._off_loop(lambda: self._client.delete_object(Bucket=self.bucket, Key=self._folder + asset_id))

    async def delete_if_older(self, asset_id: str, put_before: float) -> bool | None:
        """Delete an asset if it was last stored before `put_before`.

        Returns whether it was deleted, or `None` if there is no such asset.
        """
        if (head := await self._off_loop(self._head, asset_id)) is None:
            return None
        if is_older := float(head.get(_PUT_AT) or head["modified"]) < put_before:
            await self.delete(asset_id)
        return is_older

    async def add_user(self, name: str, description: str) -> None:
        """Record that a job store uses this media, so that no other store deletes it. The runtime calls this."""
        key = f"{self._folder}users/{name}"
        await self._off_loop(lambda: self._client.put_object(Bucket=self.bucket, Key=key, Body=description.encode()))

    async def users(self) -> dict[str, str]:
        """Return the descriptions that `add_user` has recorded, by the address of each record."""

        def read_all() -> dict[str, str]:
            listed = self._client.list_objects_v2(Bucket=self.bucket, Prefix=f"{self._folder}users/")
            keys = [item["Key"] for item in listed.get("Contents", ())]
            get = partial(self._client.get_object, Bucket=self.bucket)
            return {f"s3://{self.bucket}/{key}": get(Key=key)["Body"].read().decode() for key in keys}

        return await self._off_loop(read_all)

    async def aclose(self) -> None:
        """Close idle connections. The store connects again on its next use."""
        if self._made_client is not None:
            self._made_client.close()  # not on our threads, which may all be stuck in transfers

    @property
    def _client(self) -> Any:
        with self._making_client:
            if self._made_client is None:
                config = Config(
                    connect_timeout=10,
                    retries={"mode": "standard"},
                    max_pool_connections=_THREADS * _PARTS_AT_ONCE,
                    # Many compatible stores refuse the checksum trailers that boto3 otherwise sends.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                ).merge(self._client_options.get("config") or Config())
                self._made_client = boto3.Session().client("s3", **{**self._client_options, "config": config})
                for operation in ("PutObject", "UploadPart"):
                    self._made_client.meta.events.register(f"before-parameter-build.s3.{operation}", _add_md5)
            return self._made_client

    def _upload(self, file: IO[bytes], asset: StoredAsset) -> None:
        size = file.tell()
        file.seek(0)
        key, transfer = self._folder + asset.asset_id, TransferConfig(max_concurrency=_PARTS_AT_ONCE)
        fields = {"ContentType": asset.mime, "Metadata": {_PUT_AT: repr(time.time())}}
        if size < transfer.multipart_threshold:
            self._client.put_object(Bucket=self.bucket, Key=key, Body=file, **fields)
        else:
            transfer.max_in_memory_upload_chunks = _PARTS_AT_ONCE
            self._client.upload_fileobj(file, self.bucket, key, fields, Config=transfer)

    def _key(self, asset_id: str) -> str:
        if not (isinstance(asset_id, str) and MEDIA_ID.fullmatch(asset_id)):
            raise asset_not_found(asset_id)
        return self._folder + asset_id

    def _head(self, asset_id: str) -> dict[str, Any] | None:
        """Return an object's metadata, with its time as `modified`, or `None` if there is no such object."""
        try:
            reply = self._client.head_object(Bucket=self.bucket, Key=self._key(asset_id))
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
                raise
            self._client.head_bucket(Bucket=self.bucket)  # a reply to HEAD does not say what is missing
            return None
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        return {**metadata, "modified": reply["LastModified"].timestamp()}

    def _get(self, asset_id: str, **options: str) -> Any:
        try:
            return self._client.get_object(Bucket=self.bucket, Key=self._key(asset_id), **options)
        except self._client.exceptions.NoSuchKey:
            raise asset_not_found(asset_id) from None

    def _describe(self, asset_id: str) -> StoredAsset:
        try:
            reply = self._get(asset_id, Range=f"bytes=0-{_HEAD_BYTES - 1}")
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                raise
            return describe_media(asset_id, b"", 0)  # an empty object has no range
        size = reply["ContentRange"].rpartition("/")[2] if "ContentRange" in reply else reply["ContentLength"]
        with closing(reply["Body"]) as body:
            asset = describe_media(asset_id, body.read(_HEAD_BYTES), int(size))
        # `put` saw the whole file, and so knows an MP4 file that holds sound alone.
        is_sound = reply.get("ContentType") == "audio/mp4"
        return asset.model_copy(update={"modality": "audio", "mime": "audio/mp4"}) if is_sound else asset

    def _probe(self) -> None:
        with tempfile.TemporaryFile(buffering=0) as spool:
            spool.write(b"\0")
        self._client.put_object(Bucket=self.bucket, Key=f"{self._folder}check", Body=b"writable")
        self._checked_until = time.monotonic() + _CHECK_HOLDS_SECONDS

    async def _off_loop(self, work: Callable[..., T], *args: object) -> T:
        return await asyncio.wrap_future(self._threads.submit(self._explained, work, *args))

    def _explained(self, work: Callable[..., T], *args: object) -> T:
        try:
            return work(*args)
        except (ClientError, BotoCoreError, Boto3Error, HTTPError, OSError) as error:
            self._checked_until = float("-inf")
            message = (
                f"the bucket {self.bucket} cannot be used: {str(error).rstrip('.')}. Check the endpoint, the bucket, "
                "the credentials, their permission to get, put, delete and list, and the temporary folder's free space."
            )
            raise StoreError(message, details={"bucket": self.bucket}) from error


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """Add `Content-MD5`. Object Lock requires a checksum, and S3-compatible services also accept this one."""
    if not params["Bucket"].endswith("--x-s3"):  # directory buckets refuse it
        body = params["Body"]
        digest = hashlib.md5(body if isinstance(body, bytes) else body.read(), usedforsecurity=False)
        params["ContentMD5"] = base64.b64encode(digest.digest()).decode()
        if not isinstance(body, bytes):
            body.seek(0)
