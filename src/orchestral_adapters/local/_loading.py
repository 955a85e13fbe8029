"""Code shared by the local models: loading their files, and the thread that they run on."""

import asyncio
import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from orchestral_core import ProviderError, needs_extra

T = TypeVar("T")

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
"""Both models use ONNX Runtime, which otherwise reports to its maker."""


def require_installed(*modules: str) -> None:
    """Raise now if the extra is missing, without importing it, which is slow and may bring in the GPL."""
    with needs_extra("local"):
        for module in modules:
            if importlib.util.find_spec(module) is None:
                raise ModuleNotFoundError(module, name=module)


def unavailable(message: str) -> ProviderError:
    return ProviderError(message, kind="unusable", code="MODEL_UNAVAILABLE")


@contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client lets the errors of its HTTP library through
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160].rstrip(".")
        remedy = "Check the name and the connection, or pass the path of a copy."
        raise unavailable(f"cannot download {name} from Hugging Face ({cause}). {remedy}") from error


class SerialExecutor:
    """One thread, started on first use. Calls that wait their turn hold no thread, and can be cancelled."""

    def __init__(self) -> None:
        self._executor: ThreadPoolExecutor | None = None

    async def run(self, work: Callable[[], T]) -> T:
        self._executor = self._executor or ThreadPoolExecutor(1, "orchestral-local")
        return await asyncio.wrap_future(self._executor.submit(work))

    async def close(self, last: Callable[[], None]) -> None:
        """Run `last` after any pending work, and release the thread."""
        if self._executor is not None:
            await self.run(last)
            self._executor = None
