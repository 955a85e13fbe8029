import pytest

from orchestral_adapters.postgres import PostgresJobStore
from orchestral_adapters.s3 import S3MediaStore
from orchestral_runtime.testing import MediaStoreContract, RecordStoreContract
from tests.conformance.test_job_store import subscriber_errors, test_job_store  # noqa: F401
from tests.runtime.stores.differential import assert_same_as_memory


@pytest.fixture
async def store(conninfo, subscriber_errors):  # noqa: F811
    store = PostgresJobStore(conninfo, on_subscriber_error=lambda error, event: subscriber_errors.append(error))
    yield store
    await store.aclose()


class TestPostgres(RecordStoreContract):
    @pytest.mark.parametrize("seed", range(4))
    async def test_two_stores_on_one_database_agree_with_memory(self, store, conninfo, seed):
        other = PostgresJobStore(conninfo)
        await assert_same_as_memory([store, other], seed, steps=200)
        await other.aclose()


class TestS3(MediaStoreContract):
    @pytest.fixture
    async def store(self, s3, bucket):
        store = S3MediaStore(bucket, **s3.options)
        yield store
        await store.aclose()
