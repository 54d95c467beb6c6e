"""What every part of one runtime shares. A simulation replaces the clock and the randomness."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from outlast.agent import Hosted, Schedule
from outlast.agent.workspace import Workspaces
from outlast.core import ids
from outlast.core.budgets import Budget
from outlast.core.callers import Caller
from outlast.core.records import Job
from outlast.core.refusals import Refusal
from outlast.core.state import Call
from outlast.models.prices import Price
from outlast.runtime.loans import Loans
from outlast.runtime.observer import Observer
from outlast.runtime.signal_urls import SignalUrls
from outlast.runtime.threads import Threads
from outlast.store import Store

Webhook = Callable[[Job], Awaitable[None]]
# A function gets an owner and a tenant.
Budgets = (
    Sequence[Budget] | Callable[[str, str | None], Sequence[Budget] | Awaitable[Sequence[Budget]]]
)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    max_running_turns: int = 2000  # on this replica; more wait their turn
    max_running_per_owner: int | None = None  # on all replicas together
    max_running_per_tenant: int | None = None
    max_queue: int = 100  # in one conversation
    max_threads: int = 256  # for each sync tool, probe, hook or instructions function
    max_signal_bytes: int = 256 * 2**10
    max_unread_signals: int = 100  # for one turn
    lease_s: float = 6
    poll_s: float = 1  # the backstop for lost notices
    grace_s: float = 20  # for running model calls and tools, at shutdown
    store_patience_s: float = 10  # how long a command waits for a database that is out of reach
    retention_s: float | None = None

    @property
    def lease_ms(self) -> int:
        return round(self.lease_s * 1000)


def _wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass(kw_only=True)
class Environment:
    store: Store
    agents: Mapping[str, Hosted[Any]]  # those that clients may name
    private_agents: Mapping[str, Hosted[Any]] = field(default_factory=dict)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    webhooks: Mapping[str, Webhook] = field(default_factory=dict)
    signal_urls: SignalUrls = field(default_factory=SignalUrls)
    deps: object = None
    budgets: Budgets = ()
    prices: Mapping[str, Price] = field(default_factory=dict)
    workspaces: Workspaces | None = None
    tuning: Tuning = field(default_factory=Tuning)
    observer: Observer = field(default_factory=Observer)
    before_call: Callable[[Call], Awaitable[None]] | None = None  # a trial holds calls back
    now: Callable[[], int] = _wall_clock_ms
    rng: random.Random = field(default_factory=random.SystemRandom)
    jitter: Callable[[], float] = random.random  # unlike `rng`, it costs no system call
    _last_id_at: int = field(default=0, init=False)

    @cached_property
    def hosted(self) -> Mapping[str, Hosted[Any]]:
        return {**self.agents, **self.private_agents}

    @cached_property
    def loans(self) -> Loans:
        return Loans(part for agent in self.hosted.values() for part in agent.parts)

    @cached_property
    def threads(self) -> Threads:
        return Threads(self.tuning.max_threads)

    def agents_for(self, caller: Caller) -> Mapping[str, Hosted[Any]]:
        if caller.agents is None:
            return self.agents
        return {name: agent for name, agent in self.agents.items() if caller.may_use(name)}

    def agent(self, caller: Caller, name: str) -> Hosted[Any]:
        """For a name that a client gave."""
        if name not in self.agents or not caller.may_use(name):
            known = ", ".join(self.agents_for(caller)) or "no public agent"
            message = f"There is no agent named {name[:100]!r}. This host has: {known}."
            raise Refusal("not_found", "model_not_found", message, param="model")
        return self.agents[name]

    def require_format(self, format: int, why: str) -> None:
        if self.store.format < format:
            message = (
                f"{why}, which needs format {format}. That starts by itself, a few seconds after "
                "the last replica of the previous release has stopped. Ask again then."
            )
            raise Refusal("unavailable", "upgrade_in_progress", message)

    def new_id(self, prefix: str) -> str:
        # Ids made within one millisecond must still sort in the order in which they were made.
        self._last_id_at = max(self.now(), self._last_id_at + 1)
        return ids.new_id(prefix, self._last_id_at, self.rng.getrandbits(ids.ENTROPY_BITS))
