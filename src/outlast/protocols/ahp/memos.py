"""What this protocol stores with a conversation and with a turn. Add fields, but change none."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec

from outlast.core.messages import Value
from outlast.core.refusals import Refusal
from outlast.protocols.bodies import Json

PROTOCOL = "ahp"
FORMAT = 1


class _Memo(Value):
    @classmethod
    def read(cls, protocol: Mapping[str, Any]) -> Self:
        stored = protocol.get(PROTOCOL, {})
        if stored.get("format", FORMAT) > FORMAT:
            message = "A newer release of Outlast stored this session. Upgrade this one."
            raise Refusal("unavailable", "newer_format", message)
        return msgspec.convert(stored, cls)

    def written_to(self, protocol: Mapping[str, Any]) -> Json:
        return {**protocol, PROTOCOL: {"format": FORMAT, **msgspec.to_builtins(self)}}


class SessionMemo(_Memo):
    uri: str | None = None  # as its creator spelled it
    folders: tuple[str, ...] = ()  # the client's own, by which it groups sessions
    read_at: int | None = None  # it is read until the conversation's `updated_at` moves on
    archived: bool = False


class TurnMemo(_Memo):
    turn_id: str | None = None  # the client's, if it started the turn directly
    message_id: str | None = None  # the client's, if it queued the message or steered with it
    extras: Json | None = None  # the client's message without its text
