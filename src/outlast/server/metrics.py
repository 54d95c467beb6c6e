"""One replica's figures for Prometheus. No label holds anything that a client chose."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import get_args

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.responses import Response

from outlast.core.events import (
    Ended,
    EndStatus,
    Event,
    ModelFailed,
    ModelFinished,
    Signalled,
    WaitBegan,
)
from outlast.core.schedules import Outcome
from outlast.core.state import Turn
from outlast.runtime.observer import Observer
from outlast.server.recoveries import Cause, cause_of
from outlast.server.wait_facts import Ending, Kind, ended_wait, kind_of
from outlast.store import Store, StoreUnavailable

COMMIT_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
FIRST_TOKEN_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics(Observer):
    def __init__(
        self, store: Store, agents: Collection[str], schedules: Collection[str] = ()
    ) -> None:
        self._store = store
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, text: str, label: str) -> prometheus.Counter:
            return prometheus.Counter(name, text, ["agent", label], "outlast", registry=registry)

        self._endings = counter("turns", "Attempts at turns, by how they ended.", "status")
        self._recoveries = counter("recoveries", "Interruptions of turns, by cause.", "cause")
        self._tokens = counter("tokens", "Tokens that models reported.", "direction")
        self._waits = counter("waits", "Waits that began. A child is one kind.", "kind")
        self._wait_endings = prometheus.Counter(
            "outlast_wait_endings",
            "Waits that ended, by how.",
            ["agent", "kind", "ending"],
            registry=registry,
        )
        self._signals = prometheus.Counter(
            "outlast_signals", "Signals that turns took in.", ["agent"], registry=registry
        )
        self._parked = prometheus.Gauge(
            "outlast_parked_turns", "Turns in the database that are parked.", registry=registry
        )
        self._due_times = prometheus.Counter(
            "outlast_schedule_times",
            "Due times of schedules, by whether they started a turn.",
            ["schedule", "outcome"],
            registry=registry,
        )
        self._running = prometheus.Gauge(
            "outlast_running_turns", "Turns that this replica is running.", registry=registry
        )
        self._queued = prometheus.Gauge(
            "outlast_queue_depth", "Turns in the database that wait to run.", registry=registry
        )
        self._commits = prometheus.Histogram(
            "outlast_commit_seconds",
            "Time for the database to take one batch of writes.",
            buckets=COMMIT_BUCKETS_S,
            registry=registry,
        )
        self._first_tokens = prometheus.Histogram(
            "outlast_first_token_seconds",
            "Time from calling a model to its first output.",
            ["model"],
            buckets=FIRST_TOKEN_BUCKETS_S,
            registry=registry,
        )
        # A series that appears with its first count hides that count from rate().
        for metric, values in ((self._endings, EndStatus), (self._recoveries, Cause)):
            for labels in product(agents, get_args(values)):
                metric.labels(*labels)
        for agent, kind in product(agents, get_args(Kind)):
            self._signals.labels(agent)
            self._waits.labels(agent, kind)
            for ending in get_args(Ending):
                self._wait_endings.labels(agent, kind, ending)
        for labels in product(schedules, get_args(Outcome)):
            self._due_times.labels(*labels)

    async def respond(self, request: Request) -> Response:
        try:
            self._queued.set(await self._store.backlog())
            self._parked.set(await self._store.parked())
        except StoreUnavailable:  # the other figures matter most just then
            self._queued.set(math.nan)
            self._parked.set(math.nan)
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    def synced(self, duration_s: float) -> None:
        self._commits.observe(duration_s)

    def first_part(self, model: str, waited_s: float) -> None:
        self._first_tokens.labels(model).observe(waited_s)

    def scheduled(self, name: str, outcome: Outcome, due_at: int, turn_id: str | None) -> None:
        self._due_times.labels(name, outcome).inc()

    def committed(self, turn: Turn, events: Sequence[Event]) -> None:
        if not (agent := turn.created.agent):
            return
        for event in events:
            if cause := cause_of(event):
                self._recoveries.labels(agent, cause).inc()
            if isinstance(event, Ended):
                self._endings.labels(agent, event.status).inc()
            elif isinstance(event, (ModelFinished, ModelFailed)):
                self._tokens.labels(agent, "input").inc(max(0, event.usage.input_tokens))
                self._tokens.labels(agent, "output").inc(max(0, event.usage.output_tokens))
            elif isinstance(event, WaitBegan):
                self._waits.labels(agent, kind_of(event.wait)).inc()
            elif isinstance(event, Signalled):
                self._signals.labels(agent).inc()
            elif ended := ended_wait(turn, event):
                _, kind, ending = ended
                self._wait_endings.labels(agent, kind, ending).inc()

    def working(self, turn: Turn) -> AbstractContextManager[object]:
        if turn.worker:
            self._recoveries.labels(turn.created.agent, "crash").inc()
        return self._running.track_inprogress()
