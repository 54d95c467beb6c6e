"""`outlast schedules`: when each last ran and next runs, and running one now."""

import time
import uuid
from typing import Annotated

import msgspec
import typer

from outlast.cli.output import say, write, write_json, write_table
from outlast.cli.session import Session, connected, read_reply

Time = Annotated[int, msgspec.Meta(ge=0, lt=2**37)]

app = typer.Typer(help="Work with a host's schedules. It takes the all_owners permission.")


class _Last(msgspec.Struct):
    started_at: Time
    response_id: str | None
    status: str | None
    busy: bool


class _Schedule(msgspec.Struct):
    id: str
    agent: str
    cron: str | None
    tz: str | None
    every_s: float | None
    next_at: Time
    last: _Last | None
    skips: int
    last_skipped_at: Time | None


class _List(msgspec.Struct):
    data: list[_Schedule]


class _Run(msgspec.Struct):
    response_id: str


@app.command("list")
@connected
def list_schedules(session: Session) -> None:
    """List the schedules, with their last and next times in your time zone."""
    reply = session.client.send("list the schedules", "GET", "schedules").json()
    schedules = read_reply(reply, _List, "schedules").data
    if session.as_json:
        write_json(reply)
    elif schedules:
        heads = ("NAME", "AGENT", "WHEN", "NEXT", "LAST", "LAST TURN", "SKIPPED")
        write_table([heads, *map(_row, schedules)])
    else:
        say("This host has no schedules. Define a Schedule beside its agents.")


@app.command()
@connected
def run(
    session: Session, name: Annotated[str, typer.Argument(metavar="NAME", help="A schedule.")]
) -> None:
    """Start a schedule's turn now, and print its ID. The due times stay as they are."""
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    path = ("schedules", name, "run")
    reply = session.client.send(f"run the schedule {name}", "POST", *path, headers=headers).json()
    turn_id = read_reply(reply, _Run, "schedules").response_id
    if session.as_json:
        write_json(reply)
    else:
        write(f"{turn_id}\n")
        session.suggest("To follow it", "responses", "follow", turn_id)


def _row(schedule: _Schedule) -> tuple[str, ...]:
    last, skipped_at = schedule.last, schedule.last_skipped_at
    return (
        schedule.id,
        schedule.agent,
        f"{schedule.cron} {schedule.tz}" if schedule.cron else f"every {schedule.every_s:.12g} s",
        _local(schedule.next_at),
        _local(last.started_at) if last else "never",
        _turn(last) if last else "-",
        f"{schedule.skips}, last {_local(skipped_at)}" if skipped_at else "0",
    )


def _turn(last: _Last) -> str:
    if last.response_id is None:
        return "deleted"
    needs_approval = last.busy and last.status == "completed"
    return f"{last.response_id} {'needs approval' if needs_approval else last.status}"


def _local(at: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
