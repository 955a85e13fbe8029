import pytest

from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime.sqlite import SqliteJobStore


@pytest.fixture(params=["memory", "sqlite"])
async def open_store(request, tmp_path):
    """Opens the same stored data each time that it is called, as a new process would."""
    memory, opened = InMemoryJobStore(), []

    def open_store():
        opened.append(memory if request.param == "memory" else SqliteJobStore(tmp_path / "jobs.db"))
        return opened[-1]

    yield open_store
    for store in opened:
        await store.aclose()
