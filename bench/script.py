"""What a turn asks the scripted upstream to do. It travels through any host as the input."""

import uuid
from typing import Literal

import msgspec

# Each strikes halfway through the answer, except an error, which takes its place.
Fault = Literal["drop", "end_early", "stall", "error", "cut_arguments"]


class Script(msgspec.Struct, frozen=True, omit_defaults=True):
    deltas: int
    gap_ms: float = 0
    stamped: bool = False  # each delta says when it was sent
    tool: str | None = None  # is called first; the text follows its result
    fault: Fault | None = None
    fault_calls: int = 1  # how many model calls the fault strikes
    tag: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def input(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def answer(self) -> str:
        return "".join(f"{word(n)} " for n in range(self.deltas))


def word(n: int) -> str:
    return f"w{n % 1000:03}"
