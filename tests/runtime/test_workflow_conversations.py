"""Workflows beside steers, branches, deletes, approvals and other owners."""

import asyncio
import contextlib

import pytest

from outlast import Caller, tool, workflow
from outlast.core.callers import OPERATOR
from outlast.core.events import Began, Spoke
from outlast.core.messages import Approval
from tests.runtime.conftest import refusal
from tests.runtime.test_workflows import answer, serve, signal


@pytest.fixture
def ran():
    return []


@pytest.fixture
def pay(ran):
    async def pay(note: str) -> None:
        ran.append(note)

    return pay


async def test_a_steer_and_a_branch_each_run_from_the_top_with_a_record_of_their_own(
    shop, pay, ran
):
    async def flow(ctx, message):
        await ctx.step(pay, "same")
        try:
            if message == "wait":
                await ctx.wait_for("go")
        finally:
            await ctx.step(pay, message)
        return " ".join(said.text for said in ctx.history if said.role == "user")

    serve(shop, flow)
    first = await shop.send("first")
    await answer(shop, first)
    waiting = await shop.parked(await shop.send("wait", after=first))
    steer = await shop.send(
        "steer", conversation_id=waiting.created.conversation_id, if_busy="steer"
    )
    assert await answer(shop, steer) == "first wait"
    assert await answer(shop, await shop.send("branch", after=first)) == "first"
    assert ran == ["same", "first", "same", "same", "steer", "same", "branch"]


@pytest.mark.parametrize("how", ["timeout", "return", "delete"])
async def test_a_child_that_nobody_waits_for_is_cancelled(shop, how):
    ends = asyncio.Queue()

    @workflow(public=False)
    async def slow(ctx, message):
        await ctx.wait_for("never", prompt="Well?")

    @slow.on_turn_end
    async def note(end):
        ends.put_nowait(end.status)

    async def flow(ctx, message):
        child = asyncio.create_task(ctx.run(slow, message, speak=True))
        if how == "timeout":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child, 1000)
        await ctx.wait_for("go")
        return "Done."

    serve(shop, flow)
    turn_id = await shop.send("a")
    await shop.runtime.input_needed(turn_id)
    if how == "timeout":
        shop.ahead_ms = 1_001_000
    elif how == "return":
        await signal(shop, turn_id)
    else:
        await shop.runtime.delete(OPERATOR, turn_id)
    assert await ends.get() == "cancelled"
    if how == "timeout":
        await signal(shop, turn_id)
    if how != "delete":
        assert await answer(shop, turn_id) == "Done."


async def test_an_approval_that_comes_after_its_timeout_runs_nothing(shop, pay, ran):
    async def flow(ctx, message):
        try:
            await asyncio.wait_for(ctx.step(tool(pay, approval=True), "late"), 1000)
        except TimeoutError:
            return "Too late."

    serve(shop, flow)
    asker = await shop.outcome(await shop.send("a"))
    shop.ahead_ms = 1_001_000
    answering = await shop.send(Approval(asker.open_calls[0].call.id, True), after=asker.id)
    assert (await answer(shop, answering), ran) == ("Too late.", [])


async def test_another_owner_finds_nothing_and_an_approver_does_not_become_the_caller(
    shop, pay, ran
):
    async def flow(ctx, message):
        await ctx.step(tool(pay, approval=True), ctx.caller.owner)
        await ctx.wait_for("go")
        return ctx.caller.owner

    serve(shop, flow)
    asker = await shop.outcome(await shop.send("a", caller=Caller("ann")))
    answering = await shop.send(Approval(asker.open_calls[0].call.id, True), after=asker.id)
    await shop.parked(answering)
    bob = Caller("bob", permissions=("chat", "approve"))
    assert (await refusal(shop.runtime.signals.send(bob, answering, "go", 1))).code == "not_found"
    await signal(shop, answering)
    assert (await answer(shop, answering), ran) == ("ann", ["ann"])


@workflow(public=False)
async def writer(ctx, message):
    if message == "Late. ":
        await ctx.sleep(1000)
    return message


async def test_what_a_child_has_said_is_shown_before_an_approval_is_asked_for(shop, pay):
    async def flow(ctx, message):
        await ctx.run(writer, "Late. ", speak=True)
        await ctx.step(tool(pay, approval=True), "it")

    serve(shop, flow)
    turn_id = await shop.send("a")
    waits = (await shop.parked(turn_id)).waits
    await shop.parked(waits[0][1].child.turn_id)
    shop.ahead_ms = 1_001_000
    assert (await shop.outcome(turn_id)).output_text == "Late. "


async def test_a_child_that_waited_for_the_floor_speaks_after_the_approval(shop, pay):
    async def flow(ctx, message):
        late = asyncio.create_task(ctx.run(writer, "Late. ", speak=True))
        await asyncio.create_task(ctx.run(writer, "Early.", speak=True))
        await ctx.step(tool(pay, approval=True), "it")
        await late

    serve(shop, flow)
    asker = await shop.outcome(await shop.send("a"))
    await shop.parked(asker.waits[0][1].child.turn_id)
    answering = await shop.send(Approval(asker.open_calls[0].call.id, True), after=asker.id)
    shop.ahead_ms = 1_001_000
    assert await answer(shop, answering) == "Late. Early."


async def test_a_turn_does_not_park_between_one_speaker_and_the_next(shop):
    async def flow(ctx, message):
        speakers = (ctx.run(writer, text, speak=True) for text in ("Late. ", "Early."))
        await asyncio.gather(ctx.wait_for("go"), *speakers)

    serve(shop, flow)
    turn_id = await shop.send("a")
    late = (await shop.parked(turn_id)).waits[1][1].child
    await shop.parked(late.turn_id)
    shop.ahead_ms = 1_001_000
    await shop.shown(turn_id, Spoke)
    assert (await shop.parked(turn_id)).output_text == "Late. Early."


@pytest.mark.parametrize("names", [("go", "go"), ("yes", "no")])
async def test_signals_are_taken_in_the_order_of_storing_whatever_their_senders_clocks(shop, names):
    async def flow(ctx, message):
        waits = [asyncio.create_task(ctx.wait_for(name)) for name in reversed(names)]
        return await next(asyncio.as_completed(waits))

    serve(shop, flow)
    turn_id = await shop.send("a")
    await shop.parked(turn_id)
    await shop.runtime._scheduler.drain()  # so that the turn finds both when it wakes
    for shop.ahead_ms, name, value in ((60_000, names[0], "first"), (0, names[1], "second")):
        await shop.runtime.signals.send(OPERATOR, turn_id, name, value)
    await shop.restart()
    assert await answer(shop, turn_id) == "first"


async def test_a_steer_starts_though_the_workflow_raises_before_it_has_heard_of_it(shop):
    may_raise = asyncio.Event()

    async def flow(ctx, message):
        if message == "fail":
            await may_raise.wait()
            raise ValueError
        return "Steered."

    serve(shop, flow)
    first = await shop.send("fail")
    await shop.shown(first, Began)
    listeners = shop.runtime._ledger.listeners
    deaf, listeners[:] = list(listeners), []  # as on another replica
    steer = await shop.send("other", after=first, if_busy="steer")
    listeners += deaf
    may_raise.set()
    assert (await shop.outcome(first)).ending.reason == "steered"
    assert await answer(shop, steer) == "Steered."


async def test_an_approved_call_cannot_be_deleted_before_its_answer_has_begun(shop, pay, ran):
    async def flow(ctx, message):
        await ctx.step(tool(pay, approval=True), "it")
        return "Paid."

    serve(shop, flow)
    asker = await shop.outcome(await shop.send("a"))
    call_id, conversation_id = asker.open_calls[0].call.id, asker.created.conversation_id
    shop.runtime._scheduler.has_successor = True  # it stores turns, and runs none
    await shop.runtime._scheduler.drain()
    answering = await shop.send(Approval(call_id, True), after=asker.id)
    forget = shop.runtime.conversations.forget(
        OPERATOR, conversation_id, asker.id, calls=(call_id,)
    )
    assert (await refusal(forget)).code == "conversation_locked"
    await shop.restart()
    assert (await answer(shop, answering), ran) == ("Paid.", ["it"])
