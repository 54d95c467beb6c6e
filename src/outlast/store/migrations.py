"""Numbered SQL files that bring a database up to this release's format."""

from functools import cache
from pathlib import Path
from typing import Literal

from outlast.store.contract import StoreError

Dialect = Literal["sqlite", "postgres"]

FORMAT = 2  # of the tables, and the newest format of a turn that this release reads


@cache
def _scripts(dialect: Dialect) -> dict[int, str]:
    """Files that share a number are one migration, in the order of their names."""
    scripts: dict[int, str] = {}
    for file in sorted(Path(__file__).parent.glob(f"{dialect}/migrations/*.sql")):
        number = int(file.name.partition("_")[0])
        scripts[number] = scripts.get(number, "") + file.read_text("utf-8")
    return scripts


def up_to(dialect: Dialect, format: int) -> list[tuple[int, str]]:
    return [(number, sql) for number, sql in _scripts(dialect).items() if number <= format]


def require_current(dialect: Dialect, stored_format: int, name: str) -> None:
    if pending(dialect, stored_format, name):
        raise StoreError(f"{name} has the format {stored_format}. Start a host on it first.")


def pending(dialect: Dialect, stored_format: int, name: str) -> list[tuple[int, str]]:
    """The scripts that the database `name` still needs, in order, each with its number."""
    if stored_format > FORMAT:
        raise StoreError(
            f"{name} was written by a newer release of Outlast: its format is {stored_format}, and "
            f"this release reads up to {FORMAT}. Upgrade Outlast, or restore an older backup."
        )
    return [(number, sql) for number, sql in _scripts(dialect).items() if number > stored_format]
