"""Plays a script in this process, as an agent's model."""

import asyncio
from collections.abc import AsyncIterator

from outlast.core.messages import ModelRequest
from outlast.core.parts import Finish, ModelError, Part
from outlast.testing.script import Drop, EndEarly, Error, Gate, Player, Script, Stall


class ScriptedModel(Player[ModelRequest]):
    """A model for `Agent(model=...)`. `requests` holds each `ModelRequest` that it got."""

    def __init__(self, script: Script[ModelRequest], *, name: str = "scripted") -> None:
        super().__init__(script)
        self.name = name

    async def stream(self, request: ModelRequest) -> AsyncIterator[Part]:
        position = len(self.requests)
        finished = False
        try:
            for move in self._answer(request):
                await asyncio.sleep(0)  # like a real stream, let other tasks run between parts
                match move:
                    case Gate():
                        await move._hold()
                    case Stall():
                        await asyncio.Future()
                    case EndEarly():
                        return
                    case Drop():
                        raise ModelError("connection_lost", "The connection broke.", transient=True)
                    case Error():
                        raise _as_model_error(move)
                    case _:
                        finished = isinstance(move, Finish)
                        yield move
        except (asyncio.CancelledError, GeneratorExit):
            if not finished:
                self.hangups.append(position)
            raise


def _as_model_error(error: Error) -> ModelError:
    return ModelError(
        error.code or f"http_{error.status}",
        error.message,
        transient=error.status in (408, 429) or error.status >= 500,
        retry_after_s=error.retry_after_s,
    )
