"""One seed: a spell of faults, in which nothing may break, and then calm, in which all must end."""

import asyncio
import contextvars
import logging
import re
import traceback
from collections import Counter, deque
from dataclasses import dataclass

from outlast import ChildError, ToolError
from outlast.core import codec
from outlast.core.policy import Limits
from outlast.protocols.responses.projection import Projection
from outlast.runtime import Tuning
from tests.simulation.agent import POLICIES, FakeWorkspaces, choose_tools
from tests.simulation.archive import Archive
from tests.simulation.child_checks import ORPHAN
from tests.simulation.clients import Clients
from tests.simulation.effect_checks import check_jobs_done
from tests.simulation.hosts import SKEW_MS, Host, upset_hosts
from tests.simulation.senders import Senders
from tests.simulation.settling import PATIENCE_S, end_schedule, settle
from tests.simulation.store import Disk
from tests.simulation.wire_checks import check_wire
from tests.simulation.world import Injected, World

# Caches that keep the latest ids on purpose, and a list that is emptied at intervals.
BOUNDED = ("._admitted", ".parked._kept", "._stale")
ID = re.compile(r"(resp|call|conv|worker)_([0-9a-f]{28})")


class Simulation:
    def __init__(self, world):
        self.world, rng = world, world.rng
        self.tuning = Tuning(
            lease_s=3,
            poll_s=1,
            grace_s=rng.choice((0, 0.3, 2)),
            store_patience_s=rng.choice((1, 10)),
            max_queue=3,
            max_running_turns=rng.choice((1, 50, 50)),
        )
        self.limits = Limits(
            max_steps=rng.choice((2, 6, 6)),
            max_tokens=rng.choice((None, None, None, 30)),
            model_retries=rng.choice((0, 1, 3)),
            retry_for_s=rng.choice((0, 0, 3, 3600)),
            max_children=rng.choice((1, 32)),
            max_depth=rng.choice((1, 2, 2)),
            backoff_s=0.1,
            first_token_s=1,
            stall_s=0.6,
        )
        names = ("first", "fallback")[: rng.choice((1, 1, 2))]
        self.models = [(name, world.chance(0.25)) for name in names]
        self.context_window = rng.choice((700, 1500, 10**6, 10**6))
        if world.focus == "trims":
            self.context_window = rng.choice((500, 700))
        self.binds_reasoning = world.chance(0.3)  # to the messages before it
        self.favourite_tools = choose_tools(world)
        self.policies = {name: POLICIES[name] for name in self.favourite_tools}
        self.agent_names = {"shop": "shop", "helper": "helper"}  # by role: the public one first
        has_workflows = world.focus == "workflows"
        self.workflows = ("shop", "helper")[: rng.choice((1, 1, 2)) * has_workflows]  # by role
        self.programs = {}  # by turn
        self.every_s, self.schedule_is_over = rng.choice((0.7, 2, *[None] * 12)), False
        self.provider_down_until = 0
        self.calls_first = {None: 0.7, "trims": 0.2}.get(world.focus, 0.9)  # before it answers
        self.client_tools = world.chance(0.2)
        self.follow_ups = [kind for kind in ("checkpoint", "hook", "webhook") if world.chance(0.3)]
        # Many short runs find more than a few long ones, but some faults take time to ripen.
        self.faults_s, self.commands_per_s = rng.choice(
            ((3, 2), (5, 1.5)) if world.focus else ((1, 3), (2, 1), (2, 2), (4, 0.5), (5, 1.5))
        )
        is_upgrading = not world.sole and world.chance(0.3)
        self.format_1_until = rng.uniform(0, self.faults_s) if is_upgrading else 0

        # What was asked for, said and done, for the checkers.
        self.requests = {}
        self.answers = {}
        self.last_answer = {}  # by turn
        self.runs = {}  # by idempotency key
        self.jobs_done = {}
        self.reruns_used = Counter()
        self.reruns_asked = set()
        self.retries_won = set()
        self.said_not_to_have_run = set()
        self.given_up = set()  # turns whose checkpoints failed too often
        self.poisoned = set()  # turns that crash their host
        self.edited = set()  # turns that somebody tried to take a call out of
        self.unsaid = set()  # messages that somebody tried to delete
        self.refused = set()  # turns that have sent content which was refused
        self.filtered = set()  # turns with an answer that the content filter stopped
        self.overflowed = set()  # turns that have overflowed the context window
        self.reordered = set()  # conversations whose queues somebody tried to reorder
        self.doomed = set()  # conversations that somebody tried to delete

        self.disk = Disk(world)
        self.archive = Archive(self)
        self.workspaces = FakeWorkspaces(self)
        self.clients = Clients(self)
        self.senders = Senders(self)
        self.hosts = [None] * (1 if world.sole else rng.choice((2, 2, 3)))

    def start_host(self, place):
        self.hosts[place] = Host(self, place)

    def any_host(self):
        serving = [host for host in self.hosts if host and host.serving]
        return self.world.rng.choice(serving) if serving else None

    def later(self, delay_s, action):
        """Outside any process, so that it happens whatever becomes of the caller's."""
        self.world.loop.call_later(delay_s, action, context=contextvars.Context())

    def all_runs(self):
        return (run for runs in self.runs.values() for run in runs)

    def require_checkpoint(self, turn):
        done = ("checkpoint", turn.id, True) in self.jobs_done or turn.id in self.given_up
        wanted = "checkpoint" in self.follow_ups
        self.world.require(done or not wanted, "jobs once", turn.id, "has no checkpoint yet")

    async def run(self):
        world = self.world
        world.reach("sole host" if world.sole else "replicas", world.rates)
        for place in range(len(self.hosts)):
            self.start_host(place)
        await asyncio.sleep(0.001)
        await asyncio.gather(self.clients.act(self.faults_s), upset_hosts(self, self.faults_s))
        world.healed = True
        world.note("the faults stop")
        await end_schedule(self)
        await settle(self)
        await self._carry_on()
        await settle(self)
        await self._check_erasure()
        self._audit()
        await asyncio.gather(*(host.process.spawn(host.runtime.stop()) for host in self.hosts))
        await asyncio.sleep(0.001)  # for the workflows that were dropped to unwind
        for host in self.hosts:
            world.require(not host.own_tasks(), "nothing left over", host.own_tasks())
        for error in world.loop.unheard():
            explained = isinstance(error, Injected)  # its host died before it could look
            world.require(explained, "no unexplained error", "nobody heard of", _described(error))

    async def _check_erasure(self):
        """What was deleted is gone, unless a later turn has it in its history."""
        if not any(map(self.archive.is_erasable, self.archive.turns.values())):
            return
        if self.disk.query("SELECT 1 FROM jobs"):
            await asyncio.sleep(2 * self.tuning.lease_s)  # until they count as stranded
        self.world.undo_steps_back()
        await asyncio.sleep(2 * SKEW_MS / 1000)
        host = self.hosts[0]
        await host.ask(lambda runtime: runtime._housekeeping._sweep())
        stored = dict(self.disk.query("SELECT id, parent_id FROM turns"))
        heads = dict(self.disk.query("SELECT id, head FROM conversations"))
        for turn in self.archive.turns.values():
            caller = next(self.archive.children.ancestors(turn.conversation), None)
            is_due = caller.id not in stored if caller else turn.must_go
            is_needed = turn.id in stored.values() or any(
                head == turn.id and id != turn.conversation for id, head in heads.items()
            )
            if turn.id in stored:
                self.world.require(is_needed or not is_due, "deleted is erased", turn.id)
            elif caller:
                self.world.reach("child erased")
                self.world.require(is_due, ORPHAN, turn.id, "was erased before its parent")

    async def _carry_on(self):
        await asyncio.sleep(self.tuning.poll_s if self.format_1_until else 0)
        visible = "SELECT id FROM conversations WHERE NOT hidden AND NOT child"
        ids = [id for (id,) in self.disk.query(visible)]
        async with asyncio.timeout(PATIENCE_S):
            turns = await asyncio.gather(*map(self.clients.carry_on, ids))
        for id, turn in zip(ids, turns, strict=True):
            answered = turn and turn.status == "completed"
            emptied = not turn and all(map(self.archive.is_erasable, self.archive.of(id)))
            self.world.require(answered or emptied, "valid history", id, "is bricked")

    def _audit(self):
        require = self.world.require
        for turn in self.archive.turns.values():
            check_jobs_done(self, turn)
            rows = self.archive.rows(turn.id)
            if not rows and self.archive.is_erasable(turn):
                self.world.reach("turn erased")
                continue
            require(rows == turn.rows, "committed before seen", turn.id, "has changed")
            projection = Projection(after=-1)
            check_wire(self.world, turn, projection.read(map(codec.decode, turn.rows)))
            codes = [error["code"] for error in projection.snapshot()["outlast"]["errors"]]
            for event in (*turn.all("model_failed"), *turn.all("ended")):
                code = event.get("failure", {}).get("code")
                require(code in (None, *codes), "failures are visible", turn.id, code)
        left = [path for host in self.hosts for path in _left_over(host)]
        require(not left, "nothing left over", left)


def _left_over(host):
    """Where an idle runtime still holds on to an id."""
    todo, seen = [("runtime", host.runtime)], set()
    while todo:
        path, value = todo.pop()
        if id(value) in seen or path.endswith(BOUNDED):
            continue
        seen.add(id(value))
        if isinstance(value, str) and value.startswith(("resp_", "conv_", "call_")):
            yield path
        elif isinstance(value, dict):
            todo += ((path, each) for pair in value.items() for each in pair)
        elif isinstance(value, list | set | tuple | deque):
            todo += ((path, each) for each in value)
        elif type(value).__module__.startswith("outlast.runtime"):
            names = getattr(value, "__slots__", None) or vars(value)
            todo += ((f"{path}.{name}", getattr(value, name)) for name in names)


class _Errors(logging.Handler):
    """An error in the host's log must have an injected fault behind it."""

    def __init__(self, sim):
        super().__init__(logging.WARNING)
        self._sim = sim

    def emit(self, record):
        world, message = self._sim.world, record.getMessage()
        world.note("log", message)
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, Injected | ToolError | ChildError | ExceptionGroup):
            return  # the last three are what a workflow lets escape, and its ending is judged
        if "Injected" in message:
            return
        if isinstance(error, TimeoutError) and world.reached["frozen"]:
            return
        if "checkpoint is given up" in message and (world.upsets or world.rates["user code fault"]):
            self._sim.given_up.add(record.turn)
        elif error or record.levelno >= logging.ERROR:
            world.require(False, "no unexplained error", message, _described(error))


def _described(error):
    return "".join(traceback.format_exception(error)) if error else ""


@dataclass
class Result:
    seed: int
    broken: tuple[str, str] | None  # the rule, and how
    reached: Counter
    notes: list

    def trace(self):
        """One line for each thing that happened, with ids shortened in order of appearance."""
        numbers = {}

        def shorten(match):
            return f"{match[1]}{numbers.setdefault(match[2], len(numbers) + 1)}"

        lines = (
            f"{at:7.3f} {who:4} {what} "
            + " ".join(d.decode() if isinstance(d, bytes) else str(d) for d in details)
            for at, who, what, details in self.notes
        )
        return ID.sub(shorten, "\n".join(line.rstrip() for line in lines))

    def __str__(self):
        if not self.broken:
            return f"Seed {self.seed} kept every rule."
        rule, how = self.broken
        return (
            f"Seed {self.seed} broke '{rule}': {how}\n"
            f"See its trace: python -m tests.simulation --seed {self.seed}"
        )


def simulate(seed, scenario=Simulation.run):
    world = World(seed)
    sim = Simulation(world)
    logger = logging.getLogger("outlast")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [_Errors(sim)], False
    try:
        world.loop.run(scenario(sim))
    except Exception as error:
        world.broken = world.broken or ("no unexplained error", _described(error))
    finally:
        logger.handlers, logger.propagate = before
    return Result(seed, world.broken, +world.reached, world.trace)
