"""The options that choose turns, for `responses list`, `retry` and `cancel`."""

from typing import Annotated, TypedDict

import typer

_TIME = "2h, 2026-03-01 or 2026-03-01T14:30"

Owner = Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's turns.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's turns.")]
Cause = Annotated[
    str | None,
    typer.Option(metavar="CODE", help="Only turns that failed so, as in provider_unavailable."),
]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help=f"Only turns last changed since then: {_TIME}.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only turns last changed by then.")]
Conversation = Annotated[
    str | None, typer.Option(metavar="ID", help="Only turns of this conversation.")
]
Status = Annotated[str | None, typer.Option(help="Only turns with this status.")]


class Filters(TypedDict):
    """As `Client.list` takes them."""

    agent: str | None
    owner: str | None
    tenant: str | None
    cause: str | None
    since: str | None
    until: str | None
    conversation: str | None
    status: str | None
