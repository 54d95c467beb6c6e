"""The host's log: what it says about turns, and its two formats. It holds no messages' text."""

import contextlib
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from outlast.core import events as ev
from outlast.core.schedules import Outcome
from outlast.core.state import Turn
from outlast.runtime.describe import redact
from outlast.runtime.observer import ModelFault, Observer
from outlast.server.keyring import SECRET_PREFIX
from outlast.server.recoveries import Cause, cause_of
from outlast.server.settings import Settings
from outlast.server.tokens import TOKEN_PREFIX
from outlast.server.wait_facts import ended_wait, kind_of

log = logging.getLogger("outlast.turns")

_MOST_TOOLS = 10
_OUR_SECRETS = re.compile(rf"(\b{SECRET_PREFIX}|\b{TOKEN_PREFIX}|\bwhsec_|[?&]tkn=)[^\s&\"']+")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_INTERRUPTIONS: dict[Cause, str] = {
    "crash": "The turn goes on after a crash.",
    "shutdown": "The turn is left for the next host.",
    "model_fault": "A model call failed.",
    "cut_tool_call": "The model's tool call was cut off.",
    "context_overflow": "The history is trimmed to fit the model.",
    "refused_history": "The provider refused the history, so a plainer one is tried.",
    "outage": "Every model is down, so the turn parks until its next try.",
    "tool_retry": "A tool failed, and will run again.",
    "retry": "The turn is retried.",
}


class TurnLog(Observer):
    def __init__(self) -> None:
        # By turn. A fault is told with its event, so that the log keeps the turn's order.
        self._untold: dict[str, list[ModelFault]] = {}
        self._latest: dict[str, ModelFault] = {}

    @contextlib.contextmanager
    def working(self, turn: Turn) -> Iterator[None]:
        if turn.worker:
            _tell(turn, _INTERRUPTIONS["crash"], cause="crash")
        try:
            yield
        finally:
            self._untold.pop(turn.id, None)
            self._latest.pop(turn.id, None)

    def model_faulted(self, turn: Turn, fault: ModelFault) -> None:
        if fault.step is None:
            _tell(turn, _INTERRUPTIONS["model_fault"], **_facts(fault))
        else:
            self._untold.setdefault(turn.id, []).append(fault)

    def scheduled(self, name: str, outcome: Outcome, due_at: int, turn_id: str | None) -> None:
        due = datetime.fromtimestamp(due_at / 1000, UTC).isoformat(timespec="milliseconds")
        facts = {"schedule": name, "due": due, "turn": turn_id}
        if outcome == "started":
            log.info("The schedule started a turn.", extra=facts)
        elif turn_id:
            log.warning("The schedule skipped a time: its last turn is not done.", extra=facts)
        else:
            log.warning("The schedule skipped a time: its budget allows no turn.", extra=facts)

    def committed(self, turn: Turn, events: Sequence[ev.Event]) -> None:
        created = turn.created
        for event in events if created.agent else ():
            cause = cause_of(event)
            if cause == "cut_tool_call" or isinstance(event, ev.ModelFailed):
                message = _INTERRUPTIONS[cause or "model_fault"]
                _tell(turn, message, cause=cause, **self._next_fault(turn))
            elif isinstance(event, ev.ToolBackingOff):
                tool = turn.calls[event.call_id].request.name
                _tell(
                    turn, _INTERRUPTIONS["tool_retry"], cause=cause, tool=tool, call=event.call_id
                )
            elif cause:
                by = event.by if isinstance(event, ev.Retried) else None
                _tell(turn, _INTERRUPTIONS[cause], cause=cause, by=by)
            elif isinstance(event, ev.Warned):
                _tell(turn, "The turn goes on with a warning.", code=event.code)
            elif isinstance(event, ev.Began):
                _tell(
                    turn,
                    "The turn started.",
                    conversation=created.conversation_id,
                    by=created.by,
                    parent=created.origin and created.origin.turn_id,
                )
            elif isinstance(event, ev.WaitBegan):
                wait = event.wait
                _tell(
                    turn,
                    "A call waits.",
                    call=event.call_id,
                    kind=kind_of(wait),
                    signal=wait.signal,
                    until=wait.until,
                    child=wait.child and wait.child.turn_id,
                )
            elif isinstance(event, ev.Signalled):
                _tell(turn, "The turn got a signal.", signal=event.name, by=event.by)
            elif ended := ended_wait(turn, event):
                call_id, kind, ending = ended
                _tell(turn, "A wait ended.", call=call_id, kind=kind, ending=ending)
            elif isinstance(event, ev.Ended):
                self._ended(turn, event)

    def _next_fault(self, turn: Turn) -> dict[str, Any]:
        if not (untold := self._untold.get(turn.id)):
            return {}  # its worker has lost the turn since
        self._latest[turn.id] = untold.pop(0)
        return _facts(self._latest[turn.id])

    def _ended(self, turn: Turn, ending: ev.Ended) -> None:
        facts: dict[str, Any] = {"status": ending.status, "code": ending.reason, "by": ending.by}
        facts["active_ms"] = turn.active_ms
        if not ending.failure:
            _tell(turn, "The turn ended.", **facts)
            return
        facts["code"] = ending.failure.code
        if (fault := self._latest.get(turn.id)) and fault.code == ending.failure.code:
            facts |= _facts(fault)
        else:
            facts["step"] = len(turn.steps) or None
            facts["tool"] = _listed(call.request.name for call in turn.unknown_calls)
        _tell(turn, "The turn failed.", logging.WARNING, **facts)


def _facts(fault: ModelFault) -> dict[str, Any]:
    return {
        "code": fault.code,
        "model": fault.model,
        "step": fault.step,
        "tool": _listed(fault.tools),
        "http_status": fault.http_status,
    }


def _listed(tools: Iterable[str]) -> str | None:
    return ",".join(list(dict.fromkeys(tools))[:_MOST_TOOLS]) or None


def _tell(turn: Turn, message: str, level: int = logging.INFO, **facts: object) -> None:
    """Like `log.log`, without its search of the stack for the caller, which is always this."""
    if log.isEnabledFor(level):
        record = log.makeRecord(log.name, level, __file__, 0, message, (), None)
        record.turn, record.agent = turn.id, turn.created.agent
        vars(record).update({name: value for name, value in facts.items() if value is not None})
        log.handle(record)


def configure(settings: Settings) -> None:
    """Sends the process's log to stderr, unless the user's code has sent it somewhere."""
    handler = logging.StreamHandler()
    as_text = (
        sys.stderr.isatty() if settings.log_format == "auto" else settings.log_format == "text"
    )
    handler.setFormatter(_Text() if as_text else _Json())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("outlast").setLevel(settings.log_level.upper())
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)  # below that, it quotes requests


class _Json(logging.Formatter):
    _encode = json.JSONEncoder(default=lambda value: _without_secrets(str(value))).encode

    def format(self, record: logging.LogRecord) -> str:
        at, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        fields = _fields(record)
        if record.name != log.name:  # whose messages are fixed, and far the most frequent
            message, fields = _without_secrets(message), _redacted(fields)
        entry = {
            "time": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
            **fields,
        }
        if record.exc_info:
            entry["exception"] = _without_secrets(self.formatException(record.exc_info))
        return self._encode(entry)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [self.formatTime(record, "%H:%M:%S"), f"{record.levelname:<7}", record.getMessage()]
        words += [f"{name}={value}" for name, value in _fields(record).items()]
        text = " ".join(words)
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], _without_secrets(text))
        return text.replace("\n", "\n    ")  # so that no quoted text can pass for an entry


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What came as `extra`."""
    return {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}


def _redacted(value: Any) -> Any:
    """Every string in it, at any depth."""
    match value:
        case str():
            return _without_secrets(value)
        case dict():
            return {name: _redacted(each) for name, each in value.items()}
        case list() | tuple():
            return [_redacted(each) for each in value]
    return value


def _without_secrets(text: str) -> str:
    return _OUR_SECRETS.sub(r"\1[redacted]", redact(text))
