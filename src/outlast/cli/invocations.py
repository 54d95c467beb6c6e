"""What `--protocol invocations` does in `invoke`, `responses show` and `responses cancel`."""

import json
from contextlib import suppress
from typing import NoReturn

import typer

from outlast.cli.output import ExitCode, fail, say, write, write_json
from outlast.cli.render import one_line
from outlast.cli.session import Session
from outlast.client import ClientError, ContactLost, Invocation


def start(
    session: Session, message: str, agent: str | None, resumable: bool, no_wait: bool
) -> NoReturn:
    invocation = session.client.invocations.start(_body(message), agent=agent, background=resumable)
    if no_wait and invocation.id:
        if session.as_json:
            write_json(_as_json(invocation))
        else:
            write(f"{invocation.id}\n")
        say(_summary(invocation))
        raise typer.Exit
    if invocation.id and not invocation.ended:
        wait(session, invocation.id, cancels=not resumable)
    _finish(session, invocation)


def wait(session: Session, invocation_id: str, *, cancels: bool = False) -> NoReturn:
    check = session.command("responses", "show", invocation_id, "--protocol", "invocations")
    try:
        invocation = session.client.invocations.wait(invocation_id)
    except ContactLost as error:
        fail(f"{error}\nTo check: {check}", ExitCode.LOST)
    except KeyboardInterrupt:
        if cancels:
            try:
                say(_summary(session.client.invocations.cancel(invocation_id)))
            except ClientError as error:
                say(f"The server did not confirm a cancel. {error}")
        say(f"To check: {check}")
        raise
    _finish(session, invocation)


def show(session: Session, invocation_id: str) -> NoReturn:
    invocation = session.client.invocations.show(invocation_id)
    say(_summary(invocation))
    _print(session, invocation)
    raise typer.Exit


def cancel(session: Session, invocation_id: str) -> NoReturn:
    invocation = session.client.invocations.cancel(invocation_id)
    if session.as_json:
        write_json(_as_json(invocation))
    say(_summary(invocation))
    raise typer.Exit(ExitCode.OK if invocation.ended else ExitCode.LOST)


def _body(message: str) -> object:
    """A JSON object is the whole body, as other servers have shapes of their own."""
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(message), dict):
            return body
    return {"input": message}


def _finish(session: Session, invocation: Invocation) -> NoReturn:
    _print(session, invocation)
    if invocation.status == "completed":
        raise typer.Exit
    say(_summary(invocation))
    raise typer.Exit(ExitCode.FAILED)


def _print(session: Session, invocation: Invocation) -> None:
    if session.as_json:
        write_json(_as_json(invocation))
    elif text := invocation.output_text:
        write(text.removesuffix("\n") + "\n")


def _as_json(invocation: Invocation) -> dict[str, object]:
    return {name: getattr(invocation, name) for name in ("id", "status", "output_text", "body")}


def _summary(invocation: Invocation) -> str:
    line = f"{invocation.id or 'The invocation'}: {invocation.status}"
    match invocation.body:
        case {"error": {"message": str(reason)}} | {"error": str(reason)}:
            line += f" ({reason})"
    return one_line(line)
