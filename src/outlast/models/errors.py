"""Turns a provider's refusal, in any dialect, into a classified ModelError."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from outlast.core.parts import CONTEXT_OVERFLOW, ModelError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) is too long"
    r"|maximum (context|prompt|model) length|exceeds? the maximum number of tokens"
    r"|exceeds? (the )?(model's )?(available )?context (window|size|limit|length)",
    re.IGNORECASE,
)
# Not the word "quota" alone: Gemini and Azure use it for limits that lift within a minute.
_SPENT = re.compile(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|spend_limit|credit balance",
    re.IGNORECASE,
)
# An error inside a 200 has no status, so its name stands in for one.
_STATUS_BY_NAME = {
    r"rate_limit|too_many_requests|resource_exhausted": 429,
    r"authentication|api_key|unauthenticated": 401,
    r"permission": 403,
    r"not_?found": 404,
    r"invalid|bad_?request|policy|content_filter|image|mismatch": 400,
}


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The error for an HTTP response that is not a stream."""
    text = body.decode(errors="replace")
    try:
        detail = json.loads(text)
    except (ValueError, RecursionError):
        detail = text
    error = from_detail(detail, status)
    error.retry_after_s = _retry_after_s(headers)
    if headers.get("x-should-retry") == "false":
        error.transient = False
    return error


def from_detail(detail: Any, status: int = 200) -> ModelError:
    """The error for what a provider said went wrong, be it an object or a string."""
    fields = _innermost(detail)
    said = fields.get("message") or fields.get("detail") or detail or "no reason given"
    words = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)
    names = " ".join(str(fields.get(key, "")) for key in ("code", "type", "status")).lower()
    if status == 200:
        message = f"The provider reported an error: {words}"
        status = _implied_status(fields.get("code"), names)
    else:
        message = f"The provider answered HTTP {status}: {words}"

    if status == 402 or _SPENT.search(f"{names} {words}"):
        return ModelError("quota_exceeded", message)
    if status == 429:
        return ModelError("rate_limit_exceeded", message, transient=True)
    if status == 413 or _OVERFLOW.search(f"{names} {words}"):
        return ModelError(CONTEXT_OVERFLOW, message)
    if status == 408 or status >= 500:
        return ModelError("provider_unavailable", message, transient=True)
    if status in (401, 403):
        return ModelError("provider_unauthorized", message)
    return ModelError("provider_refused", message)


def unsupported(what: str, api: str) -> ModelError:
    return ModelError("unsupported_by_model", f"{api} does not take {what}. Leave it out.")


def _innermost(detail: Any) -> dict[str, Any]:
    match detail:
        case [first, *_]:  # Gemini wraps its errors in a list
            return _innermost(first)
        case {"error": dict(inner)}:
            return inner
        case {"error": str(message)}:
            return {"message": message, **detail}
        case dict():
            return detail
    return {}


def _implied_status(code: object, names: str) -> int:
    if re.fullmatch(r"[45]\d\d", str(code)):
        return int(str(code))
    # The provider had accepted the request, so a fault with no known name is likely its own.
    return next((status for name, status in _STATUS_BY_NAME.items() if re.search(name, names)), 500)


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(header, "").strip()):
            return float(value) / per_second
    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
