"""Which failures are worth another try, how often, and after how long."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from outlast.client.errors import ClientError, HTTPError, Unreachable
from outlast.client.updates import Notice

T = TypeVar("T")

MAX_FAILURES = 5
FIRST_DELAY_S = 1.0
MAX_DELAY_S = 30.0
MAX_PATIENT_DELAY_S = 300.0


def is_transient(error: ClientError) -> bool:
    if isinstance(error, HTTPError):
        if error.code == "budget_exceeded":  # it lasts until the day or the month ends
            return False
        return error.status in (408, 429) or error.status >= 500
    return isinstance(error, Unreachable)


def is_rate_limit(error: ClientError) -> bool:
    return isinstance(error, HTTPError) and error.status == 429 and is_transient(error)


def persistently(
    request: Callable[[], T],
    notify: Callable[[Notice], object],
    may_pass: Callable[[ClientError], bool] = is_transient,
) -> T:
    """For one of many requests, each safe to repeat. It sits out a long `Retry-After`."""
    backoff = Backoff(notify, MAX_PATIENT_DELAY_S)
    while True:
        try:
            return request()
        except ClientError as error:
            if not may_pass(error) or backoff.gives_up():
                raise
            backoff.wait(error)


class Backoff:
    def __init__(
        self, notify: Callable[[Notice], object], max_delay_s: float = MAX_DELAY_S
    ) -> None:
        self._max_delay_s = max_delay_s
        self._notify = notify
        self.reset()

    def reset(self) -> None:
        self._failures = 0
        self._delay_s = FIRST_DELAY_S

    def gives_up(self) -> bool:
        """Count one failure, and tell whether it was the last allowed."""
        self._failures += 1
        return self._failures >= MAX_FAILURES

    def wait(self, error: ClientError) -> None:
        asked_s = error.retry_after_s if isinstance(error, HTTPError) else None
        delay_s = min(self._delay_s if asked_s is None else asked_s, self._max_delay_s)
        self._delay_s *= 2
        self._notify(Notice("reconnecting", f"{error} Trying again in {delay_s:.0f} s."))
        sleep(delay_s)
