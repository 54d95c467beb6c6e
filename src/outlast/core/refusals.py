"""Why a command was not carried out. Each protocol spells the kinds in its own way."""

from typing import Literal

Kind = Literal["invalid", "forbidden", "not_found", "conflict", "overloaded", "unavailable"]


class Refusal(Exception):
    """The host declined a request. The message names the cause and the next step."""

    def __init__(self, kind: Kind, code: str, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.message = message
        self.param = param
