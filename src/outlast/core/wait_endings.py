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

Rank = tuple[int, int]  # a time, and a place among the signals of that time


def end_waits(turn: Turn, tools: Tools, now: int) -> Record | Commit | None:
    """A program's waits end one at a time, oldest news first: each may cancel the others."""
    if not (waits := turn.waits):
        return None
    signals, ranks = served(turn), _signal_ranks(turn)
    endings: list[tuple[Rank, bool, ToolFinished]] = []  # with whether its time is its cause
    for call, wait in waits:
        tool = tools.get(call.tool_key)
        if call.spot and not tool:
            continue  # the replay has not got to it
        limit = tool.max_output_chars if tool else MAX_OUTPUT_CHARS
        if signal := signals.get(call.id):
            result = ToolResult(call.id, results.shortened(_as_text(signal.value), limit))
            finished = ToolFinished(now, result, signal.value, signal.id)
            endings.append((ranks[signal.id], False, finished))
        elif call.report and call.report.answer:
            result = results.child_answered(call.id, call.report.answer, limit)
            value = codec.encode(call.report).decode() if call.spot else None
            endings.append(((call.report.at, 0), False, ToolFinished(now, result, value)))
        elif wait.until is not None and now >= wait.until:
            result = results.timed_out(call.id, wait)
            endings.append(((wait.until, 0), True, ToolFinished(now, result)))
    if not endings:
        return None
    if turn.calls[endings[0][2].result.call_id].spot:
        endings = [min(endings, key=lambda ending: ending[0])]
    events = tuple(event for _, _, event in endings)
    # A timeout goes against the record, so that either it or a signal's sender loses, and knows it.
    return Commit(events) if any(timed_out for _, timed_out, _ in endings) else Record(events)


def _signal_ranks(turn: Turn) -> dict[str, Rank]:
    """Replicas' clocks differ, but no signal ranks ahead of one that was stored before it."""
    times = accumulate((signal.at for signal in turn.signals.values()), max)
    return {id: (at, place) for place, (id, at) in enumerate(zip(turn.signals, times, strict=True))}


def _as_text(value: str) -> str:
    """A string is given as it is, like a tool's own."""
    return str(json.loads(value)) if value.startswith('"') else value
