"""Races that once went wrong, each staged directly, on virtual time."""

import asyncio
import functools

import pytest

from outlast.agent import Agent, Tool, ToolError
from outlast.core.callers import OPERATOR
from outlast.core.messages import Text, ToolResult, ToolSpec, prompt
from outlast.core.parts import CallFragment, Finish
from outlast.core.refusals import Refusal
from outlast.runtime import Environment, NewTurn, Runtime, Tuning
from outlast.store import StoreUnavailable
from tests.simulation.loop import VirtualLoop
from tests.store.memory import MemoryStore, memory_database


def on_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        loop = VirtualLoop()
        loop.run(test(*arguments, **options))
        assert not loop.unheard()

    return run


def now_ms():
    return int(asyncio.get_running_loop().time() * 1000)


class SlowStore:
    """`delay(name, s)` holds back the reply to the next such call, which has been carried out."""

    def __init__(self, database):
        self._real = MemoryStore(database)
        self._delays = {}
        self.sole = self.down = False
        self.format = self._real.format

    def delay(self, name, delay_s):
        self._delays[name] = delay_s

    def logs(self, turn_ids):
        return self._real.logs(turn_ids)

    def __getattr__(self, name):
        async def call(*arguments, **options):
            if self.down:
                raise StoreUnavailable("Down.")
            result = await getattr(self._real, name)(*arguments, **options)
            await asyncio.sleep(self._delays.pop(name, 0.001))
            return result

        return call


class Literal:
    """A model that takes a message as an order: to pay, or to think for that many seconds."""

    name = "literal"

    async def stream(self, request):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            yield Text(last.outcome)
        elif last.content[0].text == "pay":
            yield CallFragment(0, "pay", "{}")
        else:
            await asyncio.sleep(float(last.content[0].text))
        yield Finish()


class Pay(Tool):
    """Each run takes the next of its (seconds, outcome) pairs."""

    def __init__(self, *runs, threaded=False, timeout_s=60):
        spec = ToolSpec("pay", "", {"type": "object"})
        rules = {"repeat": "never", "approval": False, "parallel": True}
        super().__init__(spec, **rules, strict=True, timeout_s=timeout_s, max_output_chars=100)
        self.threaded, self._runs = threaded, list(runs)

    def _check(self, arguments):
        return arguments

    async def _call(self, ctx):
        delay_s, outcome = self._runs.pop(0)
        await asyncio.sleep(delay_s)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


async def replica(*tools, beside=None):
    store = SlowStore(beside.env.store._real.database if beside else memory_database(now_ms))
    agents = {"shop": Agent("shop", model=Literal(), tools=tools)}
    runtime = Runtime(Environment(store=store, agents=agents, tuning=Tuning(grace_s=0), now=now_ms))
    await runtime.start()
    await asyncio.sleep(0.01)
    return runtime, store


async def send(runtime, text, after=None, **fields):
    request = NewTurn(caller=OPERATOR, input=(prompt(text),), previous_turn_id=after, **fields)
    return (await runtime.create(request)).turn_id


@pytest.mark.parametrize("outage_s", [7, 7.4, 7.8, 8.2])
@on_virtual_time
async def test_an_outage_longer_than_a_lease_does_not_make_a_host_take_over_from_itself(outage_s):
    runtime, store = await replica(Pay((20, "paid")))
    turn_id = await send(runtime, "pay")
    await asyncio.sleep(0.1)
    store.down = True
    await asyncio.sleep(outage_s)
    store.down = False
    turn = await runtime.outcome(turn_id)
    assert (turn.status, turn.output_text, turn.errors) == ("completed", "ok", [])


@on_virtual_time
async def test_a_create_confirmed_after_its_lease_does_not_hide_the_real_worker_from_a_cancel():
    runtime, store = await replica()
    store.delay("commit", 8)  # by then this replica has claimed the turn under a newer lease
    turn_id = await send(runtime, "600")
    await asyncio.sleep(1)
    await runtime.cancel(OPERATOR, turn_id)
    async with asyncio.timeout(1):
        assert (await runtime.outcome(turn_id)).status == "cancelled"


@on_virtual_time
async def test_a_reply_to_a_turn_that_is_just_leaving_the_queue_does_not_branch():
    runtime, store = await replica()
    first = await send(runtime, "1")
    second = await send(runtime, "10", after=first, if_busy="queue")
    store.delay("conversation", 2)
    third = await runtime.outcome(await send(runtime, "0", after=second, if_busy="queue"))
    assert third.created.conversation_id == (await runtime.record(OPERATOR, first)).conversation_id


@on_virtual_time
async def test_a_late_error_from_one_run_does_not_deny_the_effect_of_another():
    pay = Pay((10, ToolError("Declined.")), (0, OSError()), threaded=True, timeout_s=1)
    runtime, _ = await replica(pay)
    turn_id = await send(runtime, "pay")
    await runtime.outcome(turn_id)
    await runtime.retry(OPERATOR, turn_id, resolution="rerun")
    await asyncio.sleep(20)
    await runtime.retry(OPERATOR, turn_id)
    assert (await runtime.outcome(turn_id)).output_text == "unknown"


@on_virtual_time
async def test_a_cancel_that_reads_a_failure_as_it_is_retried_stops_the_new_attempt():
    runtime, store = await replica(Pay((0, OSError()), (30, "paid")))
    turn_id = await send(runtime, "pay")
    await runtime.outcome(turn_id)
    store.delay("conversation", 1)
    cancelling = asyncio.create_task(runtime.cancel(OPERATOR, turn_id))
    await asyncio.sleep(0.1)
    await runtime.retry(OPERATOR, turn_id, resolution="rerun")
    await cancelling
    assert (await runtime.outcome(turn_id)).status == "cancelled"


@on_virtual_time
async def test_a_follower_sees_a_retry_that_came_before_the_first_worker_heard_of_its_failure():
    runtime, store = await replica(Pay((1, OSError())))
    other, _ = await replica(Pay((0, "paid")), beside=runtime)
    turn_id = await send(runtime, "pay")
    await asyncio.sleep(0.5)
    store.delay("commit", 1)  # the tool's error
    await asyncio.sleep(1)
    store.delay("commit", 4)  # the ending
    await other.outcome(turn_id)
    await other.retry(OPERATOR, turn_id, resolution="rerun")
    assert (await runtime.outcome(turn_id)).status == "completed"


@on_virtual_time
async def test_a_turn_created_during_a_stop_is_handed_over_and_leaves_no_task():
    runtime, store = await replica()
    store.delay("commit", 1)
    creating = asyncio.create_task(send(runtime, "0"))
    await asyncio.sleep(0.1)
    await runtime.stop()
    turn_id = await creating
    assert asyncio.all_tasks() == {asyncio.current_task()}
    successor, _ = await replica(beside=runtime)
    async with asyncio.timeout(1):
        assert (await successor.outcome(turn_id)).errors == []


@on_virtual_time
async def test_commands_that_a_stop_overtakes_fail_instead_of_waiting_forever():
    runtime, store = await replica()
    turn_id = await send(runtime, "0")
    await runtime.outcome(turn_id)
    store.delay("commit", 60)
    deleting = asyncio.create_task(runtime.delete(OPERATOR, turn_id))
    await asyncio.sleep(0.1)
    await runtime.stop()
    for command in (deleting, runtime.conversations.create(OPERATOR)):
        with pytest.raises(StoreUnavailable, match="has stopped"):
            await command


@on_virtual_time
async def test_the_first_of_a_crowd_is_answered_before_the_last_is_let_in():
    runtime, _ = await replica()
    creating = [asyncio.create_task(send(runtime, "0")) for _ in range(200)]
    await runtime.outcome(await creating[0])
    assert not creating[-1].done()
    assert len(set(await asyncio.gather(*creating))) == 200


@on_virtual_time
async def test_an_outage_refuses_a_whole_crowd_when_its_patience_is_over():
    runtime, store = await replica()
    store.down = True
    async with asyncio.timeout(runtime.env.tuning.store_patience_s + 1):
        creating = (send(runtime, "0") for _ in range(900))
        errors = await asyncio.gather(*creating, return_exceptions=True)
    assert {type(error) for error in errors} == {StoreUnavailable}


@on_virtual_time
async def test_a_refusal_whose_client_has_left_is_not_an_error_of_the_host():
    runtime, store = await replica()
    first = await send(runtime, "10")
    await asyncio.sleep(0.1)
    store.delay("conversation", 1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(send(runtime, "0", after=first), 0.5)
    await asyncio.sleep(1)
    assert not asyncio.get_running_loop().unheard()
    with pytest.raises(Refusal, match="busy"):
        await send(runtime, "0", after=first)
