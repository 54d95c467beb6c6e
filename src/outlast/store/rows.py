"""Records as table rows and back, the same for both databases."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from outlast.core.records import Conversation, Job
from outlast.store.contract import MAX_KEY_BYTES, ApiKey, TurnRecord

Row = Sequence[Any]
T = TypeVar("T")

PARKED_TOKEN = "CASE WHEN status = 'in_progress' AND wake_at IS NOT NULL THEN token END"
STORED_TURN_FIELDS = TurnRecord.__struct_fields__[:-1]
TURN_COLUMNS = f"{', '.join(STORED_TURN_FIELDS)}, {PARKED_TOKEN} AS parked_token"
CONVERSATION_COLUMNS = "record, version, head, hidden"
NO_TENANT = ""  # unlike NULL, it is an equal like any other to an index

# Text columns cannot hold NUL or half a surrogate pair. Those are stored as U+0001 and four hex
# digits, as is U+0001 itself.
_UNSTORABLE = re.compile("[\x00\x01\ud800-\udfff]")
_ESCAPED = re.compile("\x01([0-9a-f]{4})")

_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_MAX_INTEGER = 2**62
_MAX_LANE_CHARACTERS = 600  # so that any lane fits in an index; migration 2 has the number too


class _StoredKey(ApiKey, kw_only=True):
    confined_digest: str = ""


def escape(text: str) -> str:
    if text.isprintable():
        return text
    return _UNSTORABLE.sub(lambda match: f"\x01{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    if "\x01" not in text:
        return text
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)


def storable(value: Any) -> Any:
    """A parameter as both databases accept it, whatever a request put in it."""
    if isinstance(value, str):
        return escape(value)
    if isinstance(value, list):
        return [storable(item) for item in value]
    if type(value) is int and not -_MAX_INTEGER <= value <= _MAX_INTEGER:
        return max(-_MAX_INTEGER, min(value, _MAX_INTEGER))
    return value


def fits_index(stored_text: str) -> bool:
    return len(stored_text.encode()) <= MAX_KEY_BYTES


def name_key(name: str) -> str:
    """The name of a reservation or a fact, or its digest if it is too long for an index."""
    if fits_index(escape(name)):
        return name
    return "sha256:" + hashlib.sha256(escape(name).encode()).hexdigest()


def lane_key(lane: str) -> str:
    return lane[:_MAX_LANE_CHARACTERS]


def dump(record: msgspec.Struct) -> str:
    # Unlike msgspec's JSON, the standard library's keeps half a surrogate pair.
    return _compact_json(msgspec.to_builtins(record))


def load(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


def _load_if_readable(text: str, kind: type[T]) -> T | None:
    try:
        return load(text, kind)
    except (ValueError, msgspec.ValidationError):
        return None


def columns(record: msgspec.Struct) -> dict[str, Any]:
    fields = msgspec.structs.asdict(record)
    return {name: value and storable(value) for name, value in fields.items()}


def turn_columns(turn: TurnRecord) -> dict[str, Any]:
    return columns(turn) | {"tenant": escape(turn.tenant or NO_TENANT)}


def conversation_columns(conversation: Conversation) -> dict[str, Any]:
    indexed = ("id", "owner", "version", "updated_at", "phase", "head", "named", "hidden")
    return {name: storable(getattr(conversation, name)) for name in indexed} | {
        "tenant": escape(conversation.tenant or NO_TENANT),
        "stopping": conversation.stop is not None,
        "asking": conversation.asking,
        "child": conversation.parent is not None,
        "parent_turn": conversation.parent and escape(conversation.parent.turn_id),
        "record": dump(conversation),
    }


def job_columns(job: Job) -> dict[str, Any]:
    indexed = ("id", "turn_id", "agent", "created_at", "tries")
    return {name: storable(getattr(job, name)) for name in indexed} | {
        "lane": escape(lane_key(job.lane)),
        "record": dump(job),
    }


def to_turn(row: Row) -> TurnRecord:
    values = (unescape(value) if isinstance(value, str) else value for value in row)
    fields: dict[str, Any] = dict(zip(TurnRecord.__struct_fields__, values, strict=True))
    fields["hidden"], fields["child"] = bool(fields["hidden"]), bool(fields["child"])
    fields["tenant"] = fields["tenant"] or None
    return TurnRecord(**fields)


def to_conversation(row: Row) -> Conversation | None:
    """None if the record cannot be decoded.

    Erasure and expiry change three columns without rewriting the record, so those win.
    """
    record, version, head, hidden = row
    stored = _load_if_readable(record, Conversation)
    return stored and msgspec.structs.replace(
        stored, version=version, head=head and unescape(head), hidden=bool(hidden)
    )


def dump_key(key: ApiKey) -> str:
    """Format 1 knows no tenants or agents, and would let such a key do too much.

    So it finds no digest that matches, and only learns that the host has keys.
    """
    if not key.caller.is_confined:
        return dump(key)
    fields = msgspec.structs.asdict(key)
    fields.update(digest="", confined_digest=key.digest)
    return dump(_StoredKey(**fields))


def to_key(record: str, revoked_at: int | None) -> ApiKey:
    fields = msgspec.structs.asdict(load(record, _StoredKey))
    digest = fields.pop("confined_digest") or fields["digest"]
    fields.update(digest=digest, revoked_at=revoked_at)
    return ApiKey(**fields)


def to_job(record: str, tries: int) -> Job | None:
    """None if the record cannot be decoded."""
    stored = _load_if_readable(record, Job)
    return stored and msgspec.structs.replace(stored, tries=tries)
