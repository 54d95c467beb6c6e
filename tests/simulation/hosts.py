"""Hosts as an operator sees them: processes that start, freeze, drain, crash and come back."""

import asyncio
import random
from dataclasses import replace

from outlast.agent.schedule import Schedule
from outlast.runtime import Environment, Runtime
from outlast.store import StoreUnavailable
from tests.simulation.agent import build_agent, build_webhooks
from tests.simulation.loop import Process
from tests.simulation.programs import build_workflow
from tests.simulation.schedule_checks import MESSAGE
from tests.simulation.store import FaultyStore


class Disconnected(Exception):
    """The client lost its host, or left, before the reply."""


SKEW_MS = 700
NO_REPLY = (Disconnected, StoreUnavailable)


class Host:
    """One life of one replica."""

    def __init__(self, sim, place):
        world = self._world = sim.world
        self._sim, self._place = sim, place
        self.process = Process(world.loop, f"{'ABC'[place]}{len(world.loop.processes)}")
        self.policies = sim.policies
        self.serving = self.is_handing_over = False
        self.threads = []
        self.requests = []
        self.store = FaultyStore(sim, self)
        skew_ms = world.rng.choice((0, 0, -SKEW_MS, SKEW_MS))
        self.agent_names = sim.agent_names
        shop, helper = (
            (build_workflow if role in sim.workflows else build_agent)(sim, self, name)
            for role, name in self.agent_names.items()
        )
        is_scheduled = sim.every_s and not sim.schedule_is_over
        env = Environment(
            store=self.store,
            agents={shop.name: shop},
            private_agents={helper.name: helper},
            schedules={"tick": Schedule("tick", shop, MESSAGE, every_s=sim.every_s)}
            if is_scheduled
            else {},
            deps=(sim, self),
            workspaces=sim.workspaces,
            webhooks=build_webhooks(sim),
            tuning=sim.tuning,
            now=lambda: world.wall_ms() + skew_ms,
            rng=random.Random(world.rng.getrandbits(64)),
            jitter=world.rng.random,
        )
        self.runtime = Runtime(env)
        if sim.workflows and world.chance(0.6):  # as when its cache is full: each waking replays
            self.runtime._ledger.parked.keep = lambda turn, run: run.drop()
        self.process.spawn(self._start())

    async def _start(self):
        await self.runtime.start()
        self.idle_tasks = len(self.process.unfinished()) - 1
        self.serving = True
        self._world.note("serves")

    def own_tasks(self):
        others = (*self.threads, *self.requests, asyncio.current_task())
        return [task for task in self.process.unfinished() if task not in others]

    @property
    def is_idle(self):
        """A workflow that has parked here is kept for a while, with its tasks."""
        names = (task.get_coro().__qualname__ for task in self.own_tasks())
        kept = ("ProgramRun._main", "Performance.play", "_without_exit")
        return sum(name not in kept for name in names) == self.idle_tasks

    async def ask(self, request, patience_s=None):
        """Handles `request(runtime)` in this process, for a client outside it."""

        async def handle():
            return await request(self.runtime)

        handler = self.process.spawn(handle())
        self.requests.append(handler)
        handler.add_done_callback(lambda done: done.cancelled() or done.exception())
        exited = asyncio.create_task(self.process.exited.wait())
        await asyncio.wait([handler, exited], timeout=patience_s, return_when="FIRST_COMPLETED")
        exited.cancel()
        if not handler.done() or handler.cancelled():
            handler.cancel()
            raise Disconnected
        return handler.result()

    def crash(self, situation, restart_after_s=None):
        self._world.upsets += 1
        self._world.reach(situation, self.process.name)
        self.process.kill()
        self._replace(restart_after_s or self._world.rng.uniform(0.05, 1))

    def freeze(self, situation):
        world = self._world
        world.upsets += 1
        world.reach(situation, self.process.name)
        world.reached["frozen"] += 1
        self.process.freeze()
        frozen_s = world.rng.uniform(0.2, 2) * self._sim.tuning.lease_s
        self._sim.later(frozen_s, self.process.thaw)

    def deploy(self):
        """A clean shutdown, and a successor whose tools may have other policies."""
        world, sim = self._world, self._sim
        world.upsets += 1
        world.reach("deploy", self.process.name)
        if world.chance(0.5):
            self.change_policies()
        if self.is_handing_over:
            return
        if not world.sole and world.chance(0.5):
            self.is_handing_over = True
            self.process.spawn(self._hand_over())
        else:
            self.process.spawn(self.stop(lingers=world.chance(0.5)))
            self._replace(world.rng.uniform(0, sim.tuning.grace_s + 0.2))

    async def _hand_over(self):
        """As in a redeploy: while it drains, it goes on storing commands for the other hosts."""
        self._world.reach("handover", self.process.name)
        draining = asyncio.create_task(self.runtime.hand_over())
        await asyncio.sleep(self._world.rng.uniform(0, self._sim.tuning.grace_s + 1))
        self._replace(0.01)
        await draining
        await self.stop(lingers=False)

    def change_policies(self):
        world, policies = self._world, dict(self._sim.policies)
        for name in self._sim.favourite_tools[1:]:
            if world.chance(0.15) and not self._sim.workflows:
                policies.pop(name, None)
            elif name in policies:
                repeat = world.pick(never=1, idempotent=1, probe=1)
                policies[name] = replace(policies[name], repeat=repeat, approval=world.chance(0.2))
        if policies != self._sim.policies:
            world.reach("policies change", {n: policies.get(n) for n in self._sim.favourite_tools})
        self._sim.policies = policies

    async def stop(self, lingers):
        """A host inside a larger program lingers: its threads outlive the runtime."""
        self.serving = False
        await self.runtime.stop()
        if lingers:
            while any(run.live and run.process is self.process for run in self._sim.all_runs()):
                await asyncio.sleep(0.5)
            await asyncio.sleep(0.2)
            while not all(request.done() for request in self.requests):
                await asyncio.sleep(0.5)  # one that never ends holds up the whole run
            left = [task.get_coro().__qualname__ for task in self.own_tasks()]
            self._world.require(not left, "nothing left over", "after a stop:", left)
        self._world.note("exits")
        self.process.kill()

    def _replace(self, delay_s):
        self.serving = False
        if self._sim.hosts[self._place] is self:
            self._sim.hosts[self._place] = None
            self._sim.later(delay_s, lambda: self._sim.start_host(self._place))


async def upset_hosts(sim, duration_s):
    """The faults that come at a time of their own, and not at a commit."""
    world, rng = sim.world, sim.world.rng
    for at in sorted(rng.uniform(0, duration_s) for _ in range(rng.choice((0, 1, 2, 4)))):
        await asyncio.sleep(at - world.loop.time())
        if not (host := sim.any_host()):
            continue
        until = at + rng.uniform(0.2, 2) * sim.tuning.lease_s
        others = {"clock": 2, "provider": 1, "rename": 1}
        match world.pick(crash=3, deploy=3, freeze=2, outage=1, partition=1, full=1, **others):
            case "clock":  # not an upset: nothing may change hands for it
                step_s = rng.choice((-3600, -10, 10, 3600))
                world.reach("clock steps back" if step_s < 0 else "clock steps forward")
                world.step_clock(step_s * 1000)
            case "provider":
                sim.provider_down_until = until
            case "rename":
                _rename(sim)
            case "crash":
                if world.chance(0.4):
                    host.change_policies()
                host.crash("crash")
            case "deploy":
                host.deploy()
            case "freeze":
                host.freeze("freeze")
            case "outage":
                sim.disk.down_until = _trouble(world, "store outage", until)
            case "partition":
                host.store.cut_until = _trouble(world, "host cut off from the store", until)
            case "full":
                sim.disk.full_until = _trouble(world, "full disk", until)


def _rename(sim):
    role = sim.world.pick(shop=3, helper=0 if sim.workflows else 1)  # a workflow names it
    sim.agent_names = sim.agent_names | {role: f"{role}{next(sim.world.serial)}"}
    sim.world.reach("agent renamed", sim.agent_names)
    for host in filter(None, sim.hosts):
        if host.serving and not host.process.paused:
            host.deploy()
        else:
            host.crash("crash")


def _trouble(world, situation, until):
    world.upsets += 1
    world.reach(situation, f"until {until:.3f}")
    return until
