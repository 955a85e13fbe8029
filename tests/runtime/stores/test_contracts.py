import asyncio
import tracemalloc

import pytest

from orchestral_core.memory import InMemoryJobStore, InMemoryMediaStore
from orchestral_runtime import DirectoryMediaStore
from orchestral_runtime.sqlite import SqliteJobStore
from orchestral_runtime.testing import JobStoreContract, MediaStoreContract, RecordStoreContract
from tests.runtime.stores.differential import assert_same_as_memory


class TestMemory(RecordStoreContract):
    @pytest.fixture
    def store(self):
        return InMemoryJobStore()


class TestSqlite(RecordStoreContract):
    @pytest.fixture
    async def store(self, tmp_path):
        store = SqliteJobStore(tmp_path / "jobs.db")
        yield store
        await store.aclose()

    @pytest.mark.parametrize("seed", range(2))
    async def test_random_batches_agree_with_memory(self, store, seed):
        await assert_same_as_memory([store], seed, steps=200)

    @pytest.mark.parametrize("seed", range(2, 4))
    async def test_two_stores_on_one_file_agree_with_memory(self, store, seed):
        other = SqliteJobStore(store.path)
        await assert_same_as_memory([store, other], seed, steps=200)
        await other.aclose()


class TestMemoryMedia(MediaStoreContract):
    @pytest.fixture
    def store(self):
        return InMemoryMediaStore()


class TestDirectoryMedia(MediaStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return DirectoryMediaStore(tmp_path / "media")


async def test_the_contract_catches_a_store_that_checks_and_then_inserts():
    class Racy(InMemoryJobStore):
        async def insert_if_absent(self, job):
            holder = await self.find_by_idempotency_key(job.idempotency_key)
            await asyncio.sleep(0)
            return holder or await self.insert(job) or job

    with pytest.raises(AssertionError):
        await JobStoreContract().test_one_of_many_racing_inserts_wins(Racy())


class TestMemoryMediaPastItsMemory(MediaStoreContract):
    @pytest.fixture
    def store(self):
        return InMemoryMediaStore(max_memory=0)

    async def test_memory_stops_growing(self):
        store = InMemoryMediaStore(max_memory=2**20)
        tracemalloc.start()
        try:
            assets = [await store.put(bytes([n]) * 2**18) for n in range(40)]
            assert tracemalloc.get_traced_memory()[0] < 2**21
        finally:
            tracemalloc.stop()
        assert [(await store.read(asset.asset_id))[0] for asset in assets] == list(range(40))
