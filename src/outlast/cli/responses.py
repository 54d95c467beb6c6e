"""`outlast responses`: the plain operations on turns."""

import sys
from typing import Annotated, NoReturn

import typer

from outlast.cli import following, invocations, listing, retrying
from outlast.cli.output import fail, json_or_text, say, write, write_json
from outlast.cli.render import as_json, describe_calls, one_line, suggest_next, summary
from outlast.cli.session import (
    AgentOption,
    IdArgument,
    Protocol,
    ProtocolOption,
    Session,
    connected,
)
from outlast.client.transport import LIMIT_BYTES

app = typer.Typer(help="Work with turns. Without an ID, a command uses the saved turn.")

ReasonOption = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the model to read.")
]


app.command("list")(listing.list_turns)


@app.command()
@connected
def show(
    session: Session,
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    protocol: ProtocolOption = Protocol.RESPONSES,
) -> None:
    """Print a turn's status and its answer so far."""
    turn_id = session.chosen(turn_id, agent, protocol)
    if protocol is Protocol.INVOCATIONS:
        invocations.show(session, turn_id)
    response = session.client.show(turn_id)
    say(summary(response))
    for error in response.outlast.errors if response.outlast else ():
        say(one_line(f"Attempt {error.attempt}: {error}"), dim=True)
    for line in describe_calls(response):
        say(one_line(line))
    if session.as_json:
        write_json(as_json(response))
    elif text := response.output_text:
        write(text.removesuffix("\n") + "\n")
    suggest_next(session, response)


@app.command()
@connected
def follow(
    session: Session,
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    no_prompt: Annotated[
        bool, typer.Option("--no-prompt", help="Never ask anything; print the commands.")
    ] = False,
) -> None:
    """Replay a turn from its start and follow it to its end."""
    turn = session.client.turn(session.chosen(turn_id, agent))
    following.attend(session, turn, asks=not no_prompt, approves=False)


@app.command()
@connected
def signal(
    session: Session,
    turn_id: Annotated[str, typer.Argument(metavar="ID", help="A response.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="JSON, or else text; - reads stdin.")
    ] = "null",
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="A repeat with this key is dropped.")
    ] = None,
    call: Annotated[
        str | None, typer.Option(metavar="ID", help="Refuse it unless this call still waits.")
    ] = None,
) -> None:
    """Send a signal to a turn, or answer its question. One that comes early is kept."""
    if value == "-":
        data = sys.stdin.buffer.read(LIMIT_BYTES + 1)
        if len(data) > LIMIT_BYTES:
            fail(f"stdin is over the limit of {LIMIT_BYTES:,} bytes. Send a reference to the data.")
        value = data.decode(errors="replace").strip()
    session.client.turn(turn_id).signal(
        name, json_or_text(value), idempotency_key=idempotency_key, call_id=call
    )
    if session.as_json:
        write_json({"id": turn_id, "signal": name})
    say(f"{turn_id} has the signal {name!r}.")


app.command()(retrying.cancel)
app.command()(retrying.retry)


@app.command()
@connected
def approve(
    session: Session,
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="REQUEST", help="Approve this request and deny the rest. Repeatable."),
    ] = None,
    reason: ReasonOption = None,
) -> None:
    """Approve a turn's tool calls, and follow the next turn."""
    _decide(session, session.chosen(turn_id, agent), only or None, reason)


@app.command()
@connected
def deny(
    session: Session,
    turn_id: IdArgument = None,
    agent: AgentOption = None,
    reason: ReasonOption = None,
) -> None:
    """Deny a turn's tool calls, and follow the next turn."""
    _decide(session, session.chosen(turn_id, agent), [], reason)


def _decide(
    session: Session, turn_id: str, approved: list[str] | None, reason: str | None
) -> NoReturn:
    """`None` approves every request."""
    response = session.client.show(turn_id)
    approvals = {str(request.id): approved is None for request in response.approval_requests}
    approvals |= dict.fromkeys(approved or (), True)
    following.attend(
        session, session.client.decide(response, approvals, reason=reason), approves=False
    )
