"""What the client raises. A turn that fails is no exception: it is a Response with a status."""


class ClientError(Exception):
    """The base of all the client's errors. Itself, a request that cannot be made."""


class HTTPError(ClientError):
    """The server answered with a status that is not a success."""

    def __init__(
        self, message: str, status: int, code: str | None, retry_after_s: float | None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after_s = retry_after_s


class Unreachable(ClientError):
    """A connection failed. `sent` is false if the server cannot have got the request."""

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class ProtocolError(ClientError):
    """The server sent something malformed, oversized, or about another turn."""


class Oversized(ProtocolError):
    """One reply or event is over the client's limit."""


class ContactLost(ClientError):
    """The client gave up on work that may well be going on."""


class StateError(ClientError):
    """The saved state cannot be read or written, or lacks the turn that was asked for."""


class Busy(ClientError):
    """The conversation's turn is still running."""
