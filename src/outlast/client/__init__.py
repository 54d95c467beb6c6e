"""A Responses client that reconnects, shows nothing twice, and can remember where it was."""

from outlast.client.client import Client
from outlast.client.errors import (
    Busy,
    ClientError,
    ContactLost,
    HTTPError,
    ProtocolError,
    StateError,
    Unreachable,
)
from outlast.client.invocations import Invocation
from outlast.client.turn import Turn
from outlast.client.updates import Notice, Superseded, Text, ToolCall, Update
from outlast.client.wire import Page, Response

__all__ = [
    "Busy",
    "Client",
    "ClientError",
    "ContactLost",
    "HTTPError",
    "Invocation",
    "Notice",
    "Page",
    "ProtocolError",
    "Response",
    "StateError",
    "Superseded",
    "Text",
    "ToolCall",
    "Turn",
    "Unreachable",
    "Update",
]
