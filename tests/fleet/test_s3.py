import asyncio
import hashlib
import random
import time
import traceback
import tracemalloc
from contextlib import AsyncExitStack

import pytest
from botocore.config import Config

from orchestral_adapters.s3 import S3MediaStore
from orchestral_core import InputError, StoreError


@pytest.fixture
async def connect(s3, bucket):
    async with AsyncExitStack() as stack:

        def connect(bucket=bucket, **options):
            store = S3MediaStore(bucket, **{**s3.options, **options})
            stack.push_async_callback(store.aclose)
            return store

        yield connect


async def test_large_media_is_streamed_both_ways(connect):
    store, block, size = connect(), random.Random(0).randbytes(2**20), 128 * 2**20

    async def chunks():
        for _ in range(size // len(block)):
            yield block

    await store.check()
    tracemalloc.start()
    try:
        asset, digest = await store.put(chunks()), hashlib.sha256()
        async for chunk in store.stream(asset.asset_id):
            digest.update(chunk)
        async with store.local_path(asset.asset_id) as path:
            assert path.stat().st_size == size
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (f"sha256-{digest.hexdigest()}", await store.stat(asset.asset_id)) == (asset.asset_id, asset)
    assert peak < size * 0.6
    assert not path.exists()


async def test_the_layout_of_version_1_and_prefixes_that_share_nothing(s3, bucket, connect):
    asset = await connect(prefix="/team/a/").put(b"hello")
    with s3.client() as client:
        assert [item["Key"] for item in client.list_objects_v2(Bucket=bucket)["Contents"]] == [
            f"team/a/v1/{asset.asset_id}"
        ]
        assert await S3MediaStore(bucket, prefix="team/a", client=client).read(asset.asset_id) == b"hello"
    assert [id async for id in connect(prefix="team").ids(put_before=time.time() + 60)] == []


async def test_ids_go_past_the_first_page(connect):
    store = connect()
    await store.check()
    assets = await asyncio.gather(*(store.put(b"%d" % n) for n in range(1010)))
    assert {id async for id in store.ids(put_before=time.time() + 60)} == {asset.asset_id for asset in assets}


async def test_too_many_bytes_are_refused(connect):
    with pytest.raises(InputError, match="MEDIA_TOO_LARGE"):
        await connect(max_bytes=4).put(b"hello")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"aws_access_key_id": "reader"}, "AccessDenied"), ({"aws_secret_access_key": "wrong-secret"}, "Signature")],
)
async def test_check_and_put_name_keys_that_cannot_write(s3, connect, options, cause):
    store = connect(**options)
    for use in (store.check, lambda: store.put(b"hello")):
        with pytest.raises(StoreError, match=cause) as caught:
            await use()
        secret = {**s3.options, **options}["aws_secret_access_key"]
        assert secret not in "".join(traceback.format_exception(caught.value))


async def test_a_missing_bucket_is_not_taken_for_a_missing_asset(connect):
    with pytest.raises(StoreError, match="NoSuchBucket"):
        await connect("no-such-bucket").read(f"sha256-{'0' * 64}")


async def test_a_server_that_is_down_is_an_error_until_it_is_back(s3, connect):
    store = connect(config=Config(retries={"max_attempts": 0}))
    await store.check()
    s3.stop()
    for use in (lambda: store.put(b"hello"), store.check):
        with pytest.raises(StoreError, match="STORE_UNAVAILABLE"):
            await use()
    s3.start()
    await store.check()
