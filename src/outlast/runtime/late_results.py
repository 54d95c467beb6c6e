"""Records what a tool returns after its worker has let go of the turn."""

import asyncio
import contextlib

from outlast.core.commands import Transition
from outlast.core.events import ToolFinishedLate
from outlast.core.refusals import Refusal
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

    def adopt(self, run: ToolRun, turn_id: str, conversation_id: str) -> None:
        run.cancel()
        self.unfinished.spawn(asyncio.wait([run.task]))
        self.recording.spawn(self._record(run, turn_id, conversation_id))

    async def _record(self, run: ToolRun, turn_id: str, conversation_id: str) -> None:
        await asyncio.wait([run.task])
        if not run.result:
            return
        event = ToolFinishedLate(self._env.now(), run.result)
        with contextlib.suppress(Refusal):  # the turn has been erased
            while not await self._append(event, turn_id, conversation_id):
                await asyncio.sleep(self._env.tuning.poll_s)

    async def _append(self, event: ToolFinishedLate, turn_id: str, conversation_id: str) -> bool:
        """Only a turn at rest takes a write from outside its lease."""
        try:
            record = await self._env.store.turn(turn_id)
            if record and record.status == "in_progress":
                return False
            conversation, turn = await self._ledger.with_conversation(turn_id, conversation_id)
            if not turn.ending:  # it has been retried meanwhile
                return False
            transition = Transition(conversation, self._env.now(), [(turn, (event,))])
            return await self._ledger.commit(transition) is not None
        except StoreUnavailable:
            return False
