"""Records what a tool returns after its worker has let go of the turn."""

import asyncio
import contextlib

from outlast.core import commits
from outlast.core.records import Conversation
from outlast.core.refusals import Refusal
from outlast.core.transition import Transition
from outlast.runtime.environment import Environment
from outlast.runtime.ledger import Ledger
from outlast.runtime.tasks import Tasks
from outlast.runtime.tool_runs import ToolRun
from outlast.store import StoreUnavailable


class LateResults:
    def __init__(self, env: Environment, ledger: Ledger) -> None:
        self._env = env
        self._ledger = ledger
        self.recording = Tasks()
        self.unfinished = Tasks()  # one for each run that may still have an effect
        self.adopted = 0

    def adopt(self, run: ToolRun, turn_id: str, conversation_id: str) -> None:
        self.adopted += 1
        run.cancel()
        self.unfinished.spawn(asyncio.wait([run.task]))
        self.recording.spawn(self._record(run, turn_id, conversation_id))

    async def _record(self, run: ToolRun, turn_id: str, conversation_id: str) -> None:
        await asyncio.wait([run.task])
        if not (event := run.late_result(self._env.now())):
            return

        async def rule(conversation: Conversation) -> Transition | None:
            turn = await self._ledger.turn(turn_id)
            has_inbox = turn.format >= 2
            return (
                commits.finish_late(conversation, turn, event) if turn.ending or has_inbox else None
            )

        with contextlib.suppress(Refusal):  # the turn has been erased
            while True:
                with contextlib.suppress(StoreUnavailable):
                    if await self._ledger.transact(conversation_id, rule):
                        return
                await asyncio.sleep(self._env.tuning.poll_s)
