"""Helps to write a test as a coroutine."""

import asyncio
import functools

import pytest
from servers import eventually


def in_event_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def cancel_when(condition, work):
    """Starts the work as a task, cancels it once the condition holds, and gives its exception."""
    task = asyncio.ensure_future(work)
    await until(condition)
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    return caught.value
