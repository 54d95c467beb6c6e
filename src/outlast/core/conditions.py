"""What a cancel can be made to depend on, for a caller who looked at the turn some time ago."""

from outlast.core.messages import Value
from outlast.core.records import Status
from outlast.core.refusals import Refusal
from outlast.core.state import OUTCOME_UNKNOWN, Turn


class Condition(Value):
    attempt: int | None = None
    status: Status | None = None
    known_outcomes: bool = False  # the cancel must give up no call whose outcome is unknown

    def check(self, turn: Turn) -> None:
        attempt = turn.attempt.number
        if self.attempt not in (None, attempt) or self.status not in (None, turn.status):
            message = f"The turn is now {turn.status}, at attempt {attempt}. Look at it again."
            raise Refusal("conflict", "turn_changed", message)

    def check_needless(self, turn: Turn) -> None:
        """For a cancel that would change nothing. An ended turn keeps its status as it is left."""
        if self.status and turn.ending:
            message = "The turn has been answered or given up, so nothing is left to cancel."
            raise Refusal("conflict", "turn_changed", message)

    def check_outcomes(self, turn: Turn) -> None:
        """For the turn, and for each descendant that would be stopped with it."""
        if self.known_outcomes and turn.unknown_calls:
            message = "The turn or a child of it has a call whose outcome is unknown. Look at it."
            raise Refusal("conflict", OUTCOME_UNKNOWN, message)


ALWAYS = Condition()
