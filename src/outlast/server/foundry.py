"""Who is asking, on a host without keys behind Azure AI Foundry's gateway."""

from starlette.requests import HTTPConnection

from outlast.core.callers import OPERATOR, PERMISSIONS, Caller
from outlast.server.denials import Denied

USER_HEADER = "x-agent-user-id"
_OVER_THEIR_OWN = tuple(name for name in PERMISSIONS if name != "all_owners")


def keyless_caller(connection: HTTPConnection) -> Caller:
    """The user whom the gateway names, or else the operator.

    Nothing proves that a gateway set the header. So it counts only for a request that would
    otherwise be the operator's, and can only take rights away.
    """
    try:
        match connection.headers.getlist(USER_HEADER):
            case []:
                return OPERATOR
            case [user]:
                return Caller(user, permissions=_OVER_THEIR_OWN)
    except ValueError:
        pass
    message = f"Send {USER_HEADER} once, with 1 to 200 printable characters."
    raise Denied(400, "invalid_request", message)
