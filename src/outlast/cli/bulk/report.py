"""What a bulk command says before it acts, and afterwards."""

from collections import Counter
from collections.abc import Iterable, Iterator

from outlast.cli.bulk.plan import RESTORED, Entry, Order, Outcome
from outlast.cli.output import say, table, write, write_json
from outlast.cli.render import one_line
from outlast.cli.session import Session

MOST_NAMED = 20  # for each outcome; --json has them all

NEEDS_ATTENTION: set[Outcome] = {
    *("planned", "failed_again", "refused", "unconfirmed", "stopping"),
    *("unknown_outcome", "needs_result", "restored"),
}
_WORDS: dict[Outcome, str] = {
    "completed": "retried, and completed",
    "incomplete": "retried, and ended incomplete",
    "waiting": "retried, and waiting for a person, a signal, a time or a child",
    "running": "retried, and still running",
    "failed_again": "retried, and failed again",
    "cancelled": "cancelled",
    "stopping": "told to stop, and not yet ended",
    "with_parent": "left to end with their parents",
    "changed": "changed meanwhile, and left alone",
    "refused": "refused",
    "unconfirmed": "sent, but not confirmed",
    "planned": "not reached",
    "unknown_outcome": "skipped: it is unknown whether a tool call took effect",
    "needs_result": "skipped: a workflow's step needs --rerun, --failed or its result",
    "restored": f"skipped: held since a restore. --cause {RESTORED} chooses them",
    "approval": "skipped: waiting for approval. --status completed withdraws the requests",
}
_UNKNOWN_ADVICE = {
    "retry": "Decide each by its ID, or all with --continue, --rerun or --failed.",
    "cancel": "Decide each by its ID, or give them all up with --abandon-unknown.",
}


def turns(count: int) -> str:
    return f"{count:,} turn{'s' * (count != 1)}"


def preview(session: Session, order: Order, entries: list[Entry]) -> None:
    planned = [entry for entry in entries if entry.outcome == "planned"]
    if not planned:
        lines = [f"There is no turn to {order.action}."]
    else:
        groups = Counter((one_line(entry.agent), one_line(entry.label)) for entry in planned)
        rows = [(f"{count:,}", *group) for group, count in groups.most_common()]
        heads = ("TURNS", "AGENT", "CAUSE" if order.action == "retry" else "STATUS OR CAUSE")
        lines = [
            f"{turns(len(planned))} to {order.action} at {session.client.endpoint}, "
            f"at most {order.rate:g} a second:",
            *table([heads, *rows]).splitlines(),
            *_side_effects(order, planned),
        ]
    lines += _by_outcome([entry for entry in entries if entry.outcome != "planned"])
    if any(entry.outcome == "unknown_outcome" for entry in entries):
        lines.append(_UNKNOWN_ADVICE[order.action])
    _print(session, lines)


def summary(session: Session, entries: list[Entry], stopped: str | None) -> None:
    _print(session, ["", *_by_outcome(entries)])
    if stopped:
        say(stopped)
        say("It is safe to run the command again. It shows what is left.")


def as_json(
    session: Session,
    order: Order,
    entries: list[Entry],
    *,
    dry_run: bool = False,
    stopped: str | None = None,
) -> None:
    if session.as_json:
        fields = ("id", "agent", "status", "cause", "attempt", "unknown_calls", "outcome", "detail")
        write_json(
            {
                "action": order.action,
                "dry_run": dry_run,
                "stopped": stopped,
                "counts": Counter(entry.outcome for entry in entries),
                "data": [{name: getattr(entry, name) for name in fields} for entry in entries],
            }
        )


def _side_effects(order: Order, planned: list[Entry]) -> Iterator[str]:
    if undecided := [entry for entry in planned if entry.unknown_calls]:
        calls = Counter(name for entry in undecided for name in entry.unknown_calls)
        named = ", ".join(f"{name} ({count:,})" for name, count in calls.most_common())
        how = f"Unknown outcomes in {turns(len(undecided))} are decided as '{order.unknown}'"
        yield one_line(f"{how}: {named}.")
    if order.action == "cancel":
        if any(entry.status == "failed" for entry in planned):
            yield "A failed turn that is cancelled can no longer be retried."
        if children := sum(entry.parent is not None for entry in planned):
            yield f"The parents of {turns(children)} are told of the cancel, and go on."


def _by_outcome(entries: list[Entry]) -> Iterator[str]:
    for outcome, words in _WORDS.items():
        if group := [entry for entry in entries if entry.outcome == outcome]:
            yield f"{turns(len(group))} {words}."
            if outcome in NEEDS_ATTENTION and outcome != "planned":
                for entry in group[:MOST_NAMED]:
                    about = entry.detail or ", ".join(entry.unknown_calls)
                    yield one_line(f"  {entry.id}  {entry.agent}  {about}").rstrip()
                if len(group) > MOST_NAMED:
                    yield f"  and {len(group) - MOST_NAMED:,} more, which --json lists"


def _print(session: Session, lines: Iterable[str]) -> None:
    text = "\n".join(lines)
    if session.as_json:
        say(text)
    else:
        write(text + "\n")
