"""Mends JSON Schemas that are valid, or nearly so, but that providers refuse."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from outlast.models.wire import Json

_MAX_DEPTH = 64  # far beyond what a provider takes; what lies deeper is passed on as it is
_MAX_CACHED_BYTES = 16 * 1024
_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_NAMED_CHILDREN = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = ("items", "prefixItems", "additionalProperties", "not", *_COMBINATIONS)
_ANTHROPIC_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "allOf", "$ref", "$defs"),
    *("definitions", "properties", "required", "additionalProperties", "items"),
}
_ANTHROPIC_FORMATS = (
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
)


def mended(schema: Json) -> Json:
    return _rewritten(schema, _mend)


def tool_schema(schema: Json) -> Json:
    """Every model call sends its tools again, so the result is shared, and must not be changed."""
    with suppress(UnicodeEncodeError):  # half a surrogate pair
        if len(encoded := msgspec.json.encode(schema)) <= _MAX_CACHED_BYTES:
            return _cached_plain_object(encoded)
    return _plain_object(schema)


@lru_cache(maxsize=512)
def _cached_plain_object(encoded: bytes) -> Json:
    return _plain_object(msgspec.json.decode(encoded))


def _plain_object(schema: Json) -> Json:
    """A tool's parameters must be a plain object at the top: no reference, and no alternatives."""
    root = dict(_resolved(schema, schema))
    root.pop("$schema", None)
    properties, required = dict(_properties(root)), _required(root)
    for keyword in _COMBINATIONS:
        options = root.pop(keyword, None)
        if not options or not isinstance(options, list):
            continue
        branches = [_resolved(option, schema) for option in options if isinstance(option, dict)]
        for name, variants in _variants(branches).items():
            properties.setdefault(name, variants[0] if len(variants) == 1 else {"anyOf": variants})
        needs = [_required(branch) for branch in branches]
        needed = any if keyword == "allOf" else all
        required += [name for name in properties if needs and needed(name in n for n in needs)]
    root |= {"type": "object", "properties": properties}
    if required:
        root["required"] = list(dict.fromkeys(required))
    return mended(root)


def anthropic_strict(schema: Json) -> Json:
    """The subset that Anthropic can enforce. As in its SDK, other rules join the description."""
    return _rewritten(mended(schema), _restrict)


def _rewritten(schema: Json, rewrite: Callable[[Json], Json], depth: int = 0) -> Json:
    def child(value: Any) -> Any:
        return _rewritten(value, rewrite, depth + 1) if isinstance(value, dict) else value

    if depth > _MAX_DEPTH:
        return schema
    result = rewrite(dict(schema))
    for keyword, value in result.items():
        if keyword in _NAMED_CHILDREN and isinstance(value, dict):
            result[keyword] = {name: child(item) for name, item in value.items()}
        elif keyword in _CHILDREN:
            result[keyword] = [*map(child, value)] if isinstance(value, list) else child(value)
    return result


def _mend(node: Json) -> Json:
    for keyword in ("type", "description", "properties", "items", "enum", "format"):
        if keyword in node and node[keyword] is None:
            del node[keyword]
    if not isinstance(node.get("required", []), list):  # null, or draft 3's true
        del node["required"]
    if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        node["prefixItems"] = node.pop("items")
    if _has_type(node, "array") and not isinstance(node.get("items"), dict):
        positions = node.get("prefixItems")
        node["items"] = {"anyOf": positions} if positions else {}
    if "properties" in node:
        known: Json = {
            name: {} if value is True else value for name, value in _properties(node).items()
        }
        node["properties"] = known | {name: {} for name in _required(node) if name not in known}
    return node


def _restrict(node: Json) -> Json:
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    # A map with free keys is left for the provider to refuse. Closed, it could only be empty.
    if "properties" in node or (_has_type(node, "object") and not node.get("additionalProperties")):
        node["additionalProperties"] = False
    node.pop("$schema", None)
    rules = {key: node.pop(key) for key in list(node) if not _enforceable(key, node[key])}
    if rules:
        note = json.dumps(rules, ensure_ascii=False)
        node["description"] = f"{node.get('description', '')}\n\n{note}".lstrip()
    return node


def _enforceable(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in _ANTHROPIC_FORMATS
    return value in (0, 1) if keyword == "minItems" else keyword in _ANTHROPIC_KEYWORDS


def _has_type(node: Json, name: str) -> bool:
    kind = node.get("type")
    return name in kind if isinstance(kind, list) else kind == name


def _properties(node: Json) -> Json:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required(node: Json) -> list[str]:
    names = node.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _resolved(node: Json, root: Json) -> Json:
    """With the definition in place of a reference to it."""
    match str(node.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(root.get(section), dict):
            if isinstance(target := root[section].get(name), dict):
                return target | {key: value for key, value in node.items() if key != "$ref"}
    return node


def _variants(branches: list[Json]) -> dict[str, list[Any]]:
    """For each property, the different schemas that the branches give it."""
    found: dict[str, dict[str, Any]] = {}
    for branch in branches:
        for name, schema in _properties(branch).items():
            found.setdefault(name, {})[repr(schema)] = schema
    return {name: list(schemas.values()) for name, schemas in found.items()}
