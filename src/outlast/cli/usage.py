"""`outlast usage`: tokens and their cost."""

from typing import Annotated

import msgspec
import typer

from outlast.cli.output import say, write_json, write_table
from outlast.cli.session import Session, connected, read_reply

_KEYS = ("day", "tenant", "owner", "agent", "model")


class _Row(msgspec.Struct):
    day: str | None
    tenant: str | None
    owner: str | None
    agent: str | None
    model: str | None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    known_cost: float


class _Report(msgspec.Struct):
    data: list[_Row]


@connected
def usage(
    session: Session,
    group_by: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Any of day, tenant, owner, agent and model."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The first day, in UTC.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day, in UTC.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
) -> None:
    """Show the tokens that were used, and their cost in US dollars."""
    groups = ",".join(group_by) if group_by else None
    asked = {"group_by": groups, "since": since, "until": until, "owner": owner, "tenant": tenant}
    query = {name: value for name, value in asked.items() if value is not None}
    reply = session.client.send("read the usage", "GET", "usage", query=query).json()
    rows = read_reply(reply, _Report, "usage").data
    if session.as_json:
        write_json(reply)
    elif any(row.calls for row in rows):
        keys = [key for key in _KEYS if any(getattr(row, key) for row in rows)]
        heads = (*map(str.upper, keys), "CALLS", "INPUT", "OUTPUT", "COST")
        write_table([heads, *(_cells(row, keys) for row in rows)])
    else:
        say("No model was called in that period.")


def _cells(row: _Row, keys: list[str]) -> tuple[str, ...]:
    counts = (row.calls, row.input_tokens, row.output_tokens)
    names = (getattr(row, key) or "-" for key in keys)
    return (*names, *(f"{count:,}" for count in counts), _cost(row))


def _cost(row: _Row) -> str:
    dollars = "under $0.0001" if 0 < row.known_cost < 0.0001 else f"${row.known_cost:,.4f}"
    if row.cost is not None:
        return dollars
    return f"{dollars} + unknown" if row.known_cost else "unknown"
