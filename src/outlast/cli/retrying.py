"""`outlast responses retry` and `cancel`, for one turn or for all that pass some filters."""

from collections.abc import Mapping
from typing import Annotated

import typer

from outlast.cli import bulk, filters, following, invocations
from outlast.cli.bulk.plan import Choice
from outlast.cli.filters import Filters
from outlast.cli.output import fail
from outlast.cli.session import IdArgument, Protocol, ProtocolOption, Session, connected
from outlast.client import StateError
from outlast.client.client import Resolution

RATE = 5.0
MAX_FAILURES = 5

Agent = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Alone, this agent's saved turn. With --all or a filter, only this agent's turns.",
    ),
]
Every = Annotated[bool, typer.Option("--all", help="Every turn, not the saved one.")]
Yes = Annotated[bool, typer.Option("--yes", help="With many turns: do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="With many turns: only show the plan.")]
Rate = Annotated[
    float | None,
    typer.Option(metavar="N", help=f"With many turns: how many a second. Default: {RATE:g}."),
]


@connected
def cancel(
    session: Session,
    turn_id: IdArgument = None,
    agent: Agent = None,
    protocol: ProtocolOption = Protocol.RESPONSES,
    every: Every = False,
    owner: filters.Owner = None,
    tenant: filters.Tenant = None,
    cause: filters.Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
    conversation: filters.Conversation = None,
    status: filters.Status = None,
    abandon_unknown: Annotated[
        bool,
        typer.Option(
            "--abandon-unknown", help="With many turns: also those with an unknown outcome."
        ),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    rate: Rate = None,
) -> None:
    """Stop a turn. Its conversation stays usable.

    With --all or a filter, show the unfinished turns that match, ask, and cancel those.
    """
    chosen = Filters(
        agent=agent,
        owner=owner,
        tenant=tenant,
        cause=cause,
        since=since,
        until=until,
        conversation=conversation,
        status=status,
    )
    for_one = {"an ID": turn_id is not None, "--protocol": protocol is Protocol.INVOCATIONS}
    for_many = {"--yes": yes, "--dry-run": dry_run, "--rate": rate is not None}
    if _is_for_many(every, chosen, for_one, for_many | {"--abandon-unknown": abandon_unknown}):
        order = bulk.Order(
            action="cancel",
            filters=chosen,
            rate=RATE if rate is None else rate,
            unknown="abandon" if abandon_unknown else None,
        )
        bulk.carry_out(session, order, yes=yes, dry_run=dry_run)
    turn_id = _one_turn(session, turn_id, agent, protocol)
    if protocol is Protocol.INVOCATIONS:
        invocations.cancel(session, turn_id)
    following.cancel(session, turn_id)


@connected
def retry(
    session: Session,
    turn_id: IdArgument = None,
    agent: Agent = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, help="Retry only if this is the attempt that failed last.")
    ] = None,
    proceed: Annotated[
        bool, typer.Option("--continue", help="Tell the model that the outcome is unknown.")
    ] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Run the tool once more.")] = False,
    failed: Annotated[
        bool, typer.Option("--failed", help="You know that the tool had no effect, and give it up.")
    ] = False,
    result: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The tool's result, as you verified it.")
    ] = None,
    call: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID=HOW",
            help="Resolve one call: continue, rerun, failed or result:TEXT. Repeatable.",
        ),
    ] = None,
    every: Every = False,
    owner: filters.Owner = None,
    tenant: filters.Tenant = None,
    cause: filters.Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
    conversation: filters.Conversation = None,
    status: filters.Status = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    rate: Rate = None,
    max_failures: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="With many turns: stop when so many in a row fail again, or with 0 never. "
            f"Default: {MAX_FAILURES}.",
        ),
    ] = None,
) -> None:
    """Reopen a turn that failed resumably, and follow it.

    --continue (the default), --rerun, --failed, --result and --call resolve unknown outcomes.

    With --all or a filter, show the failed turns that match, ask, and retry those. A turn with an
    unknown outcome is then skipped, unless you give --continue, --rerun or --failed.
    """
    if proceed + rerun + failed + (result is not None) + bool(call) > 1:
        fail("Give only one of --continue, --rerun, --failed, --result and --call.")
    choice: Choice | None = (
        "continue" if proceed else "rerun" if rerun else "failed" if failed else None
    )
    chosen = Filters(
        agent=agent,
        owner=owner,
        tenant=tenant,
        cause=cause,
        since=since,
        until=until,
        conversation=conversation,
        status=status,
    )
    for_one = {"an ID": turn_id is not None, "--attempt": attempt is not None}
    for_one |= {"--result": result is not None, "--call": bool(call)}
    for_many = {"--yes": yes, "--dry-run": dry_run, "--rate": rate is not None}
    for_many |= {"--max-failures": max_failures is not None}
    if _is_for_many(every, chosen, for_one, for_many):
        if status not in (None, "failed"):
            fail("Only a failed turn can be retried. Leave out --status.")
        order = bulk.Order(
            action="retry",
            filters=chosen,
            rate=RATE if rate is None else rate,
            unknown=choice,
            max_failures=MAX_FAILURES if max_failures is None else max_failures,
        )
        bulk.carry_out(session, order, yes=yes, dry_run=dry_run)
    resolution: Resolution | None = choice
    if result is not None:
        resolution = {"result": result}
    if call:
        resolution = {"calls": dict(map(_call_resolution, call))}
    turn_id = _one_turn(session, turn_id, agent)
    turn = session.client.retry(turn_id, attempt=attempt, resolution=resolution)
    following.attend(session, turn)


def _is_for_many(
    every: bool, chosen: Filters, for_one: Mapping[str, bool], for_many: Mapping[str, bool]
) -> bool:
    """`--agent` alone names a saved turn. Each mapping says which of a form's flags are set."""
    given = [f"--{name}" for name, value in chosen.items() if value is not None]
    if blank := [f"--{name}" for name, value in chosen.items() if value == "" and name != "agent"]:
        fail(f"{blank[0]} is empty. Give it a value, or leave it out.")
    many = ["--all"] if every else [flag for flag in given if flag != "--agent"]
    if many and any(for_one.values()):
        one = next(flag for flag in for_one if for_one[flag])
        fail(f"{many[0]} chooses many turns, and {one} is for one. Give one of them.")
    if not many and any(for_many.values()):
        flag = next(flag for flag in for_many if for_many[flag])
        fail(f"{flag} is for many turns. Add --all, or a filter such as --cause or --since.")
    return bool(many)


def _one_turn(
    session: Session,
    turn_id: str | None,
    agent: str | None,
    protocol: Protocol = Protocol.RESPONSES,
) -> str:
    try:
        return session.chosen(turn_id, agent, protocol)
    except StateError as error:
        fail(f"{error} Give an ID, or choose many turns with --all or a filter.")


def _call_resolution(text: str) -> tuple[str, object]:
    call_id, _, how = text.partition("=")
    if how in ("continue", "rerun", "failed"):
        return call_id, how
    if not how.startswith("result:"):
        fail(f"--call {text} is not one of ID=continue, ID=rerun, ID=failed and ID=result:TEXT.")
    return call_id, {"result": how.removeprefix("result:")}
