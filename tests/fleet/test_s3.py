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


async def test_an_object_that_was_overwritten_or_removed_is_noticed(s3, bucket, connect):
    store = connect()
    id = (await store.put(b"hello")).asset_id
    await store.verify(id)
    with s3.client() as client:
        client.put_object(Bucket=bucket, Key=f"orchestral/v1/{id}", Body=b"hello")  # as 0.1.0 wrote it
        await store.verify(id)
        client.put_object(Bucket=bucket, Key=f"orchestral/v1/{id}", Body=b"jello")
    for use in (store.verify(id), store.read(id), anext(store.stream(id)), store.local_path(id).__aenter__()):
        with pytest.raises(InputError, match="ASSET_DAMAGED"):
            await use
    await store.delete(id)
    with pytest.raises(InputError, match="ASSET_NOT_FOUND"):
        await store.verify(id)
    with pytest.raises(StoreError):
        await connect("no-such-bucket").verify(id)


async def test_a_conditional_delete_tells_puts_within_one_second_apart(connect):
    store = connect()
    id, between = (await store.put(b"hello")).asset_id, time.time()
    await store.put(b"hello")
    assert [await store.delete_if_older(id, at) for at in (between, time.time(), time.time())] == [False, True, None]


async def test_users_are_recorded_beside_the_assets(bucket, connect):
    await connect().add_user("one.json", "{}")
    assert await connect().users() == {f"s3://{bucket}/orchestral/v1/users/one.json": "{}"}
    assert await connect(prefix="other").users() == {}


async def test_every_upload_has_the_checksum_that_object_lock_requires(connect):
    store, sent = connect(), []
    store._client.meta.events.register("before-send.s3", lambda request, **_: sent.append(request))
    for size in (5, 9 * 2**20):
        await store.put(bytes(size))
    assert ["Content-MD5" in request.headers for request in sent if request.method == "PUT"] == [True] * 3
