"""Keeps hosts running, each under a supervisord of its own, and reads their common log.

There is one host, but for a redeploy: then the new one starts beside the old, which is dismissed
once the new one serves. `outlast.host.handover` says how it leaves.
"""

import secrets
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from outlast.deploy import door, log_lines, processes, profile
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployFailed
from outlast.deploy.files import remove_tree, write_private
from outlast.deploy.probes import await_ready, refuse_busy_port, status_of
from outlast.deploy.processes import KILL_S, marked, tail
from outlast.deploy.state import Launch
from outlast.deploy.target import Progress
from outlast.host.door import LINGER_S, Door

# Notes in a host's folder.
_DISMISSED = "dismissed"
_DRAIN_S = "drain_s"  # the record holds only the newest settings, whose grace may be shorter
# No control socket, and no path but relative ones: any folder name is safe.
_CONFIGURATION = """\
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
stopwaitsecs = {stop_s}
killasgroup = true
redirect_stderr = true
stdout_logfile = ../../../logs/host.log
stdout_logfile_maxbytes = 10MB
stdout_logfile_backups = 3
"""


class Supervisor:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._log = env.logs / "host.log"
        self._hosts = env.run / "hosts"

    def new_name(self, launch: Launch) -> str:
        """For a host, with a folder of that name. Those of hosts that have gone are removed."""
        for gone in set(self._hosts.glob("*")) - {self.folder(name) for name in self.names()}:
            remove_tree(gone)
        name = f"{launch.release}-{secrets.token_hex(3)}"
        self.folder(name).mkdir(parents=True)
        return name

    def folder(self, name: str) -> Path:
        return self._hosts / name

    def names(self) -> list[str]:
        """Of the hosts that run."""
        return [each.name for each in self._hosts.glob("*") if self._find(each.name)]

    def releases_in_use(self) -> set[str]:
        return {name.partition("-")[0] for name in self.names()}

    def start(
        self,
        name: str,
        launch: Launch,
        timeout_s: float,
        *,
        python: str | Path,
        command: Sequence[str | Path],
        cwd: Path,
        variables: Mapping[str, str],
    ) -> None:
        """`python` runs supervisord. The command must carry the marks `host` and `name`."""
        env, folder = self._env, self.folder(name)
        release = env.state.releases[launch.release]
        drain_s = profile.drain_s(release, launch.settings)
        write_private(folder / _DRAIN_S, str(drain_s))
        stop_s = drain_s + (LINGER_S if release.hands_over else 0)
        write_private(folder / "supervisord.conf", _CONFIGURATION.format(stop_s=stop_s))
        script = f"cd {shlex.quote(str(cwd))} && exec {shlex.join(map(str, command))}\n"
        write_private(folder / "start.sh", script)
        env.logs.mkdir(exist_ok=True)
        self._share_log()
        with self._log.open("ab") as log:
            log.write(log_lines.entry(f"Starting release {release.id}").encode())
            log_start = log.tell()

        if not release.hands_over:
            refuse_busy_port(launch.settings)
        with door.opened(env, launch.settings) if release.hands_over else nullcontext() as opened:
            try:
                self._daemonize(name, python, variables)
                await_ready(
                    launch,
                    timeout_s,
                    exited=lambda: "exited: host" in tail(folder / "supervisord.log"),
                    log=lambda: tail(self._log, log_start),
                    has_begun=lambda: not opened or _stages(opened).get(name) == "serving",
                )
            except DeployFailed:
                processes.end(self._find(name), KILL_S)
                raise
        for other in set(self.names()) - {name}:
            self._dismiss(other)

    def await_drain(self, progress: Progress) -> None:
        """Until the hosts that were dismissed have gone, or only feed their open replies."""
        names = self._dismissed()
        heads = {name: self._find(name) for name in names}
        with door.held(self._env) as opened:

            def draining() -> list[psutil.Process]:
                stages = _stages(opened) if opened else {}
                left = (p for name in names if stages.get(name) != "lingering" for p in heads[name])
                return list(filter(processes.is_alive, left))

            if draining():
                progress("It serves. The old host finishes its running tools and model calls")
            if not processes.wait_until(lambda: not draining(), self._stop_s):
                processes.end(draining(), 0)

    def stop_hosts(self) -> None:
        """The door stays, if it is held, and connections wait there."""
        with door.held(self._env) as opened:
            if opened:
                opened.hosts("stopping")
            processes.end(self._find("supervisor"), self._stop_s)
            processes.end(self._find("host"), self._stop_s)  # if its supervisor was killed

    def stop(self) -> None:
        processes.end(door.find(self._env), KILL_S)  # first, so that no host waits for a successor
        self.stop_hosts()

    def is_ready(self, launch: Launch) -> bool:
        dismissed = {self._env.mark(name) for name in self._dismissed()}
        staying = [p for p in self._find("supervisor") if dismissed.isdisjoint(p.info["cmdline"])]
        return bool(staying) and status_of(launch.settings) == 200

    def running(self) -> list[str]:
        roles = ("door", "supervisor", "host")
        return [f"{role} process {p.pid}" for role in roles for p in self._find(role)]

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        return log_lines.as_json(self._output(lines, follow))

    @property
    def _stop_s(self) -> int:
        noted = (int(note.read_text()) for note in self._hosts.glob(f"*/{_DRAIN_S}"))
        return max([profile.longest_drain_s(self._env.state), *noted]) + KILL_S

    def _share_log(self) -> None:
        """Once supervisord has rotated a log it no longer appends, and would write over the lines
        of a second host. It appends again after SIGUSR2.
        """
        if Path(f"{self._log}.1").exists():
            for name in self.names():
                self._reopen_log(name)

    def _reopen_log(self, name: str) -> None:
        own_log = self.folder(name) / "supervisord.log"
        with suppress(psutil.Error, FileNotFoundError):
            start = own_log.stat().st_size
            for process in set(self._find(name)) & set(self._find("supervisor")):
                process.send_signal(signal.SIGUSR2)
                processes.wait_until(lambda: "SIGUSR2" in tail(own_log, start), KILL_S)

    def _daemonize(self, name: str, python: str | Path, variables: Mapping[str, str]) -> None:
        marks = ["-X", self._env.mark("supervisor"), "-X", self._env.mark(name)]
        with door.held(self._env) as opened:  # which it keeps open, also between two of its hosts
            daemon = subprocess.run(
                [python, "-I", *marks, "-m", "supervisor.supervisord", "-c", "supervisord.conf"],
                cwd=self.folder(name),
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                pass_fds=[opened.fileno()] if opened else [],
                start_new_session=True,
            )
        if daemon.returncode:
            raise DeployFailed(f"The supervisor did not start:\n{daemon.stderr.strip()}")

    def _dismiss(self, name: str) -> None:
        (self.folder(name) / _DISMISSED).touch()
        for process in self._find(name):  # its supervisor, unless that was killed
            with suppress(psutil.Error):
                process.terminate()

    def _dismissed(self) -> list[str]:
        return [note.parent.name for note in self._hosts.glob(f"*/{_DISMISSED}")]

    def _output(self, lines: int, follow: bool) -> Iterator[str]:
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


def _stages(opened: Door) -> Mapping[str, str]:
    return opened.hosts() or {}
