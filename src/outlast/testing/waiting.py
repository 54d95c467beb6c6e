"""Waiting on a condition, for tests that must not sleep and hope."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT_S = 60.0  # only a failing test waits this long, so it can allow for a loaded machine
POLL_S = 0.01


def wait_until(
    condition: Callable[[], T | None], what: str = "", *, timeout_s: float = TIMEOUT_S
) -> T:
    """Return the first true result of `condition`, or raise TimeoutError naming `what`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise _gave_up(condition, what, timeout_s)
        time.sleep(POLL_S)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("The condition is async: use `await until(condition)`.")
    return result


async def until(
    condition: Callable[[], Awaitable[T | None] | T | None],
    what: str = "",
    *,
    timeout_s: float = TIMEOUT_S,
) -> T:
    """`wait_until` for async code. The condition may be async too."""
    deadline = time.monotonic() + timeout_s
    while True:
        outcome = condition()
        if result := await outcome if isinstance(outcome, Awaitable) else outcome:
            return result
        if time.monotonic() > deadline:
            raise _gave_up(condition, what, timeout_s)
        await asyncio.sleep(POLL_S)


def _gave_up(condition: Callable[[], object], what: str, timeout_s: float) -> TimeoutError:
    what = what or getattr(condition, "__qualname__", repr(condition))
    return TimeoutError(f"Waited {timeout_s:g} s in vain for {what}.")
