"""Cancels turns, withdraws their requests for approval, and passes stops on to children."""

from outlast.core import commands
from outlast.core.callers import PERMISSIONS, Caller
from outlast.core.conditions import ALWAYS, Condition
from outlast.core.events import Options
from outlast.core.records import Conversation
from outlast.core.transition import Transition
from outlast.runtime import new_turns
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger
from outlast.store import TurnRecord


async def cancel(
    env: Environment,
    ledger: Ledger,
    caller: Caller,
    record: TurnRecord,
    condition: Condition = ALWAYS,
) -> str:
    async def rule(conversation: Conversation) -> Transition | None:
        turn = await ledger.turn(record.id)
        condition.check(turn)
        condition.check_outcomes(turn)
        if commands.cancel_must_dismiss(conversation, turn):
            t = new_turns.dismissal(env, conversation, turn, caller, Options())
        else:
            t = commands.cancel(conversation, turn, caller, env.now())
        if t.conversation == conversation:
            condition.check_needless(turn)
            return None
        for descendant in await ledger.descendants(turn):
            condition.check_outcomes(descendant)
            commands.check_may_stop(caller, descendant)
        return t

    t = await ledger.transact(record.conversation_id, rule)
    return t.new_turn[0].turn_id if t and t.new_turn else record.id


async def withdraw(
    env: Environment, ledger: Ledger, caller: Caller, conversation_id: str, call_id: str | None
) -> None:
    async def rule(conversation: Conversation) -> Transition | None:
        if not (conversation.head and conversation.awaits_answers):
            return None
        head = await ledger.turn(conversation.head)
        asked = {left.call.id for left in head.open_calls if left.to == "approver"}
        if not (call_id in asked if call_id else asked):
            return None
        await ledger.check_may_stop_descendants(caller, head)
        options = Options(store=head.created.options.store)
        return new_turns.dismissal(env, conversation, head, caller, options)

    await ledger.transact(conversation_id, rule, caller)


async def stop_child(env: Environment, ledger: Ledger, conversation_id: str) -> None:
    """Whoever stopped its parent had the right to stop it too."""

    async def rule(conversation: Conversation) -> Transition | None:
        caller = Caller(conversation.owner, permissions=PERMISSIONS, name="parent")
        turns = await ledger.unfinished(conversation)
        if conversation.phase == "awaiting" and not conversation.queue:
            return new_turns.dismissal(env, conversation, turns[0], caller, Options())
        t = commands.cancel_all(conversation, turns, caller, env.now())
        return None if t.conversation == conversation else t

    # Cancelling an answer that was queued leaves its request open, so look again.
    while await env.store.conversation(conversation_id):
        t = await ledger.transact(conversation_id, rule)
        if t is None or t.new_turn:
            return
