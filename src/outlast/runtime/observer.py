"""What the runtime tells those who only watch: logs, metrics and traces."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from outlast.core.events import DELTAS, CallsOpened, Event, ToolFinished, ToolStarted
from outlast.core.parts import Usage
from outlast.core.schedules import Outcome
from outlast.core.state import Call, Turn

NOTHING = contextlib.nullcontext()  # for an observer that need not surround the work
_ROUTINE = (*DELTAS, CallsOpened, ToolStarted)
_NO_USAGE = Usage()


def is_routine(turn: Turn, event: Event) -> bool:
    """Deltas, and calls that open, start and return: nearly all events, and no observer's news."""
    if isinstance(event, ToolFinished):
        return turn.calls[event.result.call_id].wait is None and event.usage == _NO_USAGE
    return isinstance(event, _ROUTINE)


@dataclass(frozen=True, kw_only=True)
class ModelFault:
    """A model call that failed, or whose tool calls were cut off. It holds no message's text."""

    model: str
    code: str
    step: int | None  # from 1. None for a call that leaves no event of its own, such as a summary
    tools: Sequence[str]
    http_status: int | None


class Observer:
    """Does nothing. A subclass must be quick, and must neither raise nor change the turn."""

    def synced(self, duration_s: float) -> None:
        """The store has taken one batch of writes."""

    def committed(self, turn: Turn, events: Sequence[Event]) -> None:
        """`turn` may be ahead of these events. Those that are routine may be left out."""

    def first_part(self, model: str, waited_s: float) -> None:
        """A model call has begun to answer."""

    def model_faulted(self, turn: Turn, fault: ModelFault) -> None:
        """Comes before the event that records it is committed."""

    def scheduled(self, name: str, outcome: Outcome, due_at: int, turn_id: str | None) -> None:
        """A schedule's time has come. The turn is the new one, or any that is in its way."""

    def trace_parent(self) -> str | None:
        """Names the work that is under way, for a child that it starts to link to."""
        return None

    def working(self, turn: Turn) -> AbstractContextManager[object]:
        """Surrounds one worker's time with a turn. `turn.worker` is set if the last one crashed."""
        return NOTHING

    def calling_model(self, turn: Turn, model: str) -> AbstractContextManager[object]:
        return NOTHING

    def running_tool(self, turn_id: str, call: Call) -> AbstractContextManager[object]:
        return NOTHING


class Observers(Observer):
    """Tells each of several."""

    def __init__(self, *observers: Observer) -> None:
        self._all = observers

    def synced(self, duration_s: float) -> None:
        for each in self._all:
            each.synced(duration_s)

    def committed(self, turn: Turn, events: Sequence[Event]) -> None:
        for each in self._all:
            each.committed(turn, events)

    def first_part(self, model: str, waited_s: float) -> None:
        for each in self._all:
            each.first_part(model, waited_s)

    def model_faulted(self, turn: Turn, fault: ModelFault) -> None:
        for each in self._all:
            each.model_faulted(turn, fault)

    def scheduled(self, name: str, outcome: Outcome, due_at: int, turn_id: str | None) -> None:
        for each in self._all:
            each.scheduled(name, outcome, due_at, turn_id)

    def trace_parent(self) -> str | None:
        return next(filter(None, (each.trace_parent() for each in self._all)), None)

    def working(self, turn: Turn) -> AbstractContextManager[object]:
        return _nested([each.working(turn) for each in self._all])

    def calling_model(self, turn: Turn, model: str) -> AbstractContextManager[object]:
        return _nested([each.calling_model(turn, model) for each in self._all])

    def running_tool(self, turn_id: str, call: Call) -> AbstractContextManager[object]:
        return _nested([each.running_tool(turn_id, call) for each in self._all])


def _nested(managers: list[AbstractContextManager[object]]) -> AbstractContextManager[object]:
    wanted = [manager for manager in managers if manager is not NOTHING]
    return _entered(wanted) if wanted else NOTHING


@contextlib.contextmanager
def _entered(managers: list[AbstractContextManager[object]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for manager in managers:
            stack.enter_context(manager)
        yield
