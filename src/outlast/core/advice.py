"""The sentences with which the host ends a failure's message, to say what to do next.

Stored logs hold them, so a sentence that is reworded must keep its old form here too.
"""

from enum import StrEnum

_OTHER_CHOICES = "to run it again, or to give the result that you have verified."


class Advice(StrEnum):
    FIX = "Fix that, then retry."
    SEE_LOG = "See the host's log, then retry."
    WAIT = "Retry after that."
    RESOLVE_CALL = f"Retry the turn to go on without knowing, {_OTHER_CHOICES}"
    RESOLVE_STEP = f"Retry the turn to say that it failed, {_OTHER_CHOICES}"
    RESTORED = "Check what has happened, then retry or cancel it with the `resolve` permission."


def without_advice(message: str) -> str:
    """Advice holds only for some readers, and only until the turn moves on."""
    last = next((each for each in Advice if message.endswith(f" {each}")), None)
    return message.removesuffix(f" {last}") if last else message
