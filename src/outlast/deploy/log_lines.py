"""Makes each line of a host's output a JSON entry, whatever wrote it."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

_POD = re.compile(r"\[pod/([^/\]]+)/[^\]]+\] ")  # kubectl's prefix


def entry(message: str) -> str:
    """One of the deployer's own."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    fields = {"time": time, "level": "info", "logger": "outlast.deploy", "message": message}
    return json.dumps(fields) + "\n"


def as_json(chunks: Iterable[str], *, from_pods: bool = False) -> Iterator[str]:
    """Each chunk holds whole lines."""
    for chunk in chunks:
        lines = (line for line in chunk.split("\n") if line.strip())
        yield "".join(json.dumps(_fields(line, from_pods)) + "\n" for line in lines)


def _fields(line: str, from_pods: bool) -> dict[str, object]:
    if from_pods and (prefix := _POD.match(line)):
        return _fields(line[prefix.end() :], False) | {"pod": prefix[1]}
    with suppress(msgspec.DecodeError, RecursionError):
        found = msgspec.json.decode(line, type=dict[str, object])
        if "level" in found and "message" in found:
            return found
    return {"level": "info", "logger": "output", "message": line.rstrip("\r")}
