"""Runs `buildah run`, which answers SIGTERM by killing, so that the host inside can drain.

Usage: python -m outlast.deploy.relay MARK PYTHON COMMAND..., where PYTHON is the host's program.
"""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from outlast.deploy import processes
from outlast.deploy.profile import LONGEST_GRACE_S


def relay(mark: str, python: str, command: list[str]) -> int:
    def hosts() -> list[psutil.Process]:
        return processes.outermost([p for p in processes.marked(mark) if _runs(p, python)])

    def drain(number: int, frame: object) -> None:
        for process in hosts() or [wrapper]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    with subprocess.Popen(command) as started:
        wrapper = psutil.Process(started.pid)
        signal.signal(signal.SIGTERM, drain)
    # If buildah was killed, nothing would watch the host. That ends by itself after its grace.
    processes.end(hosts(), LONGEST_GRACE_S)
    return started.returncode


def _runs(process: psutil.Process, program: str) -> bool:
    return bool(process.info["cmdline"][0] == program)


if __name__ == "__main__":
    sys.exit(relay(sys.argv[1], sys.argv[2], sys.argv[3:]))
