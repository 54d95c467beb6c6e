"""What the parts of one run share: the seed's dice, the clock, the trace and the verdict."""

import itertools
import random
from collections import Counter

from tests.simulation.loop import PROCESS, VirtualLoop

EPOCH_MS = 1_800_000_000_000

# Each seed turns some of these off and others up, so that no kind of fault hides another.
RATES = {
    "model fault": (0, 0.15, 0.5),
    "cut call": (0, 0.15, 0.6),
    "refused content": (0, 0, 0.4),
    "provider work": (0, 0, 0.3),
    "tool fault": (0, 0.2, 0.6),
    "user code fault": (0, 0.15),
    "crash at commit": (0, 0, 0.02, 0.08),
    "freeze at commit": (0, 0, 0.06),
    "crash in a tool": (0, 0.15, 0.3),
    "unknown outcome": (0, 0, 0.04),
    "lost notice": (0, 0.3, 1),
    "slow store": (0, 0.05, 0.3),
    "poison": (0, 0, 0, 0, 0, 0.3),
}

# Under every fault at once, few turns get as far as a second approval or a child's child. So most
# seeds have fewer kinds of fault, and tools and commands that lead towards one feature.
FOCUSES = (None, None, None, "approvals", "waits", "children", "trims", "workflows", "workflows")


class Injected(Exception):
    """A fault of the simulator's own making, which explains whatever is logged with it."""


class World:
    def __init__(self, seed):
        self.loop = VirtualLoop()
        self.rng = random.Random(seed)
        self.rates = {fault: self.rng.choice(rates) for fault, rates in RATES.items()}
        self.focus = self.rng.choice(FOCUSES)
        if self.focus:
            self.rates = {fault: rate * self.chance(0.4) for fault, rate in self.rates.items()}
        self.sole = self.rng.random() < 0.5
        self.healed = False
        self.clock_steps = 0
        self._stepped_ms = self._furthest_ms = 0
        self.upsets = 0  # of hosts and of the store
        self.serial = itertools.count(1)
        self.reached = Counter()
        self.trace = []
        self.broken = None  # the rule that failed, and how

    def wall_ms(self):
        return self.now_ms() + self._stepped_ms

    def step_clock(self, by_ms):
        self.clock_steps += 1
        self._stepped_ms += by_ms
        self._furthest_ms = max(self._furthest_ms, self._stepped_ms)
        self.note("the clock steps by", by_ms)

    def undo_steps_back(self):
        """What was due at once before the clock stepped back has to wait for that time again."""
        if lost_ms := self._furthest_ms - self._stepped_ms:
            self.step_clock(lost_ms)

    def jump_to(self, at):
        """Lets days pass at once. A time that is near comes by itself."""
        if at > self.wall_ms() + 3000:
            self.step_clock(at - self.wall_ms())

    def now_ms(self):
        """The store's clock, on which leases run. It never steps."""
        return EPOCH_MS + int(self.loop.time() * 1000)

    def chance(self, probability):
        return self.rng.random() < probability

    def strikes(self, fault):
        return not self.healed and self.rng.random() < self.rates[fault]

    def pick(self, **weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def note(self, what, *details):
        if not self.loop.interrupted:
            process = PROCESS.get()
            self.trace.append((self.loop.time(), process.name if process else "", what, details))

    def reach(self, situation, *details):
        if not self.loop.interrupted:
            self.reached[situation] += 1
            self.note(situation, *details)

    def require(self, holds, rule, *details):
        """Ends the run without raising, since the code under test might catch an exception."""
        if not (holds or self.loop.interrupted):
            self.note(f"BROKEN: {rule}", *details)
            self.broken = (rule, " ".join(map(str, details)))
            self.loop.interrupted = True
