"""Keeps a command running on the latest source: a change drains it and starts it again."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import watchfiles

from outlast.server.settings import SetupError


def keep_fresh(
    command: Sequence[str], env: Mapping[str, str], folder: Path, tell: Callable[[str], None]
) -> None:
    """Until SIGTERM or SIGINT. A command that fails is started again at the next change."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    folder = folder.resolve()
    process = None
    try:
        # The first, empty round proves that the watch is on before the source is read.
        for changes in watchfiles.watch(
            folder,
            watch_filter=lambda _, path: _is_source(Path(os.path.relpath(path, folder))),
            stop_event=stop,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if process and changes:
                tell(f"{Path(min(path for _, path in changes)).name} changed. Restarting.")
                _end(process)
                process = None
            if not (process or stop.is_set()):
                process = subprocess.Popen(command, env=env)
                env = {**env, "OUTLAST_OPEN": "false"}  # the page that is open reconnects
    except OSError as error:  # such as a folder so large that the system runs out of watches
        raise SetupError(
            f"Cannot watch {folder}: {error}. Give the agent a folder of its own, or drop --reload."
        ) from None
    finally:
        if process:
            _end(process)


def _is_source(path: Path) -> bool:
    """Not what tools write in workspaces, nor what is installed in a hidden folder."""
    foreign = any(part.startswith(".") or part.endswith("workspaces") for part in path.parts[:-1])
    return not foreign and (path.suffix == ".py" or path.name in (".env", "outlast.toml"))


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.wait()
