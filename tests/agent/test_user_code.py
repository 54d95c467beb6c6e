import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from outlast.agent.user_code import call_user_code


async def test_a_thousand_blocked_calls_do_not_hold_up_the_next():
    release = threading.Event()
    blocked = [asyncio.create_task(call_user_code(release.wait)) for _ in range(1000)]
    try:
        await asyncio.sleep(0)
        assert await call_user_code(abs, -3) == 3
        assert not any(task.done() for task in blocked)
    finally:
        release.set()
    assert all(await asyncio.gather(*blocked))


def test_a_blocked_call_does_not_keep_the_process_alive():
    program = """
import asyncio, threading
from outlast.agent.user_code import call_user_code
async def main():
    task = asyncio.create_task(call_user_code(threading.Event().wait))
    await asyncio.sleep(0)
    print(threading.active_count())
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120) == b"2\n"


async def test_a_thread_sees_the_context_variables_of_its_caller():
    request = contextvars.ContextVar("request")
    request.set("r1")
    assert await call_user_code(request.get) == "r1"


async def test_a_coroutine_that_a_plain_function_returns_is_awaited():
    assert await call_user_code(lambda: asyncio.sleep(0, "done")) == "done"


@pytest.mark.parametrize(
    "error", [SystemExit(2), KeyboardInterrupt(), asyncio.CancelledError(), StopIteration()]
)
async def test_whatever_user_code_raises_arrives_as_an_ordinary_exception(error):
    def plain():
        raise error

    async def coroutine():
        raise error

    for function in (plain, coroutine):
        with pytest.raises(RuntimeError, match=type(error).__name__):
            await call_user_code(function)


async def test_a_real_cancellation_stays_a_cancellation():
    task = asyncio.create_task(call_user_code(asyncio.Event().wait))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
