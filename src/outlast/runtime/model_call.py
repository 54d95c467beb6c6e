"""Makes one model call, under its deadlines, and logs what came of it."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from typing import Protocol

from outlast.agent import ToolContext
from outlast.agent.program import FrameworksModel, Step
from outlast.agent.tools import Stored
from outlast.core.events import Event
from outlast.core.fold import apply, fold
from outlast.core.messages import ModelRequest
from outlast.core.parts import ModelError, Usage
from outlast.core.policy import Limits
from outlast.core.reader import Reader
from outlast.core.state import CALL_INTERRUPTED, Turn
from outlast.models import Model, http_status
from outlast.runtime.describe import confide, redact
from outlast.runtime.environment import Environment
from outlast.runtime.observer import ModelFault

log = logging.getLogger("outlast.runtime")


class Sink(Protocol):
    """Where a model call's events go. Each is applied to the turn before the next is made."""

    turn: Turn

    def append(self, events: Iterable[Event]) -> None: ...


Ending = Callable[[Reader, int], Iterable[Event]]


async def call_model(
    env: Environment,
    journal: Sink,
    model: Model,
    request: ModelRequest,
    limits: Limits,
    end: Ending = Reader.end,
) -> None:
    turn, statuses = journal.turn, http_status.watch()
    reader, steps = Reader(turn, request, limits), len(turn.steps)

    def report(code: str) -> None:
        fault = ModelFault(
            model=model.name,
            code=code,
            step=None if isinstance(journal, _Unseen) else steps + 1,
            tools=reader.tools_at_fault(),
            http_status=statuses[-1] if statuses else None,
        )
        env.observer.model_faulted(turn, fault)

    try:
        await _stream(env, journal, model, request, reader, limits)
        journal.append(end(reader, env.now()))
        if len(turn.steps) > steps and turn.steps[-1].cut:
            report(CALL_INTERRUPTED)
        return
    except ModelError as error:
        failure = error
        failure.message = redact(error.message)  # a provider may echo the key that it refused
    except (Exception, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if not isinstance(error, Exception) and task and task.cancelling():
            raise  # else the model awaited something that was cancelled, which is its own fault
        log.exception("Model %s raised.", model.name, extra={"turn": journal.turn.id})
        dropped = isinstance(error, ConnectionError | TimeoutError)
        journal.append(confide(journal.turn, error, env.now()))
        message = f"The model raised {type(error).__name__}."
        failure = ModelError("model_error", message, transient=dropped)
    journal.append([reader.failed(failure, env.now())])
    report(failure.code)


async def call_unseen(
    env: Environment, turn: Turn, model: Model, request: ModelRequest, limits: Limits
) -> Turn:
    """Logs nothing. What came of the call is in a turn of its own, which is not stored."""
    unseen = _Unseen(turn)
    await call_model(env, unseen, model, request, limits, Reader.end_without_calls)
    return unseen.turn


class QuietModelError(ModelError):
    """A passing fault of a quiet call, whose tokens count all the same."""

    def __init__(self, code: str, message: str, usage: Usage) -> None:
        super().__init__(code, message)
        self.usage = usage


def quiet_model_step(
    env: Environment, turn: Turn, model: FrameworksModel, request: ModelRequest, limits: Limits
) -> Step:
    """A framework's model call that nobody is to see, as a call that is safe to repeat."""

    async def body(ctx: ToolContext) -> Stored:
        call = await call_unseen(env, turn, model, request, limits)
        if (fault := call.attempt.fault) and fault.transient:
            raise QuietModelError(fault.failure.code, fault.failure.message, call.usage)
        if fault:
            return Stored(fault.failure.message, None, call.usage, failed=True)
        return Stored("", model.response(), call.usage)

    return Step(
        name=model.name,
        arguments="{}",
        body=body,
        kind="model",
        repeat="idempotent",
        retries=limits.model_retries,
        timeout_s=math.inf,
    )


class _Unseen:
    def __init__(self, turn: Turn) -> None:
        self.turn = fold([turn.created])

    def append(self, events: Iterable[Event]) -> None:
        for event in events:
            apply(self.turn, event)


async def _stream(
    env: Environment,
    journal: Sink,
    model: Model,
    request: ModelRequest,
    reader: Reader,
    limits: Limits,
) -> None:
    loop = asyncio.get_running_loop()
    allowed_s, since = limits.first_token_s, loop.time()
    timer: asyncio.TimerHandle
    answering = False

    # Setting a timer for each delta would cost more than relaying it, so one timer looks again.
    def watch() -> None:
        nonlocal timer
        if loop.time() >= since + allowed_s:
            deadline.reschedule(loop.time())
        else:
            timer = loop.call_at(min(since + allowed_s, loop.time() + limits.stall_s), watch)

    parts = model.stream(request)
    timer = loop.call_later(min(allowed_s, limits.stall_s), watch)
    try:
        async with asyncio.timeout(None) as deadline:
            async for part in parts:
                if not answering:
                    answering = True
                    env.observer.first_part(model.name, loop.time() - since)
                allowed_s, since = limits.stall_s, loop.time()
                journal.append(reader.read(part))
            timer.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        message = f"The model made no progress for {allowed_s:g} s."
        raise ModelError("model_stalled", message, transient=True) from None
    finally:
        timer.cancel()
        if aclose := getattr(parts, "aclose", None):
            await aclose()
