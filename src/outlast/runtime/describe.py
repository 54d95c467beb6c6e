"""Exceptions from users' code, as text that clients and models may read."""

import os
import re

MAX_CHARS = 1000
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,256}:)[^/\s]{1,512}(?=@)")


def redact(text: str) -> str:
    """Removes passwords in URLs, and the values of environment variables named like secrets."""
    for name in filter(_SECRET_NAME.search, os.environ):
        if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            text = text.replace(value, "[redacted]")
    return _URL_PASSWORD.sub(r"\1[redacted]", text)


def describe(error: BaseException) -> str:
    message = redact(str(error))[:MAX_CHARS].rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
