"""`outlast checkpoints`: what each turn did to its workspace, and going back to it."""

import time
from typing import Annotated

import msgspec
import typer

from outlast.cli.output import fail, say, write, write_json
from outlast.cli.session import AgentOption, IdArgument, Session, connected, read_reply
from outlast.client.transport import SILENCE_TIMEOUT_S

FILES_SHOWN = 20  # for each checkpoint; --json has them all

app = typer.Typer(
    help="Work with the checkpoints of a workspace. Without an ID, a command uses the saved turn."
)


class _File(msgspec.Struct):
    path: str
    change: str


class _Checkpoint(msgspec.Struct):
    id: str
    created_at: Annotated[int, msgspec.Meta(ge=0, lt=2**37)]
    files: list[_File]


class _List(msgspec.Struct):
    data: list[_Checkpoint]


class _Diff(_Checkpoint):
    diff: str


@app.command("list")
@connected
def list_checkpoints(
    session: Session,
    turn_id: IdArgument = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="A conversation, in place of one of its turns.")
    ] = None,
    agent: AgentOption = None,
) -> None:
    """List the checkpoints of a turn's conversation, the oldest first."""
    if turn_id is not None and conversation is not None:
        fail("Give a turn's ID or --conversation, not both.")
    if conversation is None:
        turn_id = session.chosen(turn_id, agent)
        conversation = session.client.show(turn_id).conversation_id
    if conversation is None:
        fail(f"The server names no conversation for {turn_id}. Give one with --conversation.")
    path = ("conversations", conversation, "checkpoints")
    reply = session.client.send(f"list the checkpoints of {conversation}", "GET", *path).json()
    checkpoints = read_reply(reply, _List, "checkpoints").data
    if session.as_json:
        write_json(reply)
    elif checkpoints:
        write("".join(map(_describe, checkpoints)))
    else:
        say("No checkpoints. A turn gets one when it ends, if its agent has workspace=True.")


@app.command()
@connected
def diff(session: Session, turn_id: IdArgument = None, agent: AgentOption = None) -> None:
    """Print what a turn changed, as a patch."""
    turn_id = session.chosen(turn_id, agent)
    path = ("responses", turn_id, "checkpoint")
    reply = session.client.send(f"get the checkpoint of {turn_id}", "GET", *path).json()
    patch = read_reply(reply, _Diff, "checkpoints").diff
    if session.as_json:
        write_json(reply)
    elif patch:
        write(patch)
    else:
        say(f"{turn_id} changed no files.")


@app.command()
@connected
def restore(session: Session, turn_id: IdArgument = None, agent: AgentOption = None) -> None:
    """Put the workspace back as a turn left it. Later checkpoints and the messages stay."""
    turn_id = session.chosen(turn_id, agent)
    path = ("responses", turn_id, "checkpoint", "restore")
    doing = f"restore the checkpoint of {turn_id}"
    reply = session.client.send(doing, "POST", *path, timeout_s=SILENCE_TIMEOUT_S).json()
    if session.as_json:
        write_json(reply)
    say(f"The workspace is as {turn_id} left it.")


def _describe(checkpoint: _Checkpoint) -> str:
    created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint.created_at))
    lines = [f"{file.change:<8}  {_quoted(file.path)}" for file in checkpoint.files[:FILES_SHOWN]]
    if (rest := len(checkpoint.files) - FILES_SHOWN) > 0:
        lines.append(f"and {rest} more")
    return "\n  ".join([f"{checkpoint.id}  {created}", *(lines or ["no changes"])]) + "\n"


def _quoted(path: str) -> str:
    """A model chose the name, and a newline in it could pass for another entry."""
    return path if path.isprintable() else repr(path)
