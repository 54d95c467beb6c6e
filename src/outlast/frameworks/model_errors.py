"""What a framework's model object raises, in the host's terms.

Each framework brings its own clients and HTTP libraries, so errors are known by their shape.
"""

import json
from collections.abc import Iterator

from pydantic import SecretStr

from outlast.core.parts import ModelError
from outlast.models import errors, http_status

_CONNECTION_FAULTS = {"APIConnectionError", "TransportError", "ConnectionError", "TimeoutError"}
_CLIENTS = ("client", "_client", "root_client")
_SHORTEST_KEY = 8
_MAX_MESSAGE_CHARS = 1000


def from_provider(error: BaseException, model: object) -> ModelError | None:
    """None unless it is the provider's or the connection's. The host keeps such text to itself."""
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(status, int):
        http_status.note(status)
        headers = getattr(getattr(error, "response", error), "headers", None) or {}
        said = json.dumps(body, default=str).encode()
        return without_keys(errors.from_response(status, headers, said), model)
    if body and kinds & {"APIError", "ModelAPIError"}:
        return without_keys(errors.from_detail(body), model)
    return unanswered(error) if kinds & _CONNECTION_FAULTS else None


def unanswered(error: BaseException) -> ModelError:
    message = f"The provider did not answer ({type(error).__name__})."
    return ModelError("provider_unavailable", message, transient=True)


def without_keys(error: ModelError, model: object) -> ModelError:
    """A provider may echo a key, and the host knows only those that are in its environment."""
    for key in _keys(model):
        if isinstance(key, str) and len(key) >= _SHORTEST_KEY:
            error.message = error.message.replace(key, "[hidden]")
    error.message = error.message[:_MAX_MESSAGE_CHARS]
    return error


def _keys(model: object) -> Iterator[object]:
    fields = getattr(model, "__dict__", {})
    yield from (each.get_secret_value() for each in fields.values() if isinstance(each, SecretStr))
    yield from (getattr(fields.get(name), "api_key", None) for name in _CLIENTS)
    yield getattr(getattr(fields.get("_provider"), "client", None), "api_key", None)
    for inner in (fields.get("wrapped"), *(fields.get("models") or ())):
        if inner is not None:
            yield from _keys(inner)
