"""Keeps one command running under supervisord, and reads its log."""

import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from outlast.deploy import processes
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployFailed
from outlast.deploy.files import write_private
from outlast.deploy.probes import await_ready, status_of
from outlast.deploy.processes import DRAIN_S, KILL_S, marked, tail
from outlast.deploy.state import Launch

# No control socket, and no path but relative ones: any folder name is safe.
_CONFIGURATION = f"""\
[supervisord]
directory = .
logfile = supervisord.log
logfile_maxbytes = 1MB
logfile_backups = 1
pidfile = supervisord.pid
childlogdir = .
umask = 077

[program:host]
command = /bin/sh start.sh
autorestart = true
startsecs = 2
startretries = 1000000
stopwaitsecs = {DRAIN_S}
killasgroup = true
redirect_stderr = true
stdout_logfile = ../logs/host.log
stdout_logfile_maxbytes = 10MB
stdout_logfile_backups = 3
"""


class Supervisor:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._log = env.logs / "host.log"

    def start(
        self,
        launch: Launch,
        timeout_s: float,
        *,
        python: str | Path,
        command: Sequence[str | Path],
        cwd: Path,
        variables: Mapping[str, str],
    ) -> None:
        """`python` runs supervisord. The command must carry the environment's `host` mark."""
        run, own_log = self._env.run, self._env.run / "supervisord.log"
        run.mkdir(exist_ok=True)
        self._env.logs.mkdir(exist_ok=True)
        own_log.unlink(missing_ok=True)
        write_private(run / "supervisord.conf", _CONFIGURATION)
        script = f"cd {shlex.quote(str(cwd))} && exec {shlex.join(map(str, command))}\n"
        write_private(run / "start.sh", script)
        with self._log.open("ab") as log:
            log.write(f"== Starting release {launch.release}\n".encode())
            log_start = log.tell()

        marked_python = [python, "-I", "-X", self._env.mark("supervisor")]
        daemon = subprocess.run(
            [*marked_python, "-m", "supervisor.supervisord", "-c", "supervisord.conf"],
            cwd=run,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        if daemon.returncode:
            raise DeployFailed(f"The supervisor did not start:\n{daemon.stderr.strip()}")
        await_ready(
            launch,
            timeout_s,
            exited=lambda: "exited: host" in tail(own_log),
            log=lambda: tail(self._log, log_start),
        )

    def stop(self) -> None:
        processes.end(self._find("supervisor"), DRAIN_S + KILL_S)
        processes.end(self._find("host"), DRAIN_S)  # if its supervisor was killed

    def is_ready(self, launch: Launch) -> bool:
        return bool(self._find("supervisor")) and status_of(launch.settings) == 200

    def running(self) -> list[str]:
        roles = ("supervisor", "host")
        return [f"{role} process {p.pid}" for role in roles for p in self._find(role)]

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        inode, position = self._extent()
        if lines and (last := tail(self._log, lines=lines)):
            yield f"{last}\n"
        while follow:
            time.sleep(0.2)
            if (now := self._extent()[0]) != inode:  # the log was rotated
                inode, position = now, 0
            with suppress(FileNotFoundError), self._log.open("rb") as file:
                file.seek(position)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
                position += len(whole_lines + newline)
                yield (whole_lines + newline).decode(errors="replace")

    def _find(self, role: str) -> list[psutil.Process]:
        return processes.outermost(marked(self._env.mark(role)))

    def _extent(self) -> tuple[int, int]:
        with suppress(FileNotFoundError):
            status = self._log.stat()
            return status.st_ino, status.st_size
        return 0, 0
