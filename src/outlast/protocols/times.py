"""Times as people write them in a filter."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"(\d{1,9}(?:\.\d{1,9})?)([smhdw])"
_EPOCH = r"\d{9,14}(\.\d{1,9})?"
_FIRST_IN_MS = 10**11  # as seconds it is the year 5138, and as milliseconds 1973


def parse_time(text: str, now_ms: int, zone: tzinfo | None, *, last: bool = False) -> int:
    """In epoch milliseconds. A time that names no zone is in `zone`, where None is the local one.

    A date stands for the start of that day, or for its `last` moment. Raises ValueError.
    """
    text = text.strip()
    if re.fullmatch(f"({_PART})+", text):
        ago_ms = sum(float(count) * _UNITS_MS[unit] for count, unit in re.findall(_PART, text))
        return max(0, now_ms - round(ago_ms))
    if re.fullmatch(_EPOCH, text) or text == "0":
        return round(float(text) * (1000 if float(text) < _FIRST_IN_MS else 1))
    with suppress(ValueError, OverflowError, OSError):
        try:
            moment = datetime.combine(date.fromisoformat(text), time.max if last else time.min)
        except ValueError:
            moment = datetime.fromisoformat(text.upper())
        moment = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        return max(0, (moment - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1))
    raise ValueError(
        f"{text[:100]!r} is not a time. Give how long ago, such as 30m, 2h or 7d; a date, such as "
        "2026-03-01; or a time, such as 2026-03-01T14:30 or 2026-03-01T14:30Z."
    )
