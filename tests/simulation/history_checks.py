"""Judges each request that reaches the model, as a strict provider and an attentive user would."""

import json
from itertools import pairwise

from outlast.core.messages import Prompt, Reply, Text, Thought, ToolCall, ToolResult
from tests.simulation.refusals import is_forbidden
from tests.simulation.text_checks import repeated_words

RULE = "valid history"
LOST = "no message is lost"
REMINDER, STAND_IN = ("[You", "[These earlier calls"), "[A message was left out"


def check_request(sim, turn_id, request):
    for problem in _malformed(request.messages):
        sim.world.require(False, RULE, turn_id, problem, request.messages)
    spoken = sim.unsaid or any(isinstance(message, Prompt) for message in request.messages)
    sim.world.require(spoken, RULE, turn_id, "nobody has said anything")
    text = reply_text(request.messages)
    sim.world.require(not repeated_words(text), "no text twice", turn_id, "history has", text)

    line = [sim.archive.turns[turn_id]]
    while line[0].parent:
        line.insert(0, sim.archive.turns[line[0].parent])
    _check_results(sim, request.messages)
    approved = sim.archive.approvals.answerers
    if any(approved.get(id, turn) not in line for turn in line for id in turn.calls):
        sim.world.reach("history leaves out the turn that answered")
    _check_messages(sim, line, request.messages)
    _check_starts_from_what_worked(sim, line, request.messages)
    if not (_is_trimmed(request.messages) or any(turn.id in sim.edited for turn in line)):
        _check_answers(sim.world, line, request.messages, text)


def reply_text(messages):
    return "".join(part.text for part in _said(messages, Text))


def _said(messages, kind):
    replies = (message for message in messages if isinstance(message, Reply))
    return [part for reply in replies for part in reply.content if isinstance(part, kind)]


def _malformed(messages):
    waiting, seen = [], set()
    for message in messages:
        if isinstance(message, ToolResult):
            if not waiting or waiting.pop(0) != message.call_id:
                yield f"a result without its call: {message.call_id}"
            continue
        if waiting:
            yield f"calls without results: {waiting}"
        if not isinstance(message, Reply):
            continue
        if all(isinstance(part, Thought) for part in message.content):
            yield "a reply that says nothing"
        for part in message.content:
            if isinstance(part, Thought) and not part.text.endswith("."):
                yield f"unfinished reasoning: {part.text}"
            if isinstance(part, Text) and not part.text:
                yield "empty text"
            if isinstance(part, ToolCall):
                if part.id in seen or not _is_object(part.arguments):
                    yield f"a repeated or broken call: {part}"
                seen.add(part.id)
                waiting.append(part.id)
    if waiting:
        yield f"calls without results: {waiting}"


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _check_results(sim, messages):
    """A model told that a call did not happen would make it again, in whichever branch it ran."""
    for result in (message for message in messages if isinstance(message, ToolResult)):
        runs = sim.runs.get(result.call_id, ())
        if result.outcome in ("skipped", "denied"):
            sim.said_not_to_have_run.add(result.call_id)
            started = result.call_id in sim.archive.children.by_call
            sim.world.require(not started, "results are true", result, "but it has a child")
        if result.outcome == "ok" and result.output.startswith("done"):
            sim.world.require(any(run.effect for run in runs), "results are true", result)
        elif result.outcome in ("error", "skipped", "denied") and runs:
            last = runs[-1]
            harmless = not last.effect or last.policy.is_harmless
            sim.world.require(harmless, "results are true", result, "but it had its effect")


def _check_messages(sim, line, messages):
    """Each of the user's messages is sent, unless it was deleted, trimmed away or refused."""
    world, turn = sim.world, line[-1]
    texts = (m.content[0].text for m in messages if isinstance(m, Prompt) and m.role == "user")
    sent = [text for text in texts if not text.startswith(REMINDER)]
    written = [(place, text) for place, each in enumerate(line) for text in each.messages.values()]
    missing = [(p, text) for p, text in written if text not in sent and text not in sim.unsaid]
    known = [text for text in sent if not text.startswith(STAND_IN)]
    rest = (text for _, text in written)
    world.require(
        all(text in rest for text in known), RULE, sent, "is not in the order of", written
    )
    world.require(all(p < len(line) - 1 for p, _ in missing), LOST, turn.id, "its own", sent)

    if _is_trimmed(messages):
        world.reach("trimmed history")
        places = {text: place for place, text in written}  # a request may be stored twice
        oldest_sent = places[known[0]] if known else len(line)
        start = oldest_sent if turn.id in sim.overflowed or _counts(line) else _trim_start(line)
        if any(text in sim.unsaid for place, text in written if place < start):
            world.reach("message deleted behind a trim")
        missing = [(place, text) for place, text in missing if place >= start]
    world.require(len(missing) <= len(sent) - len(known), LOST, turn.id, missing, "in", sent)


def _is_trimmed(messages):
    notices = (m.content[0].text for m in messages if isinstance(m, Prompt) and m.role == "system")
    return any("context window" in notice for notice in notices)


def _counts(line):
    """Whether a trim is stored as in format 1: by a count of messages, which names no turn."""
    return any(turn.format == 1 and turn.all("trimmed") for turn in line)


def _trim_start(line):
    """The turn that the latest trim kept as the oldest."""
    anchors = [event["first"] for turn in line for event in turn.all("trimmed") if "first" in event]
    return [turn.id for turn in line].index(anchors[-1][0]) if anchors else 0


def _check_starts_from_what_worked(sim, line, messages):
    """Until its own request is refused, a turn leaves out just what an answered one left out."""
    world, turn = sim.world, line[-1]
    filtered_again = turn.id in sim.filtered and any(t.id in sim.filtered for t in line[:-1])
    if turn.id in sim.refused or turn.id in sim.overflowed or (filtered_again and turn.format > 1):
        return
    if not any(map(_was_answered_when_plainer, line)):
        world.require("provider refused" not in repr(messages), LOST, turn.id, "for nothing")
    answered = [place for place, each in enumerate(line[:-1]) if each.all("model_finished")]
    if answered and all(each.format > 1 for each in line):  # format 1 cannot remember
        settled = {text for each in line[: answered[-1]] for text in each.messages.values()}
        again = [m for m in messages if is_forbidden(m) and m.content[0].text in settled]
        # With its later messages deleted, a conversation falls back on one from before a trim.
        world.require(not again or sim.unsaid, RULE, turn.id, "sends what was refused:", again)


def _was_answered_when_plainer(turn):
    kinds = [
        e["type"] for e in turn.events if e["type"] in ("simplified", "retried", "model_finished")
    ]
    return ("simplified", "model_finished") in pairwise(kinds)


def _check_answers(world, line, messages, text):
    """Nothing said or done in earlier turns is missing, unless the history says that it is."""
    answers = "".join(turn.answer for turn in line[:-1])
    whole = text.startswith(answers) or "was left out here" in text
    world.require(whole, "no text twice", "history", text, "lacks", answers)
    asked = {part.id for part in _said(messages, ToolCall)}
    missing = [call_id for turn in line[:-1] for call_id in turn.calls if call_id not in asked]
    world.require(not missing, RULE, line[-1].id, "lost the calls", missing)
