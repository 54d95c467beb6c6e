"""Starting, finding and ending an environment's processes.

No pid is ever stored. A process carries the environment's mark on its command line, so the record
exists before the process does, and a stranger that is given an old pid is never taken for ours.
"""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployFailed

KILL_S = 10
POLL_S = 0.05
TAIL_LINES = 40


def wait_until(condition: Callable[[], object], timeout_s: float, poll_s: float = POLL_S) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_s)
    return True


def marked(mark: str) -> list[psutil.Process]:
    everyone = psutil.process_iter(["cmdline"])
    return [process for process in everyone if mark in (process.info["cmdline"] or ())]


def outermost(found: list[psutil.Process]) -> list[psutil.Process]:
    """Without those that another of them started, directly or not, and should therefore end."""

    def is_started_by_another(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return any(parent in found for parent in process.parents())
        return False

    return [process for process in found if not is_started_by_another(process)]


def family(heads: Iterable[psutil.Process]) -> set[psutil.Process]:
    """These processes, their descendants, and the orphans in the sessions that they lead."""
    members = set(heads)
    leaders = {process.pid for process in members}
    for process in list(members):
        with suppress(psutil.Error):
            members.update(process.children(recursive=True))
    for pid in psutil.pids() if leaders else ():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) in leaders:
                members.add(psutil.Process(pid))
    return members


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end(asked: Sequence[psutil.Process], grace_s: float) -> None:
    """Ask these processes to stop. Once they have, or the time is up, kill what they leave."""
    members = family(asked)
    for process in asked:
        with suppress(psutil.Error):
            process.terminate()  # psutil checks that the pid is still the same process
    wait_until(lambda: not any(map(is_alive, asked)), grace_s)
    members = family(filter(is_alive, members))
    for process in members:
        with suppress(psutil.Error):
            process.kill()
    if not wait_until(lambda: not any(map(is_alive, members)), KILL_S):
        pids = ", ".join(str(process.pid) for process in members if is_alive(process))
        raise DeployFailed(
            f"These processes could not be ended: {pids}. Does another user own them?"
        )


def end_tasks(env: Environment) -> None:
    """End the builds and checks of a command that was interrupted."""
    tasks = family(marked(env.mark("task")))
    end(list(tasks), grace_s=5)


def run_task(
    env: Environment,
    purpose: str,
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
) -> None:
    """Run a long step to its end. If it fails, the error holds the end of its output."""
    env.logs.mkdir(exist_ok=True)
    log = env.logs / "build.log"
    with log.open("ab") as output:
        output.write(f"\n== {purpose}\n".encode())
        output.flush()
        start = output.tell()
        # The shell stays, to carry the mark. With no terminal, nothing can ask for a password.
        with subprocess.Popen(
            ["/bin/sh", "-c", '"$@"; exit $?', env.mark("task"), *command],
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as task:
            try:
                problem = task.wait(timeout_s) and "failed"
            except subprocess.TimeoutExpired:
                problem = f"did not end within {timeout_s:g} s"
            finally:
                if task.poll() is None:
                    end_tasks(env)
    if problem:
        raise DeployFailed(f"{purpose} {problem}:\n{tail(log, start)}")


@contextmanager
def task_output(env: Environment) -> Iterator[Callable[[], str]]:
    """Gives a function that returns what the block's tasks have printed."""
    log = env.logs / "build.log"
    start = log.stat().st_size if log.exists() else 0
    yield lambda: tail(log, start, lines=1000)


def ask(
    command: Sequence[str | Path], *, stdin: str = "", timeout_s: float = 120, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run a short command of an engine or of kubectl, and keep its output."""
    title = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except FileNotFoundError:
        raise DeployFailed(f"{command[0]} is not on the PATH. Install it.") from None
    except subprocess.TimeoutExpired:
        raise DeployFailed(f"`{title}` gave no answer within {timeout_s:g} s.") from None
    if check and done.returncode:
        raise DeployFailed(f"`{title}` failed:\n{(done.stderr or done.stdout).strip()}")
    return done


def stream(command: Sequence[str]) -> Iterator[str]:
    """The lines that a command prints, as it prints them."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            yield from process.stdout
            if process.wait():
                raise DeployFailed(f"`{shlex.join(command)}` failed.")
        finally:
            process.kill()


def tail(log: Path, start: int = 0, lines: int = TAIL_LINES) -> str:
    """The last lines that were written after byte `start`."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(start if start <= size else 0, size - 1000 * lines))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    return ""
