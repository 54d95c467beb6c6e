"""Reads one model call: turns its parts into events, and judges whether its calls are whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from outlast.core import doubts, ids, typed
from outlast.core import events as ev
from outlast.core.annotations import Annotator
from outlast.core.arguments import Unreadable, read_arguments
from outlast.core.codec import mend
from outlast.core.messages import ModelRequest, Opaque, ProviderWork, Text, ToolCall
from outlast.core.parts import (
    Annotation,
    CallFragment,
    Finish,
    FinishReason,
    Heartbeat,
    ModelError,
    Part,
    Reasoning,
    ReasoningEnd,
    Usage,
)
from outlast.core.policy import Limits
from outlast.core.repeated_text import TextMatcher
from outlast.core.state import CALL_INTERRUPTED, Turn
from outlast.core.stream_limits import StreamLimits
from outlast.core.think_tags import Piece, ThinkTags

_DEFAULT_LIMITS = Limits()


@dataclass(slots=True)
class _PrivateCall:
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    opaque: Opaque | None = None


class Reader:
    """Each event that it yields must be applied to the turn before the next is taken.

    Tool calls stay in here until the model call has ended properly, so an interruption drops them.
    """

    def __init__(self, turn: Turn, request: ModelRequest, limits: Limits = _DEFAULT_LIMITS) -> None:
        self._turn = turn
        self._request = request
        self._limits = StreamLimits(limits.max_calls)
        self._earlier_items = len(turn.items)
        self._matcher = TextMatcher(turn)
        self._matcher.text(request.prefill)
        self._annotator = Annotator(turn, self._matcher)
        self._tags = ThinkTags(answer_has_begun=bool(request.prefill))
        self._calls: dict[int, _PrivateCall] = {}
        self._work: dict[str, int] = {}
        self._reasoning: int | None = None
        self._half_pair = ""
        self._usage = Usage()
        self._finish: FinishReason | None = None

    def read(self, part: Part) -> Iterator[ev.Event]:
        self._limits.count_part(part)
        match part:
            case Text():
                text = self._whole_characters(part.text)
                self._annotator.count(len(text))
                if self._tags.state == "answer":
                    yield from self._text(text)
                else:
                    yield from self._pieces(self._tags.read(text))
            case Reasoning():
                if text := self._whole_characters(part.text):
                    yield from self._pieces([*self._tags.flush(), Reasoning(text)])
                    self._annotator.restart()
            case ReasoningEnd():
                if self._reasoning is not None or part.opaque:
                    yield from self._pieces([*self._tags.flush(), part])
                    self._annotator.restart()
            case CallFragment():
                if part.index not in self._calls:
                    yield from self._turn_to_tools()
                call = self._calls.setdefault(part.index, _PrivateCall())
                call.name, call.opaque = part.name or call.name, part.opaque or call.opaque
                call.fragments.append(part.arguments)
            case ProviderWork():
                if part.id not in self._work:
                    yield from self._turn_to_tools()
                index = self._work.setdefault(part.id, len(self._turn.items))
                yield ev.ProviderWorked(index, part)
            case Annotation():
                yield from self._pieces(self._tags.flush())
                self._annotator.add(part)
            case Heartbeat():
                pass
            case Usage():
                # Checked now, or even the event that records the failure could not be stored.
                self._usage = msgspec.convert(msgspec.to_builtins(part), Usage)
            case Finish():
                self._finish = part.reason
            case _:
                raise ModelError("model_error", f"The model yielded a {type(part).__name__}.")
        if self._annotator.waiting:
            yield from self._annotator.settle()
        self._limits.check_items(len(self._turn.items) - self._earlier_items)

    def end(self, now: int, shape: typed.Shape | None = None) -> Iterator[ev.Event]:
        """The stream is over. Raises ModelError unless it ended properly."""
        reason = self._check_finished()
        yield from self._close_items()
        warned = any(error.code == doubts.PROMPT_CUT for error in self._turn.errors)
        if not warned and (cut := doubts.prompt_was_cut(self._request, self._usage)):
            yield from self._warn(now, doubts.PROMPT_CUT, cut)

        finished = ev.ModelFinished(now, reason, self._usage)
        if self._calls and self._finish == "content_filter":
            message = "The provider's content filter stopped the answer, so its calls did not run."
            yield from self._warn(now, "content_filter", message)
            yield finished
        elif self._calls:
            yield self._with_calls(finished)
        elif shape and reason in ("stop", "length"):
            yield from typed.judge(self._turn, finished, shape)
        elif self._finish == "stop" and (doubt := doubts.no_answer(self._turn, self._request)):
            yield from self._ask_once_more(finished, doubt)
        else:
            yield finished

    def end_unless_filtered(self, now: int, shape: typed.Shape | None = None) -> Iterator[ev.Event]:
        """For when the history may be what sets the filter off, so that a plainer one is tried."""
        if self._finish == "content_filter" and not self._work:
            message = "The provider's content filter stopped the answer, as it did the last one."
            raise ModelError("provider_refused", message)
        return self.end(now, shape)

    def end_without_calls(self, now: int) -> Iterator[ev.Event]:
        """For a framework, which makes the calls itself, and so must never get one that was cut."""
        finished = ev.ModelFinished(now, self._check_finished(), self._usage)
        if self._calls and finished.reason == "content_filter":
            message = "The provider's content filter stopped the answer, so its calls did not run."
            raise ModelError("content_filter", message)
        if cut := self._with_calls(finished).cut:
            message = f"{len(cut)} of the model's calls were cut off, so none of them ran."
            raise ModelError(CALL_INTERRUPTED, message, transient=True)
        yield from self._close_items()
        yield finished

    def failed(self, error: ModelError, now: int) -> ev.ModelFailed:
        wait_ms = None if error.retry_after_s is None else round(error.retry_after_s * 1000)
        failure = ev.Failure(error.code, error.message)
        return ev.ModelFailed(now, failure, error.transient, wait_ms, self._usage)

    def tools_at_fault(self) -> list[str]:
        """Those whose calls were cut off, or else all that the model had begun to call.

        A name that was not offered is the model's own text, and is given as "unknown".
        """
        offered = {spec.name for spec in self._request.tools}
        calls = [(c.name, mend("".join(c.fragments))) for c in self._calls.values()]
        cut = [
            name for name, got in calls if isinstance(self._whole_arguments(name, got), Unreadable)
        ]
        names = cut or [name for name, _ in calls]
        return list(dict.fromkeys(name if name in offered else "unknown" for name in names))

    def _check_finished(self) -> FinishReason:
        if self._finish is None:
            message = "The provider's stream ended before the answer did."
            raise ModelError("stream_incomplete", message, transient=True)
        if self._finish == "tool_calls" and not self._calls:
            message = "The provider announced a tool call, but sent none."
            raise ModelError("missing_tool_call", message, transient=True)
        return self._finish

    # Text and reasoning

    def _pieces(self, pieces: Iterable[Piece]) -> Iterator[ev.Event]:
        for piece in pieces:
            if isinstance(piece, Text):
                yield from self._text(piece.text)
            elif isinstance(piece, Reasoning):
                yield from self._matcher.interrupt()
                if self._reasoning is None:
                    self._reasoning = len(self._turn.items)
                yield ev.ReasoningShown(self._reasoning, piece.text)
            elif self._reasoning is not None or piece.opaque:
                yield from self._matcher.interrupt()
                yield self._end_reasoning(piece.opaque)

    def _text(self, text: str) -> Iterator[ev.Event]:
        if text:
            if self._reasoning is not None:
                yield self._end_reasoning()
            yield from self._matcher.text(text)

    def _end_reasoning(self, opaque: Opaque | None = None) -> ev.ReasoningEnded:
        index = len(self._turn.items) if self._reasoning is None else self._reasoning
        self._reasoning = None
        return ev.ReasoningEnded(index, opaque)

    def _whole_characters(self, delta: str) -> str:
        """Holds back the first half of a surrogate pair until the next delta brings the second."""
        text, self._half_pair = self._half_pair + delta, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_pair = text[:-1], text[-1]
        return mend(text)

    def _close_items(self) -> Iterator[ev.Event]:
        yield from self._pieces(self._tags.flush())
        if self._reasoning is not None:
            if self._finish in ("length", "content_filter"):
                yield ev.Superseded((self._reasoning,))
            elif self._tags.state == "thinking" and not self._calls:
                # The tag was never closed, so this is all the answer that there is.
                yield ev.Superseded((self._reasoning,))
                answer = "".join(self._tags.opening) + self._turn.items[self._reasoning].text
                yield from self._matcher.text(answer)
            else:
                yield self._end_reasoning()
        yield from self._matcher.finish()
        yield from self._annotator.settle()

    def _ask_once_more(
        self, finished: ev.ModelFinished, doubt: doubts.NoAnswer
    ) -> Iterator[ev.Event]:
        turn, code, message = self._turn, doubt.failure.code, doubt.failure.message
        # Format 1 cannot record a reminder, so there the call counts as a passing fault.
        if doubts.was_reminded(turn) or (turn.format < 2 and turn.attempt.faults):
            yield from self._warn(finished.at, code, f"{message} It had been asked once more.")
            yield finished
            return
        if texts := tuple(item.index for item in turn.draft if item.is_answer):
            yield ev.Superseded(texts)
        if turn.format < 2:
            raise ModelError(code, message, transient=True)
        yield ev.Warned(finished.at, code, f"{message} It is asked once more.")
        yield replace(finished, reminder=doubt.reminder)

    def _warn(self, now: int, code: str, message: str) -> list[ev.Event]:
        return [ev.Warned(now, code, message)] if self._turn.format >= 2 else []

    # Calls

    def _turn_to_tools(self) -> Iterator[ev.Event]:
        self._limits.check_calls(len(self._calls) + len(self._work) + 1)
        yield from self._pieces(self._tags.flush())
        if self._reasoning is not None:
            yield self._end_reasoning()
        yield from self._matcher.interrupt()
        self._annotator.restart()
        yield from self._annotator.settle()
        later = self._matcher.unmatched_items()
        texts = (item for item in self._turn.draft if item.is_answer and not item.whole)
        if whole := tuple(item.index for item in texts if item.index not in later):
            yield ev.CallBegan(whole)

    def _with_calls(self, finished: ev.ModelFinished) -> ev.ModelFinished:
        calls, cut, malformed = [], [], {}
        for number, private in enumerate(self._calls.values(), len(self._turn.calls)):
            call_id = ids.call_id(self._turn.id, number)
            received = mend("".join(private.fragments))
            arguments = self._whole_arguments(private.name, received)
            if isinstance(arguments, Unreadable):
                cut.append(call_id)
                if arguments.fault and self._turn.format >= 2:
                    malformed[call_id] = arguments.fault
                arguments = received
            calls.append(ToolCall(call_id, private.name or "unnamed", arguments, private.opaque))
        return replace(finished, calls=tuple(calls), cut=tuple(cut), malformed=malformed)

    def _whole_arguments(self, name: str, received: str) -> str | Unreadable:
        """A placeholder, and a call with no name, count as cut off."""
        arguments = read_arguments(received)
        placeholder = arguments == "{}" and (self._hit_token_cap() or self._needs_arguments(name))
        return Unreadable() if placeholder or not name else arguments

    def _hit_token_cap(self) -> bool:
        cap = self._request.settings.max_output_tokens
        return self._finish == "length" or (cap is not None and self._usage.output_tokens >= cap)

    def _needs_arguments(self, name: str) -> bool:
        return any(t.name == name and t.parameters.get("required") for t in self._request.tools)
