"""A request for an approval is answered once, in one place, and stays closed once it is closed."""

import asyncio

import pytest

from outlast.agent.workspace import Workspaces
from outlast.core.callers import OPERATOR
from outlast.core.events import Options
from outlast.core.messages import Approval, ToolResult, ToolSpec, prompt
from outlast.testing import Call
from tests.runtime.conftest import refusal

BROWSER = Options(client_tools=(ToolSpec("browser", "", {}),))


@pytest.fixture
def paid(shop):
    """The orders that a tool which needs an approval has refunded."""
    orders = []

    def script(request):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return "Done."
        words = last.content[0].text.split()
        calls = [Call("refund", {"order": int(word)}) for word in words if word.isdigit()]
        return calls + [Call("browser")] * ("browse" in words) or "Fine."

    @shop.script(script).tool(approval=True)
    def refund(order: int):
        orders.append(order)
        return f"Refunded {order}."

    return orders


async def ask(shop, message="refund 17", **fields):
    turn = await shop.outcome(await shop.send(message, **fields))
    return turn, *(left.call.id for left in turn.open_calls)


async def never_mind(shop, asker):
    return (await shop.outcome(await shop.send("never mind", after=asker.id))).id


async def cancel(shop, asker):
    await shop.runtime.cancel(OPERATOR, asker.id)
    conversation = await shop.runtime.conversations.get(OPERATOR, asker.created.conversation_id)
    assert (await shop.outcome(conversation.head)).status == "cancelled"


async def say_never_mind_and_delete_that(shop, asker):
    await shop.runtime.delete(OPERATOR, await never_mind(shop, asker))


async def ask_unstored_and_be_erased(shop, asker):
    unstored, _ = await ask(shop, "refund 18", after=asker.id, options=Options(store=False))
    shop.ahead_ms = 3_600_000
    await shop.erased(unstored.id)


@pytest.mark.parametrize(
    "withdraw", [never_mind, cancel, say_never_mind_and_delete_that, ask_unstored_and_be_erased]
)
async def test_a_request_that_was_closed_stays_closed(shop, paid, withdraw):
    asker, call_id = await ask(shop)
    await withdraw(shop, asker)
    for place in ({"after": asker.id}, {"conversation_id": asker.created.conversation_id}):
        refused = await refusal(shop.send(Approval(call_id, True), **place))
        assert (refused.kind, refused.code) == ("conflict", "request_closed")
    assert paid == []


async def test_a_clients_result_does_not_reopen_the_approval_beside_it(shop, paid):
    asker, _, browser = await ask(shop, "refund 17 and browse", options=BROWSER)
    await never_mind(shop, asker)
    refused = await refusal(shop.send(ToolResult(browser, "seen"), after=asker.id))
    assert refused.code == "request_closed"


async def test_a_request_that_is_still_open_is_answered_where_it_is_now(shop, paid):
    asker, first, second = await ask(shop, "refund 17 18")
    await shop.outcome(await shop.send(Approval(first, True), after=asker.id))
    last = await shop.outcome(await shop.send(Approval(second, True), after=asker.id))
    assert (paid, last.output_text) == ([17, 18], "Done.")
    assert last.created.conversation_id == asker.created.conversation_id


async def test_a_branch_is_told_the_result_of_a_call_that_was_approved_elsewhere(shop, paid):
    asker, approved, denied = await ask(shop, "refund 17 18")
    answers = Approval(approved, True), Approval(denied, False)
    await shop.outcome(await shop.send(*answers, after=asker.id))
    await shop.outcome(await shop.send("and now?", after=asker.id))
    assert [each.outcome for each in shop.results()] == ["ok", "denied"]
    assert (shop.results()[0].output, paid) == ("Refunded 17.", [17])


async def test_a_branch_is_not_told_that_a_request_which_is_open_elsewhere_was_skipped(shop, paid):
    asker, first, second = await ask(shop, "refund 17 18")
    answering = await shop.outcome(await shop.send(Approval(first, True), after=asker.id))
    await shop.outcome(await shop.send("and now?", after=asker.id))
    assert [each.outcome for each in shop.results()] == ["ok", "unknown"]
    await shop.outcome(await shop.send(Approval(second, True), after=answering.id))
    assert paid == [17, 18]


@pytest.mark.parametrize("note_first", [False, True])
async def test_once_the_approving_turn_is_deleted_the_outcome_is_unknown(shop, paid, note_first):
    asker, call_id = await ask(shop)
    approving = await shop.outcome(await shop.send(Approval(call_id, True), after=asker.id))
    await shop.runtime.delete(OPERATOR, approving.id)
    conversation_id = asker.created.conversation_id
    if note_first:
        await shop.runtime.conversations.add_items(OPERATOR, conversation_id, (prompt("note"),))
    await shop.outcome(await shop.send("and now?", conversation_id=conversation_id))
    assert [each.outcome for each in shop.results()] == ["unknown"]


@pytest.fixture
async def may_finish(shop, paid, tmp_path):
    """Until it is set, no checkpoint ends, so a conversation's next turn stays in the queue."""
    may_finish = asyncio.Event()

    class SlowWorkspaces(Workspaces):
        async def checkpoint(self, conversation_id, turn_id):
            await may_finish.wait()

    shop.agent.workspace = True
    await shop.open(SlowWorkspaces(tmp_path / "workspaces"))
    return may_finish


@pytest.mark.parametrize("undo", ["cancel", "delete"])
async def test_a_cancel_that_waits_for_a_checkpoint_cannot_be_taken_back(shop, may_finish, undo):
    asker, call_id = await ask(shop)
    closing = await shop.runtime.cancel(OPERATOR, asker.id)
    await getattr(shop.runtime, undo)(OPERATOR, closing)
    await refusal(shop.send(Approval(call_id, True), after=asker.id))
    may_finish.set()
    await shop.outcome(await shop.send("and now?", after=asker.id, if_busy="queue"))
    assert [each.outcome for each in shop.results()] == ["skipped"]


async def test_deleting_the_asker_cancels_an_answer_that_has_not_begun(shop, paid, may_finish):
    asker, call_id = await ask(shop)
    approving = await shop.send(Approval(call_id, True), after=asker.id)
    behind = await shop.send("and now?", after=approving, if_busy="queue")
    await shop.runtime.delete(OPERATOR, asker.id)
    may_finish.set()
    statuses = [(await shop.outcome(each)).status for each in (approving, behind)]
    assert (statuses, shop.said(), paid) == (["cancelled", "completed"], ["and now?"], [])


async def test_the_approval_rule_runs_once_for_each_call(shop):
    asked = []

    @shop.script([[Call("step", {"n": n}) for n in range(30)], "Done."]).tool(
        parallel=False, approval=lambda arguments: asked.append(arguments["n"])
    )
    async def step(n: int):
        return "ok"

    assert (await shop.outcome(await shop.send("go"))).status == "completed"
    assert asked == list(range(30))
