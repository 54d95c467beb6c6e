"""When a wait ends, and with what result: a signal, a child's answer, or its time."""

import json
from itertools import accumulate

from outlast.core import codec, results
from outlast.core.actions import Commit, Record
from outlast.core.events import ToolFinished
from outlast.core.messages import ToolResult
from outlast.core.policy import MAX_OUTPUT_CHARS, Tools
from outlast.core.signals import served
from outlast.core.state import Turn


def end_waits(turn: Turn, tools: Tools, now: int) -> Record | Commit | None:
    """A program's waits end one at a time, oldest news first: each may cancel the others."""
    if not (waits := turn.waits):
        return None
    signals = served(turn)
    # Replicas' clocks differ, but no signal counts as older than one that was stored before it.
    times = accumulate((signal.at for signal in turn.signals.values()), max)
    came_at = dict(zip(turn.signals, times, strict=True))
    places: dict[str | None, int] = {id: place for place, id in enumerate(turn.signals)}
    endings: list[tuple[int, bool, ToolFinished]] = []  # with its time, and if that is its cause
    for call, wait in waits:
        tool = tools.get(call.tool_key)
        if call.spot and not tool:
            continue  # the replay has not got to it
        limit = tool.max_output_chars if tool else MAX_OUTPUT_CHARS
        if signal := signals.get(call.id):
            result = ToolResult(call.id, results.shortened(_as_text(signal.value), limit))
            finished = ToolFinished(now, result, signal.value, signal.id)
            endings.append((came_at[signal.id], False, finished))
        elif call.report and call.report.answer:
            result = results.child_answered(call.id, call.report.answer, limit)
            value = codec.encode(call.report).decode() if call.spot else None
            endings.append((call.report.at, False, ToolFinished(now, result, value)))
        elif wait.until is not None and now >= wait.until:
            endings.append((wait.until, True, ToolFinished(now, results.timed_out(call.id, wait))))
    if not endings:
        return None
    if turn.calls[endings[0][2].result.call_id].spot:
        # Of signals with one time, the first that was stored goes first.
        endings = [min(endings, key=lambda each: (each[0], places.get(each[2].signal, 0)))]
    events = tuple(event for _, _, event in endings)
    # A timeout goes against the record, so that either it or a signal's sender loses, and knows it.
    return Commit(events) if any(timed_out for _, timed_out, _ in endings) else Record(events)


def _as_text(value: str) -> str:
    """A string is given as it is, like a tool's own."""
    return str(json.loads(value)) if value.startswith('"') else value
