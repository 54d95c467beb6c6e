"""Reads a file of `pg_dump -Fc` into a snapshot. Only its rows are taken: none of its SQL runs."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from outlast.store import migrations, snapshots
from outlast.store.contract import StoreError

MAGIC = b"PGDMP"

_COPY = re.compile(rb"COPY outlast\.(\w+) \((.*)\) FROM stdin;")
_ESCAPE = re.compile(rb"\\(.)")
_ESCAPED = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


def read(dump: Path, file: Path) -> None:
    with _data(dump, "--table=outlast_migrations") as lines:
        formats = [int(row[0]) for _, _, rows in _tables(lines) for row in rows]
    if not formats:
        raise StoreError(f"{dump} holds none of Outlast's tables.")
    migrations.pending("postgres", max(formats), str(dump))  # which refuses a newer one
    with (
        snapshots.created(file, max(formats)) as target,
        target.transaction() as link,
        _data(dump) as lines,
    ):
        missing = set(snapshots.tables(target))
        for table, names, rows in _tables(lines):
            kinds = snapshots.columns(target, table)
            if table in missing and set(kinds) <= set(names):
                missing.remove(table)
                places = [(names.index(name), kind) for name, kind in kinds.items()]
                link.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(places))})",
                    ([_value(row[place], kind) for place, kind in places] for row in rows),
                )
    if missing:
        raise StoreError(f"{dump} lacks the rows of {', '.join(sorted(missing))}.")


@contextmanager
def _data(dump: Path, *options: str) -> Iterator[Iterator[bytes]]:
    if not shutil.which("pg_restore"):
        raise StoreError(f"{dump} is a file of pg_dump's. To read it, put pg_restore on the PATH.")
    command = ["pg_restore", "--data-only", "--schema=outlast", "--file=-", *options]
    with (
        dump.open("rb") as given,
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout
        problem = ""
        try:
            yield (line.removesuffix(b"\n") for line in process.stdout)
        except (ValueError, IndexError):
            problem = "a row is cut short"
        process.stdout.close()
        if process.wait() or problem:
            errors.seek(0)
            said = errors.read(500).decode(errors="replace").strip() or problem
            raise StoreError(f"{dump} is damaged, or too new for this pg_restore: {said}")


def _tables(lines: Iterator[bytes]) -> Iterator[tuple[str, list[str], Iterator[list[bytes]]]]:
    for line in lines:
        if found := _COPY.fullmatch(line):
            rows = (row.split(b"\t") for row in takewhile(lambda each: each != b"\\.", lines))
            yield found[1].decode(), found[2].decode().replace('"', "").split(", "), rows
            for _ in rows:  # those that nobody wanted
                pass


def _value(field: bytes, kind: str) -> str | bytes | int | None:
    if field == b"\\N":
        return None
    if kind == "BLOB":
        return bytes.fromhex(field.removeprefix(b"\\\\x").decode())
    if kind == "TEXT":
        return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), field).decode()
    return field == b"t" if kind == "BOOLEAN" else int(field)
