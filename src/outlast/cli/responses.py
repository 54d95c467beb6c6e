"""`outlast responses`: the plain operations on turns."""

import time
from typing import Annotated, NoReturn

import typer

from outlast.cli import following, invocations
from outlast.cli.endpoint import ApiKeyOption, EndpointOption, EnvOption, LocalOption
from outlast.cli.output import fail, say, write, write_json
from outlast.cli.render import as_json, one_line, suggest_next, summary
from outlast.cli.session import JsonOption, Protocol, ProtocolOption, Session, connect
from outlast.client import Response
from outlast.client.client import Resolution

app = typer.Typer(help="Work with turns. Without an ID, a command uses the saved turn.")

IdArgument = Annotated[
    str | None, typer.Argument(metavar="ID", help="A response. Default: the saved turn.")
]
AgentOption = Annotated[
    str | None,
    typer.Option("--agent", metavar="NAME", help="Use this agent's saved turn, not the latest."),
]
ReasonOption = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the model to read.")
]


@app.command("list")
def list_turns(
    limit: Annotated[int, typer.Option(min=1, help="How many turns to list.")] = 20,
    after: Annotated[str | None, typer.Option(metavar="ID", help="List older turns.")] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Only turns of this conversation.")
    ] = None,
    status: Annotated[str | None, typer.Option(help="Only turns with this status.")] = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """List turns, the newest first."""
    with connect(endpoint, api_key, local, env, json) as session:
        page = session.client.list(
            limit=limit, after=after, conversation=conversation, status=status
        )
    if json:
        write_json({"data": [as_json(turn) for turn in page.data], "has_more": page.has_more})
    elif page.data:
        _write_table([["ID", "STATUS", "AGENT", "CREATED"], *map(_row, page.data)])
        if page.has_more:
            say(f"There are more: add --after {page.data[-1].id}")
    else:
        say("No turns.")


@app.command()
def show(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    protocol: ProtocolOption = Protocol.RESPONSES,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Print a turn's status and its answer so far."""
    with connect(endpoint, api_key, local, env, json) as session:
        turn_id = _chosen(session, turn_id, agent, protocol)
        if protocol is Protocol.INVOCATIONS:
            invocations.show(session, turn_id)
        response = session.client.show(turn_id)
    say(summary(response))
    for error in response.outlast.errors if response.outlast else ():
        say(one_line(f"Attempt {error.attempt}: {error}"), dim=True)
    if json:
        write_json(as_json(response))
    elif text := response.output_text:
        write(text.removesuffix("\n") + "\n")
    suggest_next(session, response)


@app.command()
def follow(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Replay a turn from its start and follow it to its end."""
    with connect(endpoint, api_key, local, env, json) as session:
        following.attend(session, session.client.turn(_chosen(session, turn_id, agent)), asks=False)


@app.command()
def cancel(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    protocol: ProtocolOption = Protocol.RESPONSES,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Stop a turn. Its conversation stays usable."""
    with connect(endpoint, api_key, local, env, json) as session:
        turn_id = _chosen(session, turn_id, agent, protocol)
        if protocol is Protocol.INVOCATIONS:
            invocations.cancel(session, turn_id)
        following.cancel(session, turn_id)


@app.command()
def retry(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, help="Retry only if this is the attempt that failed last.")
    ] = None,
    proceed: Annotated[
        bool, typer.Option("--continue", help="Tell the model that the outcome is unknown.")
    ] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run the tool once more.")] = False,
    result: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The tool's result, as you verified it.")
    ] = None,
    call: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID=HOW", help="Resolve one call: continue, rerun or result:TEXT. Repeatable."
        ),
    ] = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Reopen a turn that failed resumably, and follow it.

    --continue (the default), --rerun, --result and --call resolve calls with no known outcome.
    """
    if proceed + rerun + (result is not None) + bool(call) > 1:
        fail("Give only one of --continue, --rerun, --result and --call.")
    resolution: Resolution | None = "continue" if proceed else "rerun" if rerun else None
    if result is not None:
        resolution = {"result": result}
    if call:
        resolution = {"calls": dict(map(_call_resolution, call))}
    with connect(endpoint, api_key, local, env, json) as session:
        turn_id = _chosen(session, turn_id, agent)
        turn = session.client.retry(turn_id, attempt=attempt, resolution=resolution)
        following.attend(session, turn)


@app.command()
def approve(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="REQUEST", help="Approve this request and deny the rest. Repeatable."),
    ] = None,
    reason: ReasonOption = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Approve a turn's tool calls, and follow the next turn."""
    with connect(endpoint, api_key, local, env, json) as session:
        _decide(session, _chosen(session, turn_id, agent), only or None, reason)


@app.command()
def deny(
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    reason: ReasonOption = None,
    json: JsonOption = False,
    endpoint: EndpointOption = None,
    api_key: ApiKeyOption = None,
    local: LocalOption = False,
    env: EnvOption = None,
) -> None:
    """Deny a turn's tool calls, and follow the next turn."""
    with connect(endpoint, api_key, local, env, json) as session:
        _decide(session, _chosen(session, turn_id, agent), [], reason)


def _chosen(
    session: Session,
    turn_id: str | None,
    agent: str | None,
    protocol: Protocol = Protocol.RESPONSES,
) -> str:
    if turn_id is not None:
        return turn_id
    if protocol is Protocol.INVOCATIONS:
        return session.client.invocations.saved_id(agent)
    return session.client.saved_id(agent)


def _decide(
    session: Session, turn_id: str, approved: list[str] | None, reason: str | None
) -> NoReturn:
    """`None` approves every request."""
    response = session.client.show(turn_id)
    approvals = {str(request.id): approved is None for request in response.approval_requests}
    approvals |= dict.fromkeys(approved or (), True)
    following.attend(session, session.client.decide(response, approvals, reason=reason), asks=False)


def _call_resolution(text: str) -> tuple[str, object]:
    call_id, _, how = text.partition("=")
    if how in ("continue", "rerun"):
        return call_id, how
    if not how.startswith("result:"):
        fail(f"--call {text} is not one of ID=continue, ID=rerun and ID=result:TEXT.")
    return call_id, {"result": how.removeprefix("result:")}


def _row(response: Response) -> list[str]:
    try:
        created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(response.created_at or 0))
    except (OverflowError, OSError):
        created = ""
    status = "failed (resumable)" if response.resumable else response.status
    cells = [response.id, status, response.model or "", created if response.created_at else ""]
    return [one_line(cell) for cell in cells]


def _write_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    write("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows))
