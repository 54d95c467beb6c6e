"""Judges each ending: it has a true cause, obeys the stops, and drops no work."""


def check_ending(sim, turn, event):
    world, status = sim.world, event["status"]
    why = event.get("reason") or event.get("failure", {}).get("code")
    world.reach(f"{status}: {why}" if why else status)
    world.require(_is_true(sim, turn, event, why), "endings are true", turn.id, status, why)
    obeyed = status == "cancelled" or not turn.must_cancel
    obeyed &= status != "failed" or not turn.steered
    world.require(obeyed, "stops are obeyed", turn.id, "ended", status)
    if status != "failed" and not (turn.format > 1 and any(turn.unanswered.values())):
        dropped = [call_id for call_id, to in turn.unanswered.items() if not to]
        world.require(not dropped, "failures are visible", turn.id, "dropped", dropped)


def _is_true(sim, turn, event, why):
    model_events = [e for e in turn.events if e["type"].startswith("model_")]
    last = model_events[-1] if model_events else {}
    answered = last.get("type") == "model_finished" and not {"calls", "reminder"} & set(last)
    match why or event["status"]:
        case "completed":
            has_answer = turn.all("concluded") or (answered and last["reason"] == "stop")
            return has_answer or turn.unanswered or not turn.request
        case "workflow_error":
            return turn.events[-1].get("call_ids")  # the programs raise nothing of their own
        case "cancelled":
            by_parent = sim.archive.children.may_be_stopped(turn.conversation)
            asked = turn.may_cancel or turn.conversation in sim.doomed
            return asked or by_parent or _answers_a_deleted_turn(sim, turn)
        case "steered":
            siblings = sim.archive.of(turn.conversation)
            later = siblings[siblings.index(turn) + 1 :]
            return any(t.request and t.request.if_busy == "steer" for t in later)
        case "max_output_tokens" | "content_filter":
            return answered and last["reason"] in ("length", "content_filter")
        case "max_steps":
            return len(turn.all("model_finished")) >= sim.limits.max_steps
        case "token_budget":
            return sim.limits.max_tokens is not None
        case "crash_loop":
            return turn.crashes >= 5
        case "tool_outcome_unknown":
            return any(turn.intents(id) and turn.may_be_open(id) for id in turn.calls)
        case "tool_call_interrupted":
            return "cut" in last
        case "provider_work_interrupted":
            return turn.provider_worked
        case "agent_error":
            return sim.world.rates["user code fault"]
        case code:
            is_cause = last.get("failure", {}).get("code") == code
            return is_cause and not _could_outlast(sim, turn, last, event["at"])


def _answers_a_deleted_turn(sim, turn):
    answered = {each.get("call_id") for each in turn.created["input"]}
    deleted = (each for each in sim.archive.of(turn.conversation) if each.deleted)
    return answered and not turn.began and any(answered <= each.calls.keys() for each in deleted)


def _could_outlast(sim, turn, fault, now):
    if not fault.get("transient") or turn.provider_worked or turn.format == 1:
        return False
    down_ms = max(0, now - turn.down_since) + fault.get("retry_after_ms", 0)
    return down_ms < sim.limits.retry_for_s * 1000
