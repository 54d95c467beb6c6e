"""Judges each request that reaches the model, as a strict provider and an attentive user would."""

import json

from outlast.core.messages import Prompt, Reply, Text, Thought, ToolCall, ToolResult
from tests.simulation.text_checks import repeated_words

RULE = "valid history"


def check_request(sim, turn_id, request):
    for problem in _malformed(request.messages):
        sim.world.require(False, RULE, turn_id, problem, request.messages)
    text = reply_text(request.messages)
    sim.world.require(not repeated_words(text), "no text twice", turn_id, "history has", text)

    line = [sim.archive.turns[turn_id]]
    while line[0].parent:
        line.insert(0, sim.archive.turns[line[0].parent])
    _check_results(sim, line, request.messages)
    if not any(turn.id in sim.edited for turn in line):
        _check_complete(sim.world, line, request.messages, text)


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
    if not any(isinstance(message, Prompt) for message in messages):
        yield "nobody has said anything"


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _check_results(sim, line, messages):
    """A model told that a call did not happen would make it again."""
    ours = {turn.id for turn in line}
    for result in (message for message in messages if isinstance(message, ToolResult)):
        runs = [run for run in sim.runs.get(result.call_id, ()) if run.turn_id in ours]
        if result.outcome == "ok" and result.output.startswith("done"):
            sim.world.require(any(run.effect for run in runs), "results are true", result)
        elif result.outcome in ("error", "skipped", "denied") and runs:
            last = runs[-1]
            harmless = not last.effect or last.policy.repeat == "idempotent"
            sim.world.require(harmless, "results are true", result, "but it had its effect")


def _check_complete(world, line, messages, text):
    """Nothing said or done in earlier turns is missing, unless the history says that it is cut."""
    prompts = [m for m in messages if isinstance(m, Prompt)]
    sent = [m.content[0].text for m in prompts if m.role == "user"]
    inputs = (given for turn in line for given in turn.events[0]["input"])
    written = [given["content"][0]["text"] for given in inputs if given["type"] == "prompt"]
    if len(sent) < len(prompts):
        world.reach("trimmed history")
        world.require(sent and written[-len(sent) :] == sent, RULE, sent, "is no end of", written)
        return
    world.require(sent == written, "no message is lost", line[-1].id, "got", sent, "of", written)
    answers = "".join(turn.answer for turn in line[:-1])
    world.require(text.startswith(answers), "no text twice", "history", text, "lacks", answers)
    asked = {part.id for part in _said(messages, ToolCall)}
    missing = [call_id for turn in line[:-1] for call_id in turn.calls if call_id not in asked]
    world.require(not missing, RULE, line[-1].id, "lost the calls", missing)
