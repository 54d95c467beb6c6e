"""`outlast responses list`."""

import time
from typing import Annotated

import typer

from outlast.cli import filters
from outlast.cli.output import say, write_json, write_table
from outlast.cli.render import as_json, one_line
from outlast.cli.session import Session, connected
from outlast.client import Response


@connected
def list_turns(
    session: Session,
    limit: Annotated[int, typer.Option(min=1, help="How many turns to list.")] = 20,
    after: Annotated[str | None, typer.Option(metavar="ID", help="List older turns.")] = None,
    conversation: filters.Conversation = None,
    status: filters.Status = None,
    children: Annotated[
        bool, typer.Option("--children", help="Also the turns that other turns started.")
    ] = False,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this agent's turns.")
    ] = None,
    owner: filters.Owner = None,
    tenant: filters.Tenant = None,
    cause: filters.Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
) -> None:
    """List turns, the newest first."""
    page = session.client.list(
        limit=limit,
        after=after,
        conversation=conversation,
        status=status,
        children=children,
        agent=agent,
        owner=owner,
        tenant=tenant,
        cause=cause,
        since=since,
        until=until,
    )
    if session.as_json:
        write_json({"data": [as_json(turn) for turn in page.data], "has_more": page.has_more})
    elif page.data:
        last = "CAUSE" if any(turn.cause for turn in page.data) else ""
        write_table([["ID", "STATUS", "AGENT", "CREATED", last], *map(_row, page.data)])
        if page.has_more:
            say(f"There are more: add --after {page.data[-1].id}")
    else:
        say("No turns.")


def standing(response: Response) -> str:
    """Its status, with what it needs."""
    if response.resumable:
        return "failed (resumable)"
    needs = {need.type for wait in response.waits for need in wait.needs}
    needs |= {"question" for wait in response.waits if wait.prompt is not None}
    remark = ", ".join(sorted(needs)) or ("waiting" if response.waits else "")
    return f"{response.status} ({remark})" if remark else response.status


def _row(response: Response) -> list[str]:
    try:
        created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(response.created_at or 0))
    except (OverflowError, OSError):
        created = ""
    cells = [
        response.id,
        standing(response),
        response.model or "",
        created if response.created_at else "",
        response.cause or "",
    ]
    return [one_line(cell) for cell in cells]
