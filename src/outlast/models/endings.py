"""What providers' finish reasons mean. Servers borrow each other's words, so there is one table."""

import re
from functools import lru_cache

from outlast.core.parts import FinishReason, ModelError

_MEANINGS: dict[FinishReason, str] = {
    "stop": r"stop|stop_sequence|eos|eos_token|end|end_turn|complete|completed|finished",
    "tool_calls": r"tool_calls?|tool_use|function_calls?",
    "length": r"length|max_(output_|completion_)?tokens|model_length|token_limit"
    r"|model_context_window_exceeded",
    "content_filter": r".*(content_?filter|refusal|safety|recitation|blocklist|prohibited|spii"
    r"|sensitive|guardrail|moderation).*",
}
_FAULT = re.compile(r"error|abort|malformed|unexpected_tool|timeout", re.IGNORECASE)


def meaning(reason: str) -> FinishReason | None:
    return _meaning(reason[:100].strip().lower())


@lru_cache(maxsize=64)
def _meaning(word: str) -> FinishReason | None:
    return next((known for known, words in _MEANINGS.items() if re.fullmatch(words, word)), None)


def finish_reason(reason: str, upstream: str = "") -> FinishReason:
    """Raises a transient error unless the reason is known, since the answer may be half of one.

    A gateway may say `stop` whatever happened, and pass on the `upstream` reason beside it.
    """
    if (cut := meaning(upstream)) in ("length", "content_filter"):
        return cut
    if _FAULT.search(upstream):
        raise broken_off(upstream)
    if known := meaning(reason):
        return known
    raise broken_off(reason)


def broken_off(reason: object) -> ModelError:
    message = f"The provider broke off its answer with the finish reason {reason!r}."
    return ModelError("provider_unavailable", message, transient=True)
