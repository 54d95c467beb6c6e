"""The fold: how each event changes what is known of its turn."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Literal, assert_never

from msgspec.structs import replace

from outlast.core import events as ev
from outlast.core import fold_calls, results
from outlast.core.parts import CONTENT_REFUSALS, CONTEXT_OVERFLOW
from outlast.core.state import (
    CALL_INTERRUPTED,
    Attempt,
    Call,
    Counted,
    Item,
    Step,
    Turn,
)


def fold(log: Iterable[ev.Event]) -> Turn:
    events = iter(log)
    created = next(events)
    assert isinstance(created, ev.Created), "a log opens with its turn's creation"
    turn = Turn(created, updated_at=created.at)
    for event in events:
        apply(turn, event)
    return turn


def apply(turn: Turn, event: ev.Event) -> None:
    turn.length += 1
    if isinstance(event, ev.TextShown):  # nearly every event, so it skips the match
        _text_shown(turn, event)
        return
    turn.updated_at = getattr(event, "at", turn.updated_at)
    if isinstance(event, fold_calls.CallEvent):
        fold_calls.apply(turn, event)
        return
    attempt = turn.attempt
    match event:
        case ev.ReasoningShown():
            _item(turn, event.item, "reasoning").chunks.append(event.text)
        case ev.ReasoningEnded():
            item = _item(turn, event.item, "reasoning")
            item.whole, item.opaque, turn.open_item = True, event.opaque, None
        case ev.ProviderWorked():
            item = _item(turn, event.item, "work")
            item.work, item.whole = event.work, event.work.output is not None
            attempt.provider_worked = True
        case ev.Superseded():
            _superseded(turn, event)
        case ev.CallBegan():
            for index in event.whole:
                turn.items[index].whole = True
        case ev.Claimed():
            _claimed(turn, event)
        case ev.Released():
            turn.worker = None
        case ev.Instructed():
            turn.instructions = event.text
        case ev.ModelCalled():
            _model_called(turn, event)
        case ev.ModelFinished():
            _model_finished(turn, event)
        case ev.ModelFailed():
            _model_failed(turn, event)
            _track_outage(attempt, event)
        case ev.BackingOff():
            attempt.fault, attempt.backoff = None, event
            if event.outage:
                attempt.fallback, attempt.faults, attempt.down = 0, 0, {}
                attempt.refusals, attempt.trying = 0, None
                attempt.outages += 1
        case ev.Trimmed():
            turn.trimmed, turn.trimmed_as_of = event, turn.claimed_at
            _shortened(turn)
        case ev.Summarizing():
            attempt.backoff = None
        case ev.Summarized():
            _summarized(turn, event)
        case ev.Simplified():
            attempt.trying, attempt.fault, attempt.faults = event.omissions, None, 0
            turn.note("history_simplified", _describe(event.omissions))
        case ev.Ended():
            _ended(turn, event)
        case ev.Retried():
            _retried(turn, event)
        case ev.Abandoned():
            turn.abandoned = True
            _keep_partial_text(turn)
        case ev.Forgotten():
            turn.deletions.append(event)
            turn.forgotten_inputs.update(event.inputs)
            for index in event.items:
                turn.items[index].forgotten = True
            for call_id in event.calls:
                turn.calls[call_id].forgotten = True
        case ev.TextAnnotated():
            item, annotation = turn.items[event.item], event.annotation
            if event.end is not None:
                item.stretch_ends[event.end] = annotation.opaque
            item.citations += (annotation.citation,) if annotation.citation else ()
        case ev.Warned():
            turn.note(event.code, event.message)
        case ev.Confided():
            turn.confided.append(event)
        case ev.Parked():
            _parked(turn)
        case ev.Drawn():
            turn.program.drawn.append((event.kind, event.value))
        case ev.Spoke():
            turn.program.spoken.append(event.source)
            _keep_partial_text(turn)
            turn.open_item, turn.draft_chars, turn.most_draft_chars = None, 0, 0
        case ev.Raised():
            turn.program.raised = event.call_ids
        case ev.Departed():
            turn.program.departed = event
        case ev.Concluded():
            turn.concluded = event
        case ev.Created():
            raise AssertionError("a turn is created once")
        case _:
            assert_never(event)


def _item(turn: Turn, index: int, kind: Literal["text", "reasoning", "work"]) -> Item:
    if index == len(turn.items):
        item = Item(index, kind)
        turn.items.append(item)
        turn.draft.append(item)
        turn.open_item = None if kind == "work" else item
    return turn.items[index]


def _text_shown(turn: Turn, event: ev.TextShown) -> None:
    item = _item(turn, event.item, "text")
    item.chunks.append(event.text)
    item.whole = False
    item.continues |= event.continues
    turn.draft_chars += len(event.text)
    # Only text that gets further than before is progress, or a model that words its answer
    # differently each time could crash the host forever.
    if turn.draft_chars > turn.most_draft_chars:
        turn.most_draft_chars = turn.draft_chars
        turn.attempt.crashes = 0


def _superseded(turn: Turn, event: ev.Superseded) -> None:
    for index in event.items:
        item = turn.items[index]
        if item.is_answer:
            turn.draft_chars -= len(item.text)
        item.superseded = True
        if item is turn.open_item:
            turn.open_item = None


def _claimed(turn: Turn, event: ev.Claimed) -> None:
    if turn.worker is not None:
        turn.attempt.crashes += 1
        turn.note("worker_lost", "The worker that ran this turn was lost. Another took it over.")
    turn.status, turn.worker, turn.claimed_at = "in_progress", event.worker, event.at
    turn.parked = False
    if turn.attempt.started_at is None:
        turn.attempt.started_at = event.at
    for call in turn.batch:
        if not call.run:
            continue
        if call.state == "running":
            call.state = "lost"
            call.run.crashed, call.run.why_lost = True, "was running when its worker stopped"
        if event.sole and call.run.worker != event.worker and not call.run.stopped:
            call.run.stopped, call.run.probed = True, False


def _track_outage(attempt: Attempt, fault: ev.ModelFailed) -> None:
    if not fault.transient:
        attempt.down.pop(attempt.fallback, None)
        return
    attempt.down[attempt.fallback] = fault
    if attempt.down_since is None:
        attempt.down_since = fault.at


def _parked(turn: Turn) -> None:
    turn.earlier_active_ms = turn.active_ms
    turn.parked, turn.attempt.crashes = True, 0
    turn.worker = turn.attempt.started_at = None
    for call, _ in turn.waits:
        call.announced = True


def _retried(turn: Turn, event: ev.Retried) -> None:
    turn.status, turn.ending = "in_progress", None
    turn.attempt = Attempt(turn.attempt.number + 1, started_at=event.at)
    for call_id in event.rerun:
        turn.calls[call_id].state = "pending"
    program = turn.program
    program.reopened.update(program.raised)
    program.waivers.update((waiver.call_id, waiver) for waiver in event.waived)
    program.raised, program.departed = (), None


def _model_called(turn: Turn, event: ev.ModelCalled) -> None:
    attempt = turn.attempt
    if event.fallback != attempt.fallback:
        attempt.fallback, attempt.faults = event.fallback, 0
        attempt.refusals, attempt.trying = 0, None
    attempt.fault = attempt.step = attempt.backoff = None
    turn.model = event.model
    turn.draft = [item for item in turn.draft if item.is_answer]
    turn.carried = len(turn.draft)


def _model_failed(turn: Turn, event: ev.ModelFailed) -> None:
    turn.usage += event.usage
    turn.attempt.faults += 1
    turn.attempt.fault = event
    if event.failure.code in CONTENT_REFUSALS and not event.transient:
        turn.refused = True
        turn.attempt.refusals += 1
    turn.note(event.failure.code, event.failure.message)


def _shortened(turn: Turn) -> None:
    """What was known of the longer history says nothing of this one."""
    attempt, turn.counted = turn.attempt, Counted(shortened=True)
    attempt.fault, attempt.faults, attempt.refusals, attempt.trying = None, 0, 0, None


def _summarized(turn: Turn, event: ev.Summarized) -> None:
    attempt = turn.attempt
    turn.usage += event.usage
    if event.summary:
        turn.summaries.append(event.summary)
        attempt.crashes = 0
        if turn.trimmed:  # only its limit on tools' results still applies
            turn.trimmed = replace(turn.trimmed, first=None, kept=(), note_chars=None)
        _shortened(turn)
    elif event.failure:
        turn.note("summary_failed", f"The history was not summarised: {event.failure.message}")
        if event.failure.code == CONTEXT_OVERFLOW:
            attempt.summary_overflows += 1
        else:
            attempt.summary_failed_at = attempt.steps


def _describe(omissions: ev.Omissions) -> str:
    left_out = ["any earlier reasoning"]
    if count := len(omissions.attachments):
        left_out.append(f"the attachments of {count} earlier message{'s' * (count > 1)}")
    if count := len(omissions.contents):
        left_out.append(f"the content of {count} message{'s' * (count > 1)} that it had refused")
    return f"The provider refused the request, and is asked without {' or '.join(left_out)}."


def _accepted(turn: Turn) -> None:
    """The provider has answered, so the history that it was sent is the one to go on from."""
    if turn.attempt.trying is not None:
        turn.omitted.append(turn.attempt.trying)
        turn.plain_steps = len(turn.steps)
    turn.refused, turn.attempt.refusals, turn.attempt.trying = False, 0, None


def _model_finished(turn: Turn, event: ev.ModelFinished) -> None:
    plainer = turn.format < 2 and turn.attempt.refusals > 0
    _accepted(turn)
    calls = [Call(request) for request in event.calls]
    fold_calls.open_calls(turn, calls)
    carried, own = turn.draft[: turn.carried], turn.draft[turn.carried :]
    # Providers want a step's reasoning ahead of its text, also of text from an earlier call.
    lead = list(takewhile(lambda item: item.kind == "reasoning", own))
    step = Step([*lead, *carried, *own[len(lead) :]], calls, event.reason, event.cut)
    step.malformed, step.reminder, step.misfit = event.malformed, event.reminder, event.misfit
    step.plainer = plainer
    _add_step(turn, step)

    attempt = turn.attempt
    attempt.step, attempt.provider_worked = step, False
    attempt.steps += 1
    attempt.misfits += bool(event.misfit)
    tokens = event.usage.input_tokens + event.usage.output_tokens - event.usage.reasoning_tokens
    turn.counted = Counted(tokens).after(turn.counted)
    attempt.faults = attempt.crashes = attempt.outages = 0
    attempt.down, attempt.down_since = {}, None
    turn.usage += event.usage
    turn.open_item, turn.carried = None, 0
    if not event.cut:
        turn.draft, turn.draft_chars, turn.most_draft_chars = [], 0, 0
        return
    attempt.cut_steps += 1
    turn.draft = [item for item in step.items if item.is_answer]
    for call in calls:
        fold_calls.answer(turn, call, results.not_whole(call.id, step))
    turn.note(CALL_INTERRUPTED, f"{results.what_was_cut(step)}.")


def _add_step(turn: Turn, step: Step) -> None:
    """A step that replaces a cut one takes over its text, so history holds that text once."""
    if turn.steps and turn.steps[-1].cut:
        replaced = turn.steps[-1]
        replaced.items = [item for item in replaced.items if item.kind != "text"]
    turn.steps.append(step)


def _keep_partial_text(turn: Turn) -> None:
    if texts := [item for item in turn.draft if item.is_answer]:
        plainer = turn.refused or turn.attempt.trying is not None
        _add_step(turn, Step(texts, [], "stop", plainer=plainer))
    turn.draft = []


def _ended(turn: Turn, event: ev.Ended) -> None:
    turn.earlier_active_ms = turn.active_ms
    turn.status, turn.ending = event.status, event
    turn.worker = turn.open_item = turn.attempt.started_at = turn.attempt.backoff = None
    if event.failure is None:
        turn.program.cut_speech = "".join(item.text for item in turn.draft if item.is_answer)
        _keep_partial_text(turn)
        return
    last = turn.errors[-1] if turn.errors else None
    if last and (last.attempt, last.code) == (turn.attempt.number, event.failure.code):
        turn.errors.pop()  # the same error, now with the reason why it was not healed
    turn.note(event.failure.code, event.failure.message)
