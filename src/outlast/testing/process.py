"""`outlast run` as a real process that a test can kill and start again."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil

from outlast.testing.waiting import TIMEOUT_S, wait_until

LOG_TAIL_CHARS = 8000


class HostProcess:
    """Serves the agents at `path` inside a `with` block, and leaves no process behind.

    The port, the database (a temporary file by default) and the log last across restarts. `args`
    are further options for `outlast run` and `env` adds to this process's environment; both may
    be changed between starts.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        database: str | Path | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
    ) -> None:
        self._path = path
        self.args = list(args)
        self.env = dict(env or {})
        self._cwd = cwd
        self._process: subprocess.Popen[bytes] | None = None
        self._descendants: list[psutil.Process] = []
        self._earlier_pids = set(psutil.pids())
        self._cleanups = ExitStack()
        folder = Path(self._cleanups.enter_context(TemporaryDirectory(prefix="outlast-host-")))
        self._log_path = folder / "host.log"
        self._log_path.touch()
        self._final_log: str | None = None
        self.database = database or folder / "turns.db"
        self.port = reserve_port(self._cleanups)
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if error:
            error.add_note(self._log_tail())

    @property
    def pid(self) -> int:
        return self._started.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        """All that the host has written to stdout and stderr, over all its starts."""
        if self._final_log is not None:
            return self._final_log
        return self._log_path.read_text(encoding="utf-8", errors="replace")

    def start(self, *, timeout_s: float = TIMEOUT_S) -> None:
        """Start the host and wait until it is ready."""
        if self.running:
            raise RuntimeError("The host is already running: kill() or stop() it first.")
        options = ["--port", str(self.port), "--database", str(self.database), *self.args]
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "outlast", "run", str(self._path), *options],
                cwd=self._cwd,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(lambda: not self.running or self._is_ready(), timeout_s=timeout_s)
        except TimeoutError:
            self.kill()
            problem = f"The host was not ready after {timeout_s:g} s."
            raise TimeoutError(f"{problem} {self._log_tail()}") from None
        if not self.running:
            problem = f"The host exited with status {self._process.returncode} before it was ready."
            raise RuntimeError(f"{problem} {self._log_tail()}")

    def kill(self) -> None:
        """Crash the host with SIGKILL."""
        self._note_descendants()
        self._started.kill()
        self._started.wait()

    def stop(self, *, timeout_s: float = TIMEOUT_S) -> int:
        """Ask the host to shut down with SIGTERM, and return its exit status."""
        self._note_descendants()
        self._started.terminate()
        try:
            return self._started.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            problem = f"The host was still running {timeout_s:g} s after SIGTERM."
            raise TimeoutError(f"{problem} {self._log_tail()}") from None

    def close(self) -> None:
        """Kill the host and the processes that it started, and remove its temporary files."""
        if self._process:
            self.kill()
        for descendant in [*self._descendants, *self._orphans()]:
            with suppress(psutil.NoSuchProcess):  # psutil never signals a reused pid
                descendant.kill()
        self._final_log = self.log
        self._cleanups.close()

    @property
    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError("The host has not been started: use `with`, or call start().")
        return self._process

    def _note_descendants(self) -> None:
        """They outlive a crash, as they would in production, and are then hard to find."""
        if self.running:
            with suppress(psutil.NoSuchProcess):
                self._descendants += psutil.Process(self.pid).children(recursive=True)

    def _orphans(self) -> Iterator[psutil.Process]:
        """If the host died by itself, its children are known only by writing to its log."""
        log = str(self._log_path.resolve())
        for pid in set(psutil.pids()) - self._earlier_pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if any(file.path == log and file.fd in (1, 2) for file in process.open_files()):
                    yield process

    def _is_ready(self) -> bool:
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=1)) as connection:
                connection.request("GET", "/readiness")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def _log_tail(self) -> str:
        return f"The host's log ends:\n{self.log[-LOG_TAIL_CHARS:]}"


def reserve_port(cleanups: ExitStack) -> int:
    holder = cleanups.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port: int = holder.getsockname()[1]
    # Linux lets a server listen beside this idle socket, which stops the port from being given
    # to someone else while the host is down.
    if sys.platform != "linux":
        holder.close()
    return port
