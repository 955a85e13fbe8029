"""SIGINT and SIGTERM, for the hosts that run until they are stopped."""

import asyncio
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def on_stop_signal(
    callback: Callable[[int], object], numbers: Sequence[int] = (signal.SIGINT, signal.SIGTERM)
) -> Iterator[None]:
    """Within the block, call `callback` on the running loop with the number of each such signal."""
    loop = asyncio.get_running_loop()
    with ExitStack() as handlers:
        for number in numbers:
            with suppress(NotImplementedError):  # Windows has no such handlers
                loop.add_signal_handler(number, callback, number)
                handlers.callback(loop.remove_signal_handler, number)
        yield
