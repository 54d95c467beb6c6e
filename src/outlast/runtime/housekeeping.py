"""Erases, in small batches, what was deleted, was never meant to be stored, or is too old."""

import asyncio
import logging
from collections.abc import Collection

from outlast.agent.workspace import Workspaces
from outlast.runtime.environment import Environment
from outlast.runtime.erasures import FIRST_PAUSE_S, Erasures
from outlast.runtime.ledger import Ledger
from outlast.runtime.tasks import PeriodicTask

log = logging.getLogger("outlast.runtime")

BATCH = 50
EVERY_S = 30


class Housekeeping:
    def __init__(self, env: Environment, ledger: Ledger, job_lanes: Collection[str]) -> None:
        self._env = env
        self._job_lanes = list(job_lanes)
        self._folders_may_be_orphaned = True  # the last process may have died before removing them
        self.retention_s = env.tuning.retention_s
        self.sweeping = PeriodicTask(self._sweep, EVERY_S)
        self.erasures = Erasures(env, ledger, self.sweeping.wake)

    async def _sweep(self) -> None:
        """An owner's erasure takes several rounds, as it waits for turns and jobs to end."""
        erasures, pause_s = self.erasures, FIRST_PAUSE_S
        while True:
            pending = await self._env.store.pending_erasures()
            for erasure in pending:
                await erasures.delete(erasure)
            await self._erase_what_is_due()
            emptied = [erasure for erasure in pending if await erasures.is_emptied(erasure)]
            # Another replica may have erased the rows, and died before it removed the folders.
            self._folders_may_be_orphaned |= bool(emptied)
            if self._folders_may_be_orphaned and (workspaces := self._env.workspaces):
                self._folders_may_be_orphaned = not await self._remove_orphans(workspaces)
                if self._folders_may_be_orphaned:
                    return
            for erasure in emptied:
                await erasures.finish(erasure)
            if emptied == pending:
                return
            await asyncio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, self._env.tuning.poll_s)

    async def _erase_what_is_due(self) -> None:
        store, tuning = self._env.store, self._env.tuning
        while self.retention_s is not None:
            if not await store.expire(self._env.now() - round(self.retention_s * 1000), BATCH):
                break
        # A hook whose agent is gone must not keep a deleted turn. Another replica gets its chance.
        overdue_ms = 0 if store.sole else tuning.lease_ms
        await store.drop_stranded_jobs(self._job_lanes, overdue_ms, self._env.now())
        while await store.erase(self._env.now(), BATCH):
            self._folders_may_be_orphaned = True

    async def _remove_orphans(self, workspaces: Workspaces) -> bool:
        """Returns whether all are gone. One that cannot be removed holds up no other."""
        all_gone = True
        for conversation_id in workspaces.conversation_ids():
            if await self._env.store.conversation(conversation_id) is None:
                try:
                    await workspaces.remove(conversation_id)
                except Exception:
                    all_gone = False
                    extra = {"conversation": conversation_id}
                    log.exception(
                        "A workspace was not erased, and will be tried again.", extra=extra
                    )
        return all_gone
