"""OpenTelemetry spans by the GenAI conventions, without messages, arguments or results."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import ParamSpec

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from outlast.core.events import Event, WaitBegan
from outlast.core.state import Call, Turn
from outlast.core.waits import Origin
from outlast.runtime.observer import NOTHING, Observer
from outlast.server.recoveries import cause_of
from outlast.server.wait_facts import ended_wait, kind_of

P = ParamSpec("P")

_W3C = TraceContextTextMapPropagator()
_PROVIDERS = {"openai-chat": "openai"}  # the others go by their own names


def _if_traced(work: Callable[P, Iterator[None]]) -> Callable[P, AbstractContextManager[object]]:
    """Even spans that go nowhere would take a twentieth of a short turn's time."""
    traced = contextlib.contextmanager(work)

    def surround(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[object]:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return NOTHING
        return traced(*args, **kwargs)

    return surround


class Tracing(Observer):
    """Records nothing until the application sets up an OpenTelemetry SDK."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("outlast")
        self._spans: dict[str, Span] = {}  # of the turns that have a worker here

    def trace_parent(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    def committed(self, turn: Turn, events: Sequence[Event]) -> None:
        if not self._spans or (span := self._spans.get(turn.id)) is None:
            return
        for event in events:
            if cause := cause_of(event):
                span.add_event("outlast.recovery", {"cause": cause})
            elif isinstance(event, WaitBegan):
                facts = {"call": event.call_id, "kind": kind_of(event.wait)}
                child = {"child": event.wait.child.turn_id} if event.wait.child else {}
                span.add_event("outlast.wait_began", facts | child)
            elif ended := ended_wait(turn, event):
                facts = dict(zip(("call", "kind", "ending"), ended, strict=True))
                span.add_event("outlast.wait_ended", facts)

    @_if_traced
    def working(self, turn: Turn) -> Iterator[None]:
        created = turn.created
        with self._span("invoke_agent", created.agent, turn.id) as span:
            if created.origin:
                _link(span, created.origin)
            span.set_attribute("gen_ai.agent.name", created.agent)
            span.set_attribute("gen_ai.conversation.id", created.conversation_id)
            span.set_attribute("outlast.turn.attempt", turn.attempt.number)
            span.set_attribute("outlast.turn.after_crash", turn.worker is not None)
            self._spans[turn.id] = span
            try:
                yield
            finally:
                self._spans.pop(turn.id, None)
            span.set_attribute("outlast.turn.status", turn.status)
            span.set_attribute("outlast.turn.parked", turn.parked)
            if turn.ending and turn.ending.failure:
                _fail(span, turn.ending.failure.code)

    @_if_traced
    def calling_model(self, turn: Turn, model: str) -> Iterator[None]:
        provider, name = model.split(":", 1) if ":" in model else ("custom", model)
        before, steps = turn.usage, len(turn.steps)
        with self._span("chat", name, turn.id, SpanKind.CLIENT) as span:
            span.set_attribute("gen_ai.provider.name", _PROVIDERS.get(provider, provider))
            span.set_attribute("gen_ai.request.model", name)
            span.set_attribute("gen_ai.conversation.id", turn.created.conversation_id)
            yield
            for tokens in ("input_tokens", "output_tokens"):
                used = getattr(turn.usage, tokens) - getattr(before, tokens)
                span.set_attribute(f"gen_ai.usage.{tokens}", used)
            if len(turn.steps) > steps:
                span.set_attribute("gen_ai.response.finish_reasons", [turn.steps[-1].reason])
            elif turn.attempt.fault:
                _fail(span, turn.attempt.fault.failure.code)

    @_if_traced
    def running_tool(self, turn_id: str, call: Call) -> Iterator[None]:
        with self._span("execute_tool", call.request.name, turn_id) as span:
            span.set_attribute("gen_ai.tool.name", call.request.name)
            span.set_attribute("gen_ai.tool.call.id", call.id)
            yield

    @contextlib.contextmanager
    def _span(
        self, operation: str, subject: str, turn_id: str, kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=kind,
            attributes={"gen_ai.operation.name": operation, "outlast.turn.id": turn_id},
            record_exception=False,  # its message may quote the conversation
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                _fail(span, type(error).__qualname__)
                raise


def _link(span: Span, origin: Origin) -> None:
    """A link, not a parent: a child may run days later, and on another replica."""
    span.set_attribute("outlast.turn.parent_id", origin.turn_id)
    if origin.trace:
        context = _W3C.extract({"traceparent": origin.trace})
        span.add_link(trace.get_current_span(context).get_span_context())


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
