"""`outlast erase`: remove all that an owner has."""

import time
from typing import Annotated

import msgspec
import typer

from outlast.cli import prompts
from outlast.cli.output import ExitCode, fail, say, write_json
from outlast.cli.session import Session, connected, read_reply
from outlast.client import ClientError

POLL_S = 1


class _Erasure(msgspec.Struct):
    id: str
    status: str


@connected
def erase(
    session: Session,
    owner: Annotated[str, typer.Option(help="Whose conversations, turns and workspaces.")],
    tenant: Annotated[
        str | None, typer.Option(help="That owner's tenant. Default: the key's own, or none.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Stop and erase all that an owner has, for good, and wait until it is gone."""
    whom = f"{owner!r} of {tenant!r}" if tenant else repr(owner)
    if not yes:
        if not prompts.may_ask(session.as_json):
            fail(f"This erases all that {whom} has, for good. Add --yes to go ahead.")
        say(f"Every conversation, turn and workspace of {whom} will be erased for good.")
        if not prompts.confirm("down"):
            fail("Nothing was erased.")
    send, body = session.client.send, {"owner": owner, "tenant": tenant}
    reply = send(f"erase {whom}", "POST", "erasures", body=body).json()
    if _read(reply).status != "completed":
        say("The request is stored. It is carried out even if you stop waiting.", dim=True)
    while (erasure := _read(reply)).status != "completed":
        time.sleep(POLL_S)
        try:
            reply = send("look at the erasure", "GET", "erasures", erasure.id).json()
        except ClientError as error:
            fail(f"{error} The erasure goes on all the same.", ExitCode.LOST)
    if session.as_json:
        write_json(reply)
    else:
        say(f"Nothing of {whom} is left ({erasure.id}).")


def _read(reply: object) -> _Erasure:
    return read_reply(reply, _Erasure, "an erasure")
