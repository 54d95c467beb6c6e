"""The edits that turn one JSON document into the next, so that nothing is sent twice."""

from collections.abc import Iterator
from typing import Literal

Path = tuple[str | int, ...]
Edit = tuple[Literal["set", "append", "remove"], Path, object]


def edits(old: object, new: object, path: Path = ()) -> Iterator[Edit]:
    if old is new or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys():
            yield "remove", (*path, key), None
        for key, value in new.items():
            if key in old:
                yield from edits(old[key], value, (*path, key))
            else:
                yield "set", (*path, key), value
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, value in enumerate(new):
            if index < len(old):
                yield from edits(old[index], value, (*path, index))
            else:
                yield "set", (*path, index), value
    elif isinstance(old, str) and isinstance(new, str) and new.startswith(old):
        yield "append", path, new[len(old) :]
    else:
        yield "set", path, new
