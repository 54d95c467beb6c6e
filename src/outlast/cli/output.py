"""How every command speaks: results on stdout, all else on stderr, no escapes on a terminal."""

import json
import os
import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, NoReturn

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2  # misuse too
    LOST = 3  # the server or the connection failed, so the work may or may not be done
    INTERRUPTED = 130


# Control characters but for tab and newline, overrides of text direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey. It works by character, so on any split of text."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def say(message: str, *, dim: bool = False) -> None:
    """Print a line for the person, on stderr."""
    typer.secho(printable(message), err=True, dim=dim or None)


def fail(message: str, code: int = ExitCode.REFUSED) -> NoReturn:
    """End the command. The message names the cause and the next step."""
    typer.secho(f"Error: {printable(message)}", err=True, fg="red")
    raise typer.Exit(code)


def write(text: str) -> None:
    """Put a result on stdout at once. A file or pipe gets it unchanged."""
    if sys.stdout.isatty():
        text = printable(text)
    try:
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise  # the reader has had enough, and Typer exits quietly
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        fail(f"Could not write to stdout: {error.strerror}.", ExitCode.FAILED)


def write_json(value: object) -> None:
    write(json.dumps(value, indent=2 if sys.stdout.isatty() else None) + "\n")


def json_or_text(argument: str) -> object:
    try:
        return json.loads(argument, parse_constant=int)  # which refuses NaN and Infinity
    except (ValueError, RecursionError):
        return argument


def write_table(rows: Sequence[Sequence[str]]) -> None:
    write(table(rows))


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
