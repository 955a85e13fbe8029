from contextlib import AsyncExitStack

import pytest

from tests.runtime.processes.provider import Provider
from tests.runtime.processes.worker import start_worker


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def folder(tmp_path):
    return tmp_path


@pytest.fixture
async def new_worker(folder, provider):
    """Starts another process on the same database and media folder."""
    async with AsyncExitStack() as workers:
        yield lambda **options: workers.enter_async_context(start_worker(folder, provider.url, **options))
