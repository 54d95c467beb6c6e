"""The moves that scripts are written in, and the part of playing one that needs no transport."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Generic, TypeVar

from outlast.core.messages import Text
from outlast.core.parts import CallFragment, Finish, Part
from outlast.testing.waiting import TIMEOUT_S, until, wait_until


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as they are, so "" leaves them out."""

    name: str
    arguments: Mapping[str, object] | str = field(default_factory=dict)

    def cut(self) -> "Call":
        """The same call, broken off halfway through its arguments."""
        whole = _as_json(self.arguments)
        return replace(self, arguments=whole[: len(whole) // 2])


@dataclass(frozen=True)
class Drop:
    """The connection breaks. As on a real network, the client may lose what it had not yet read."""


@dataclass(frozen=True)
class EndEarly:
    """The stream closes cleanly, with no sign that the answer is finished."""


@dataclass(frozen=True)
class Stall:
    """Nothing more comes, until the client gives up."""


@dataclass(frozen=True)
class Error:
    """The provider reports an error.

    It is the HTTP status if nothing has been sent yet. After output, or with `in_stream`, it is
    an error object inside a 200.
    """

    status: int = 500
    message: str = "A scripted error."
    _: KW_ONLY
    code: str | None = None
    retry_after_s: float | None = None
    in_stream: bool = False


class Gate:
    """Holds a stream until the test opens it. Works across threads and event loops.

    `reached` says where the model is, and nothing about the host: what came before the gate may
    not be stored or shown yet. A test that needs that waits until a client has seen it.
    """

    def __init__(self) -> None:
        self.reached = False
        self._opened: Future[None] = Future()
        # A running future cannot be cancelled, so a stream that gives up does not spoil the gate.
        self._opened.set_running_or_notify_cancel()

    def open(self) -> None:
        """Let this stream through, and every later one."""
        if not self._opened.done():
            self._opened.set_result(None)

    def wait_until_reached(self, *, timeout_s: float = TIMEOUT_S) -> None:
        wait_until(lambda: self.reached, "a stream to reach the gate", timeout_s=timeout_s)

    async def until_reached(self, *, timeout_s: float = TIMEOUT_S) -> None:
        await until(lambda: self.reached, "a stream to reach the gate", timeout_s=timeout_s)

    async def _hold(self) -> None:
        self.reached = True
        await asyncio.wrap_future(self._opened)


Ending = Finish | Drop | EndEarly | Stall | Error
Move = str | Call | Gate | Part | Ending
Answer = Move | Sequence[Move]
PlainMove = Gate | Part | Ending
Request = TypeVar("Request")
Script = Sequence[Answer] | Callable[[Request], Answer]


class Player(Generic[Request]):
    """Finds the answer to each request, and keeps what a test wants to look at afterwards."""

    def __init__(self, script: Script[Request]) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise TypeError(f"A script is a list of answers or a function. Try [{script!r}].")
        self.script = script
        self.requests: list[Request] = []
        self.hangups: list[int] = []  # positions in `requests` whose client left in mid-answer

    def _answer(self, request: Request) -> list[PlainMove]:
        self.requests.append(request)
        try:
            if callable(self.script):
                return _spell_out(self.script(request))
            if (calls := len(self.requests)) <= len(self.script):
                return _spell_out(self.script[calls - 1])
            problem = f"has no answer for model call {calls}: it holds {len(self.script)}."
        except Exception as error:
            problem = f"failed: {error!r}"
        # A refusal is not retried and its message reaches the turn, where the test will see it.
        return [Error(400, f"The script {problem}", code="script_failed")]


def _spell_out(answer: Answer) -> list[PlainMove]:
    """Turn shorthand into parts, and finish an answer that names no ending of its own."""
    moves = [answer] if isinstance(answer, Move) else answer
    plain: list[PlainMove] = []
    calls = 0
    for move in moves:
        if not isinstance(move, Move):
            raise TypeError(f"{move!r} is not a move")
        if plain and isinstance(plain[-1], Ending):
            raise ValueError(f"{move!r} comes after {plain[-1]!r}, which ends the answer")
        if isinstance(move, str):
            move = Text(move)
        elif isinstance(move, Call):
            move = CallFragment(calls, move.name, _as_json(move.arguments))
        if isinstance(move, CallFragment):
            calls = max(calls, move.index + 1)
        plain.append(move)
    if not plain or not isinstance(plain[-1], Ending):
        plain.append(Finish("tool_calls" if calls else "stop"))
    return plain


def _as_json(arguments: Mapping[str, object] | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(dict(arguments))
