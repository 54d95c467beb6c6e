"""A turn as a Response object."""

from outlast.core.events import Created, Failure
from outlast.core.messages import NamedTool, OutputFormat
from outlast.core.parts import CONTEXT_OVERFLOW, Usage
from outlast.core.state import CALL_INTERRUPTED, OUTCOME_UNKNOWN, RESTORED, ErrorEntry, Turn
from outlast.protocols.bodies import Json
from outlast.protocols.view import resumable, waits_json
from outlast.protocols.view.facts import program_json, unknown_json
from outlast.protocols.view.waits import parent_json

PROTOCOL = "responses"  # the key of what a turn's options remember for this API

# SDKs know only a few codes and reasons, so the nearest stands in and `outlast` has the exact one.
_OWN_CODES = (CALL_INTERRUPTED, OUTCOME_UNKNOWN, "crash_loop", RESTORED)
_NEAREST_CODES = {"rate_limit_exceeded": "rate_limit_exceeded", CONTEXT_OVERFLOW: "invalid_prompt"}
_NEAREST_REASONS = {"max_steps": "max_messages", "token_budget": "max_output_tokens"}


def response_json(turn: Turn, output: list[Json], first_error: int = 0) -> Json:
    created, ending = turn.created, turn.ending
    reason = ending.reason if ending else None
    return {
        "id": turn.id,
        "object": "response",
        "created_at": created.at // 1000,
        "completed_at": ending.at // 1000 if ending and ending.status == "completed" else None,
        "status": turn.status,
        "error": _error_json(ending.failure) if ending and ending.failure else None,
        "incomplete_details": {"reason": _NEAREST_REASONS.get(reason, reason)} if reason else None,
        "model": created.agent,
        "conversation": {"id": created.conversation_id},
        "output": output,
        "usage": usage_json(turn.usage) if ending or turn.usage != Usage() else None,
        **_request_json(created),
        "outlast": _notes_json(turn, first_error),
    }


def _error_json(failure: Failure) -> Json:
    nearest = _NEAREST_CODES.get(failure.code, "server_error")
    code = failure.code if failure.code in _OWN_CODES else nearest
    return {"code": code, "message": failure.message}


def noted_json(error: ErrorEntry) -> Json:
    return {"attempt": error.attempt, "code": error.code, "message": error.message, "at": error.at}


def backoff_json(turn: Turn) -> Json | None:
    until = turn.attempt.backoff_until
    healing = (error.code for error in reversed(turn.errors) if error.code != "worker_lost")
    return {"until": until, "code": next(healing, None)} if until else None


def _notes_json(turn: Turn, first_error: int) -> Json:
    ending = turn.ending
    return {
        "resumable": resumable(turn),
        "attempt": turn.attempt.number,
        "active_ms": turn.active_ms,
        "provider_ms": turn.usage.provider_ms or None,
        "errors": [noted_json(error) for error in turn.errors[first_error:]],
        "waiting": backoff_json(turn),
        "unknown_calls": unknown_json(turn),
        "incomplete_reason": ending.reason if ending else None,
        "stopped_by": ending.by if ending else None,
        "token_budget": turn.created.options.max_tokens,
        **(_format_2_notes_json(turn) if turn.format >= 2 else {}),
    }


def _format_2_notes_json(turn: Turn) -> Json:
    remembered = turn.created.options.protocol.get(PROTOCOL, {})
    return {
        "waits": waits_json(turn),
        "total_usage": usage_json(turn.total_usage),
        "unavailable_tools": remembered.get("unavailable_tools", []),
        **program_json(turn),
        **({"parent": parent_json(origin)} if (origin := turn.created.origin) else {}),
    }


def usage_json(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }


def _request_json(created: Created) -> Json:
    """What the request asked for. The schema wants the API's defaults where it was silent."""
    options, settings = created.options, created.options.settings
    remembered = options.protocol.get(PROTOCOL, {})
    choice = settings.tool_choice or "auto"
    verbosity = {"verbosity": settings.verbosity} if settings.verbosity else {}
    reference = remembered.get("agent_reference")
    return {
        **({"agent_reference": reference} if reference else {}),
        "previous_response_id": remembered.get("previous_response_id"),
        "background": remembered.get("background", False),
        "store": options.store,
        "instructions": options.instructions,
        "metadata": options.metadata,
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": tool.strict,
            }
            for tool in options.client_tools
        ],
        "tool_choice": (
            {"type": "function", "name": choice.name} if isinstance(choice, NamedTool) else choice
        ),
        "parallel_tool_calls": settings.parallel_tool_calls is not False,
        "text": {"format": _format_json(settings.output_format), **verbosity},
        "reasoning": {"effort": settings.reasoning_effort, "summary": settings.reasoning_summary},
        "temperature": 1.0 if settings.temperature is None else settings.temperature,
        "top_p": 1.0 if settings.top_p is None else settings.top_p,
        "presence_penalty": settings.presence_penalty or 0.0,
        "frequency_penalty": settings.frequency_penalty or 0.0,
        "max_output_tokens": settings.max_output_tokens,
        "max_tool_calls": None,
        "top_logprobs": 0,
        "truncation": "auto" if options.trim else "disabled",
        "service_tier": "default",
        "user": remembered.get("user"),
        "safety_identifier": remembered.get("safety_identifier"),
        "prompt_cache_key": remembered.get("prompt_cache_key"),
    }


def _format_json(wanted: OutputFormat | None) -> Json:
    if wanted is None:
        return {"type": "text"}
    if wanted.schema is None:
        return {"type": "json_object"}
    return {
        "type": "json_schema",
        "name": wanted.name,
        "description": wanted.description,
        "schema": wanted.schema,
        "strict": bool(wanted.strict),
    }
