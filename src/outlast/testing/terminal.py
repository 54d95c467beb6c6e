"""Drives a program in a real pseudo-terminal, answering the prompts on its screen by rule."""

import logging
import os
import re
import select
import signal
import termios
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

try:
    import pexpect
    import pyte
except ModuleNotFoundError as error:
    error.add_note("The terminal driver needs Outlast's `testing` extra.")
    raise

from outlast.testing.waiting import TIMEOUT_S

ROWS, COLUMNS = 40, 160
TAIL_LINES = 200
SETTLE_S = 0.1
MAX_ANSWERS_PER_PROMPT = 3
_ENTER, _DOWN, _CLEAR_LINE = "\r", "\x1b[B", "\x15"
_POINTER = re.compile(r"\s*[»\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}>] (.*)")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choose:
    """Answers a menu with the first entry that the regular expression `entry` is found in."""

    entry: str


@dataclass(frozen=True)
class Keys:
    """Answers with exactly these keys and no Enter, as a yes-or-no prompt wants."""

    keys: str


class _Screen(pyte.Screen):
    """Keeps the last lines that scrolled away, and answers the program's queries."""

    def __init__(self, reply: Callable[[str], None]) -> None:
        super().__init__(COLUMNS, ROWS)
        self._reply = reply
        self.scrolled: deque[str] = deque(maxlen=TAIL_LINES - ROWS)
        self.scrolled_count = 0

    def line(self, row: int) -> str:
        return "".join(self.buffer[row][column].data for column in range(COLUMNS)).rstrip()

    def index(self) -> None:
        if self.cursor.y == ROWS - 1:
            self.scrolled.append(self.line(0))
            self.scrolled_count += 1
        super().index()

    def write_process_input(self, data: str) -> None:
        self._reply(data)


class Terminal:
    """Runs `command` inside a `with` block. `env` adds to this process's environment.

    Failures are AssertionErrors that show the tail. `patience_s` is how long the program may sit
    in silence at a prompt that no rule matches, or that has just been answered.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        cwd: str | Path | None = None,
        env: Mapping[str, str] | None = None,
        patience_s: float = 10,
    ) -> None:
        self.unmatched: list[str] = []
        self._patience_s = patience_s
        self._screen = _Screen(self.send)
        self._stream = pyte.ByteStream(self._screen)
        self._output_at = time.monotonic()
        self._ended = False
        size = {"LINES": str(ROWS), "COLUMNS": str(COLUMNS)}
        self._child = pexpect.spawn(
            str(command[0]),
            [str(argument) for argument in command[1:]],
            cwd=None if cwd is None else str(cwd),
            env={**os.environ, "TERM": "xterm", **size, **(env or {})},
            dimensions=(ROWS, COLUMNS),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child.isalive():
            os.killpg(self.pid, signal.SIGKILL)  # it leads a session of its own
            self._child.wait()
        self._child.close()

    @property
    def pid(self) -> int:
        assert self._child.pid is not None
        return self._child.pid

    @property
    def screen(self) -> str:
        """What a person would see now."""
        return "\n".join(map(self._screen.line, range(ROWS))).rstrip()

    @property
    def tail(self) -> str:
        """The screen and the lines before it, 200 in all at most."""
        return "\n".join([*self._screen.scrolled, self.screen])

    def send(self, keys: str) -> None:
        with suppress(OSError):  # the program has gone, which the next read will report
            self._child.send(keys)

    def wait_for(self, pattern: str, *, timeout_s: float = TIMEOUT_S) -> re.Match[str]:
        """Read on until the regular expression is found in the tail."""
        deadline = time.monotonic() + timeout_s
        while not (match := re.search(pattern, self.tail, re.MULTILINE)):
            if self._ended:
                raise self._failure(f"The program ended without showing {pattern!r}.")
            self._read(deadline)
        return match

    def drive(
        self, rules: Mapping[str, str | Choose | Keys], *, timeout_s: float = TIMEOUT_S
    ) -> int:
        """Answer prompts until the program ends. Returns its status, or minus the fatal signal.

        The first rule whose regular expression is found in the prompt gives the answer. A string
        replaces any default and is followed by Enter; "" accepts the default.
        """
        deadline = time.monotonic() + timeout_s
        times_asked: Counter[str] = Counter()
        last_answered = None
        while self._settle(deadline):
            row, prompt = self._prompt()
            if not prompt:
                continue
            rule = next((rule for rule in rules if re.search(rule, prompt)), None)
            out_of_patience = time.monotonic() - self._output_at > self._patience_s
            if rule is None:
                self._note_unmatched(prompt)
                # A program that reads whole lines may be asking, or just busy in mid-line.
                if out_of_patience and self._reads_keys():
                    raise self._failure(f"No rule matches the prompt {prompt!r}.")
            elif (row, rule) != last_answered:
                times_asked[prompt] += 1
                if times_asked[prompt] > MAX_ANSWERS_PER_PROMPT:
                    raise self._failure(f"The prompt {prompt!r} keeps returning.")
                last_answered = row, rule
                self._answer(rules[rule], deadline)
            elif out_of_patience:
                raise self._failure(f"The prompt {prompt!r} did not accept its answer.")
        status = self._child.exitstatus
        return -(self._child.signalstatus or 0) if status is None else status

    def _read(self, deadline: float) -> bool:
        """Take in some output. False if none came for a moment."""
        if time.monotonic() > deadline:
            unmatched = f" No rule matched {self.unmatched}." if self.unmatched else ""
            raise self._failure(f"The program ran out of time.{unmatched}")
        alive = self._child.isalive()  # asked first, so that its last words are not lost
        output = b""
        # pexpect's own read would wait for ever on a program that closes its terminal and lives.
        if select.select([self._child.child_fd], [], [], SETTLE_S)[0]:
            with suppress(OSError):
                output = os.read(self._child.child_fd, 65536)
        if not output:
            self._ended = not alive
            return False
        self._stream.feed(output)
        self._output_at = time.monotonic()
        return True

    def _settle(self, deadline: float) -> bool:
        """Read until the output pauses. False once the program has ended."""
        while self._read(deadline):
            pass
        return not self._ended

    def _prompt(self) -> tuple[int, str]:
        """The line that the cursor is on, unwrapped, and its row counted from the very first."""
        screen = self._screen
        first = screen.cursor.y
        while first > 0 and len(screen.line(first - 1)) >= COLUMNS - 1:
            first -= 1
        rows = range(first, screen.cursor.y + 1)
        text = "".join(screen.line(row).ljust(COLUMNS) for row in rows).strip()
        return screen.scrolled_count + first, text if screen.line(screen.cursor.y) else ""

    def _reads_keys(self) -> bool:
        local_modes = termios.tcgetattr(self._child.child_fd)[3]
        return not local_modes & termios.ICANON

    def _note_unmatched(self, line: str) -> None:
        is_prompt = self._reads_keys() or line.endswith(("?", ":", ">", "]"))
        if is_prompt and line not in self.unmatched:
            self.unmatched.append(line)
            logger.warning("No rule matches the prompt %r", line)

    def _answer(self, answer: str | Choose | Keys, deadline: float) -> None:
        match answer:
            case Keys(keys):
                self.send(keys)
            case Choose(entry):
                self._point_at(entry, deadline)
                self.send(_ENTER)
            case _:
                self.send((answer and _CLEAR_LINE + answer) + _ENTER)
        self._output_at = time.monotonic()

    def _point_at(self, entry: str, deadline: float) -> None:
        passed: list[str] = []
        while self._settle(deadline):
            below = map(self._screen.line, range(self._screen.cursor.y, ROWS))
            current = next((match[1] for match in map(_POINTER.match, below) if match), None)
            if current is None or current in passed[-1:]:  # not drawn, or not moved, yet
                if time.monotonic() - self._output_at > self._patience_s:
                    break
            elif re.search(entry, current):
                return
            elif current in passed:
                break
            else:
                passed.append(current)
                self.send(_DOWN)
        raise self._failure(f"The menu has no entry like {entry!r} among {passed}.")

    def _failure(self, problem: str) -> AssertionError:
        return AssertionError(f"{problem} The terminal ends:\n{self.tail}")
