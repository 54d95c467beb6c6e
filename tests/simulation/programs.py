"""Workflows made up from the seed: steps, waits, children and speech, side by side and in races."""

import asyncio
import dataclasses
import functools
from contextvars import ContextVar

from outlast import ChildError, ToolContext, ToolError, tool, workflow
from tests.simulation.agent import DAYS_S, TIMEOUT_S, SimulatedTool, add_hook
from tests.simulation.child_checks import TASK

ASKED_AFTER = ContextVar("asked_after")  # a performance, and how much it had seen by then


@dataclasses.dataclass
class Node:
    kind: str
    n: int  # unique in a run
    detail: object = None
    parts: tuple = ()
    is_guarded: bool = True  # or its failure ends the turn, and a retry makes it again


def compose(sim, depth=0):
    world, rng = sim.world, sim.world.rng
    n = next(world.serial)
    if world.healed:
        return Node("say", n)
    if world.chance((1, 0.4, 0.15, 0)[depth]):
        kind = world.pick(sequence=8 if depth == 0 else 3, gather=2, group=1, race=3)
        return Node(kind, n, parts=tuple(compose(sim, depth + 1) for _ in range(rng.randint(2, 3))))
    kind = world.pick(step=7, say=2, now=1, sleep=2, wait=3, url=1, child=3)
    details = {
        "step": sim.favourite_tools,
        "sleep": (0.1, 0.5, DAYS_S),
        "wait": (None, 0, 0.5, 2),
        "url": (None, 0.5),
        "child": (False, True),  # whether it speaks
    }
    return Node(kind, n, rng.choice(details.get(kind, [None])), is_guarded=world.chance(0.7))


class Performance:
    """One run of a workflow from its top, which notes all that it sees and says."""

    def __init__(self, sim, host, ctx):
        self._sim, self._host, self._ctx = sim, host, ctx
        self.turn_id = ctx.turn_id
        self.seen = []
        self.said = []
        self.said_by_its_end = []  # what a task says after the workflow has returned is not shown

    async def play(self, node):
        try:
            outcome = await getattr(self, f"_{node.kind}")(node)
        except (ToolError, ChildError) as error:
            if node.parts or not node.is_guarded:
                raise
            outcome = repr(error)
        except TimeoutError:
            outcome = "timed out"
        self.seen.append((node.n, outcome))

    async def _sequence(self, node):
        for part in node.parts:
            await self.play(part)

    async def _gather(self, node):
        await asyncio.gather(*map(self.play, node.parts))

    async def _group(self, node):
        async with asyncio.TaskGroup() as group:
            for part in node.parts:
                group.create_task(self.play(part))

    async def _race(self, node):
        tasks = [asyncio.create_task(self.play(part)) for part in node.parts]
        try:
            await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            self._sim.world.reach("race in a workflow")
            return [task.result() or place for place, task in enumerate(tasks) if task.done()]
        finally:
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _step(self, node):
        ASKED_AFTER.set((self, len(self.seen)))
        return await self._ctx.step(_step(node.detail, self._host.policies[node.detail]), node.n)

    async def _say(self, node):
        self.said.append(f"<{node.n}>")
        self._ctx.say(self.said[-1])

    async def _now(self, node):
        return self._ctx.now().isoformat()

    async def _sleep(self, node):
        await self._ctx.sleep(node.detail)

    async def _wait(self, node):
        return await self._ctx.wait_for("go", timeout_s=node.detail)

    async def _url(self, node):
        url = self._ctx.signal_url("done")
        self._sim.later(self._sim.world.rng.uniform(0, 1), lambda: self._sim.senders.call_back(url))
        self.seen.append((node.n, url))
        return await self._ctx.wait_for("done", timeout_s=node.detail)

    async def _child(self, node):
        place = len(self.said)
        self.said.append("")
        result = await self._ctx.run("helper", f"{TASK}{node.n}", speak=node.detail)
        if node.detail:
            self._sim.world.reach("child speaks")
            self.said[place] = result.output_text
        return result.id, result.output_text


@functools.cache
def _step(name, policy):
    def as_simulated(ctx):
        sim, host = ctx.deps
        call_id = sim.archive.replays.latest_call[ctx.idempotency_key]
        own = dataclasses.replace(ctx, idempotency_key=call_id, workspace=None)
        return SimulatedTool(sim, host, name, policy), own

    async def run(n: int, ctx: ToolContext):
        ctx.deps[0].archive.replays.confirm(*ASKED_AFTER.get())
        simulated, own = as_simulated(ctx)
        return await simulated._call(own)

    async def probe(ctx):
        simulated, own = as_simulated(ctx)
        return await simulated.probe(own)

    return tool(
        run,
        name=name,
        idempotent=policy.repeat == "idempotent",
        probe=probe if policy.repeat == "probe" else None,
        approval=policy.approval,
        parallel=policy.parallel,
        retries=policy.retries if policy.repeat == "idempotent" else 0,
        timeout_s=TIMEOUT_S,
    )


def build_workflow(sim, host, name):
    async def improvise(ctx, message):
        if ctx.turn_id not in sim.programs:
            sim.programs[ctx.turn_id] = compose(sim)
            sim.world.note("program", ctx.turn_id, sim.programs[ctx.turn_id])
        performance, program = Performance(sim, host, ctx), sim.programs[ctx.turn_id]
        sim.archive.replays.begins(host, performance)
        await performance.play(program)
        performance.said.append(f"<{program.n}>" * bool(program.parts))
        performance.said_by_its_end = list(performance.said)
        return performance.said[-1]

    flow = workflow(
        improvise, name=name, limits=sim.limits, workspace="checkpoint" in sim.follow_ups
    )
    return add_hook(sim, flow)
