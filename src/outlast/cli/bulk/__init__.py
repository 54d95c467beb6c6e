"""Retries or cancels many turns: find them, show the plan, ask, act at a pace, and sum up."""

import math
import os
from typing import NoReturn

import typer

from outlast.cli.bulk import report
from outlast.cli.bulk.acting import Canceller, Retrier
from outlast.cli.bulk.plan import Entry, Order, find
from outlast.cli.output import ExitCode, fail, say
from outlast.cli.session import Session, exit_code, explain
from outlast.client import ClientError

__all__ = ["Order", "carry_out"]


def carry_out(session: Session, order: Order, *, yes: bool, dry_run: bool) -> NoReturn:
    if not (math.isfinite(order.rate) and order.rate >= 0.001):
        fail("--rate is in turns a second, and must be at least 0.001.")
    entries = find(session, order)
    planned = [entry for entry in entries if entry.outcome == "planned"]
    report.preview(session, order, entries)
    if dry_run or not planned:
        report.as_json(session, order, entries, dry_run=dry_run)
        raise typer.Exit(ExitCode.OK if dry_run else _exit_code(entries))
    if not yes:
        _ask(session, f"{order.action.capitalize()} {report.turns(len(planned))}?")
    actor = (Retrier if order.action == "retry" else Canceller)(session, order)
    try:
        stopped = actor.run(planned)
        code = _exit_code(entries)
    except KeyboardInterrupt:
        stopped, code = "Interrupted.", ExitCode.INTERRUPTED
    except ClientError as error:
        stopped, code = explain(error), exit_code(error, after_a_change=True)
    report.summary(session, entries, stopped)
    report.as_json(session, order, entries, stopped=stopped)
    raise typer.Exit(code)


def _ask(session: Session, question: str) -> None:
    if session.as_json or not all(map(os.isatty, (0, 1, 2))):
        fail("Nothing was done. Add --yes to go ahead, or --dry-run only to look.")
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        say("\nNothing was done.")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    if not agreed:
        fail("Nothing was done.")


def _exit_code(entries: list[Entry]) -> ExitCode:
    outcomes = {entry.outcome for entry in entries}
    if "stopping" in outcomes:
        return ExitCode.LOST
    return ExitCode.FAILED if outcomes & report.NEEDS_ATTENTION else ExitCode.OK
