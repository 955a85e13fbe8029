import asyncio
import inspect
import math
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_core import Fulfilled, InputError, Rejected, parallel


async def give(value, after=None):
    if after is not None:
        await after.wait()
    if isinstance(value, BaseException):
        raise value
    return value


def is_closed(coroutine):
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CLOSED


async def test_an_iterable_gives_a_list_and_arguments_give_a_tuple():
    assert await parallel(give(n) for n in range(3)) == [0, 1, 2]
    assert await parallel(give(1), give("a")) == (1, "a")
    assert await parallel([]) == []


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.integers(0, 4), max_size=12), st.sampled_from([1, 1.5, 3, math.inf]))
def test_branches_start_in_order_within_the_limit(durations, limit):
    started, running, widths = [], set(), [0]

    async def branch(n):
        started.append(n)
        running.add(n)
        widths.append(len(running))
        for _ in range(durations[n] + 1):
            await asyncio.sleep(0)
        running.remove(n)
        return n

    numbers = list(range(len(durations)))
    assert asyncio.run(parallel.limit([partial(branch, n) for n in numbers], limit)) == started == numbers
    assert max(widths) == math.ceil(min(limit, len(numbers)))


async def test_the_first_failure_is_raised_at_once_and_running_branches_finish():
    release, finished, error = asyncio.Event(), asyncio.Event(), ValueError("first")

    async def paid():
        await release.wait()
        finished.set()
        raise ValueError("second")

    with pytest.raises(ValueError) as raised:
        await parallel([paid(), give(error), unstarted := give(3)], limit=2)
    assert raised.value is error and is_closed(unstarted)
    release.set()
    await finished.wait()


async def test_all_settled_says_how_each_branch_ended():
    error = ValueError()
    assert await parallel.all_settled([give(error), give(2)], limit=1) == [Rejected(error), Fulfilled(2)]


@pytest.mark.parametrize("run", [parallel, parallel.all_settled])
async def test_an_error_outside_exception_reaches_the_caller(run):
    class Stop(BaseException):
        pass

    with pytest.raises(Stop):
        await run([give(Stop()), give(2)])


async def test_a_thunk_that_raises_stop_iteration_fails_the_caller():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await parallel([lambda: next(iter(()))])


@pytest.mark.parametrize("limit", [0, 0.5, -1, math.nan])
def test_a_limit_below_one_is_refused_even_with_no_branches(limit):
    with pytest.raises(InputError, match="PARALLEL_LIMIT_INVALID"):
        parallel([], limit=limit)


async def test_a_missing_branch_fails_when_it_is_reached():
    first, second = await parallel.all_settled([give(1), None])
    assert (first.value, second.reason.code) == (1, "PARALLEL_TASK_MISSING")


async def test_the_iterable_is_read_at_the_call():
    read = []
    pending = parallel(read.append(n) or give(n) for n in range(3))
    assert read == [0, 1, 2]
    assert await pending == read


async def test_cancelling_the_caller_cancels_running_branches_and_closes_the_rest():
    entered, left = asyncio.Event(), asyncio.Event()

    async def hang():
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    caller = asyncio.create_task(parallel([hang(), unstarted := give(2)], limit=1))
    await entered.wait()
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    await left.wait()
    assert is_closed(unstarted)


async def test_the_loops_task_factory_makes_no_difference():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", None))  # from Python 3.12
    assert await parallel((give(n) for n in range(2000)), limit=1) == list(range(2000))
