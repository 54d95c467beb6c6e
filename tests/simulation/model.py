"""A model that improvises from the seed, fails in every known way, and remembers what it said.

Every word and every call's `n` is unique in a run, so a checker can tell where each came from.
"""

import asyncio
import json
from dataclasses import dataclass, field

from outlast.core.messages import Opaque, Prompt, ProviderWork, Text, ToolResult
from outlast.core.parts import CallFragment, Finish, ModelError, Reasoning, ReasoningEnd, Usage
from tests.simulation.history_checks import check_request, reply_text
from tests.simulation.refusals import fingerprint, objects_to
from tests.simulation.text_checks import words
from tests.simulation.world import Injected

FAULTS = {
    "reset": lambda: ModelError("connection_lost", "Injected.", transient=True),
    "server_error": lambda: ModelError("server_error", "Injected.", transient=True),
    "rate_limit": lambda: ModelError("rate_limit", "Injected.", transient=True, retry_after_s=0.5),
    "long_wait": lambda: ModelError("rate_limit", "Injected.", transient=True, retry_after_s=600),
    "refusal": lambda: ModelError("unauthorized", "Injected."),
    "bug": Injected,
}


@dataclass
class Answer:
    """What one model call was to say. It counts only if it is `finished`."""

    number: int  # travels into the log as the call's `provider_ms`
    prefill: str
    stretches: list[str]  # of text, with reasoning or provider work between them
    calls: list[tuple[str, str]] = field(default_factory=list)
    cut: bool = False
    reason: str = "stop"
    finished: bool = False


class Improviser:
    def __init__(self, sim, host, name, prefill):
        self.name = name
        self.prefill = prefill
        self._sim, self._host, self._world, self._rng = sim, host, sim.world, sim.world.rng

    async def stream(self, request):
        world, turn_id = self._world, request.instructions
        check_request(self._sim, turn_id, request)
        if self.name == "fallback":
            world.reach("fallback model")
        if not world.healed and world.loop.time() < self._sim.provider_down_until:
            world.reach("provider outage")
            raise FAULTS["server_error"]()
        if not world.healed and _size(request) > self._sim.context_window:
            world.reach("context overflow", turn_id)
            self._sim.overflowed.add(turn_id)
            raise ModelError("context_overflow", "Injected.")
        if objects_to(request.messages, self.name):
            self._sim.refused.add(turn_id)
            raise ModelError("provider_refused", "Injected.")
        if turn_id in self._sim.poisoned and not world.healed:
            await asyncio.sleep(0.05)
            self._host.crash("crash by a poisoned turn", restart_after_s=0.05)
            await asyncio.sleep(0)

        answer = self._compose(turn_id, request)
        parts, fault = self._parts(answer, request), None
        if world.strikes("model fault"):
            fault = world.pick(early_end=3, stall=1, missing_call=1, **dict.fromkeys(FAULTS, 1))
            parts = parts[: self._rng.randint(0, len(parts))]
        world.note("model", turn_id, answer.number, answer.stretches, answer.calls, fault)
        for part in parts:
            if world.chance(0.3):
                await asyncio.sleep(self._rng.uniform(0, 0.15))
            yield part
        if fault:
            world.reach(f"model fault: {fault}")
            if fault in FAULTS:
                raise FAULTS[fault]()
            if fault == "stall":
                await asyncio.Event().wait()
            if fault == "missing_call" and not any(isinstance(p, CallFragment) for p in parts):
                yield Finish("tool_calls")
            return
        yield Usage(input_tokens=10, output_tokens=5, provider_ms=answer.number)
        answer.finished = True
        if answer.reason == "content_filter":
            self._sim.filtered.add(turn_id)
        yield Finish(answer.reason)

    def _compose(self, turn_id, request):
        world, earlier = self._world, self._sim.last_answer.get(turn_id)
        if request.prefill:
            world.reach("prefill")
            stretches = [self._words()]
        elif earlier and _is_unsettled(earlier, request.messages):
            stretches = [earlier.prefill + earlier.stretches[0], *earlier.stretches[1:]]
            self._vary(stretches)
        else:
            stretches = [self._words() for _ in range(self._rng.choice((1, 1, 1, 2, 3)))]
        answer = Answer(next(world.serial), request.prefill, stretches)
        self._sim.last_answer[turn_id] = self._sim.answers[answer.number] = answer
        if world.healed:
            return answer
        if world.chance(
            0.3 if isinstance(request.messages[-1], ToolResult) else self._sim.calls_first
        ):
            self._add_calls(answer, [spec.name for spec in request.tools])
        else:
            answer.reason = world.pick(stop=20, length=1, content_filter=1, pause=1)
        return answer

    def _vary(self, stretches):
        place = self._rng.randrange(len(stretches))
        start = stretches[place][: self._rng.randint(0, len(stretches[place]))]
        match self._world.pick(repeat=3, extend=2, shorten=2, depart=2):
            case "extend":
                stretches[place] += self._words()
            case "shorten":
                stretches[place:] = [start]
            case "depart":
                stretches[place:] = [start + self._words()]

    def _words(self):
        count = self._rng.choice((0, 1, 2, 3))
        return "".join(f"<{next(self._world.serial)}>" for _ in range(count))

    def _add_calls(self, answer, offered):
        world = self._world
        names = [name for name in offered if name in (*self._sim.favourite_tools, "browser")]
        for _ in range(self._rng.choice((1, 1, 2, 3))):
            name, n = self._rng.choice(names), next(world.serial)
            flaw = world.pick(none=25, unknown_tool=1, bad_arguments=1)
            if flaw != "none":
                world.reach(f"call: {flaw}")
            arguments = json.dumps({"n": str(n) if flaw == "bad_arguments" else n})
            answer.calls.append(("nonesuch" if flaw == "unknown_tool" else name, arguments))
        answer.reason = world.pick(tool_calls=12, stop=2, length=2, content_filter=1)
        if world.strikes("cut call"):
            kind = world.pick(fragment=3, empty=1, braces=1)
            fragment = arguments[: self._rng.randrange(1, len(arguments))]
            answer.calls[-1] = (name, {"fragment": fragment, "empty": "", "braces": "{}"}[kind])
            answer.cut = True
            world.reach(f"cut call: {kind}")
            world.reached[f"cut call under {answer.reason}"] += 1
            world.reached["cut call beside whole ones"] += len(answer.calls) > 1

    def _parts(self, answer, request):
        parts = self._aside(request) if self._world.chance(0.25) and not answer.prefill else []
        for place, stretch in enumerate(answer.stretches):
            parts += self._aside(request) if place else []
            parts += map(Text, self._split(stretch))
        for index, (name, arguments) in enumerate(answer.calls):
            parts.append(CallFragment(index, name))
            parts += (CallFragment(index, arguments=piece) for piece in self._split(arguments))
        return parts

    def _aside(self, request):
        name = f"aside{next(self._world.serial)}"
        if self._world.strikes("provider work"):
            return [ProviderWork(name, "search"), ProviderWork(name, "search", output="found")]
        bound = {"after": fingerprint(request.messages)} if self._sim.binds_reasoning else {}
        signature = Opaque(self.name, {"signature": name, **bound})
        return [*map(Reasoning, self._split(f"{name}.")), ReasoningEnd(signature)]

    def _split(self, text):
        while text:
            size = self._rng.randint(1, 9)
            yield text[:size]
            text = text[size:]


def _is_unsettled(answer, messages):
    """Whether the answer is missing from the history, or is there only as a cut step."""
    output = messages[-1].output if isinstance(messages[-1], ToolResult) else ""
    if "cut off" in output and not output.startswith("The agent did not finish"):
        return True
    history = reply_text(messages)
    return not any(word in history for word in words(answer.prefill + "".join(answer.stretches)))


def _size(request):
    """Long results and many messages fill the window."""
    results = sum(len(m.output) for m in request.messages if isinstance(m, ToolResult))
    return results + 200 * sum(isinstance(m, Prompt) for m in request.messages)
