"""A run's private folder, how it is torn down, and how to tell that nothing of it is left.

Runs live in one known place, and hold a lock on their folder. So a folder whose lock is free is
the remains of a run that crashed, and still has the configuration that is needed to remove them.
"""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from outlast.deploy.processes import is_alive
from outlast.runtime.describe import redact
from tests.lifecycle.deadlines import TEARDOWN_S

OUTLAST = (sys.executable, "-m", "outlast")
CHECKOUT = Path(__file__).parents[2]
LOGS = CHECKOUT / ".outlast" / "live-logs"
MARK = "LIFECYCLE_RUN"  # a variable that tells a run's processes, in any container
KEPT_VARIABLES = ("OUTLAST_BASE", "OUTLAST_ENGINE")  # they describe the machine
_LISTINGS = {
    "buildah": [["containers", "--format={{.ContainerName}}"], ["images", "--format={{.Name}}"]],
    "docker": [["ps", "--all", "--format={{.Names}}"], ["images", "--format={{.Repository}}"]],
    "podman": [["ps", "--all", "--format={{.Names}}"], ["images", "--format={{.Repository}}"]],
}


class TeardownFailed(Exception):
    pass


def root():
    """Not among the temporary files, which a reboot may clear while a container lives on."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("LIFECYCLE_RUNS") or cache / "outlast" / "test-runs")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.resolve()


@contextmanager
def locked(folder, *, wait=True):
    """Raises BlockingIOError if it may not wait."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class Run:
    def __init__(self, folder, logs, outlast=OUTLAST):
        self.folder = folder
        self.name = folder.name  # the agent's too, and so part of its images' and containers'
        self.project = folder / "my agent"
        self.logs = logs / self.name
        self.outlast = list(outlast)
        self._known, self._engines = set(), set()
        inherited = (name for name in os.environ if name.startswith("OUTLAST_"))
        self.env = {name: "" for name in inherited if name not in KEPT_VARIABLES}
        self.env["OUTLAST_HOME"] = str(folder / "home")

    def command(self, *words, timeout_s):
        return subprocess.run(
            [*self.outlast, *words],
            cwd=self.project,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_s,
        )

    def log(self, name, text):
        self.logs.mkdir(parents=True, exist_ok=True)
        with (self.logs / f"{name}.log").open("a") as file:
            print(redact(text), file=file)

    def processes(self):
        """Found without the deployment's own record, and remembered in case they lose a parent."""
        for process in psutil.process_iter(["cwd", "cmdline", "environ"]):
            places = [process.info["cwd"] or "", *(process.info["cmdline"] or ())]
            marked = (process.info["environ"] or {}).get(MARK) == self.name
            if marked or any(str(self.project) in place for place in places):
                with suppress(psutil.NoSuchProcess):
                    self._known |= {process, *process.children(recursive=True)}
        return [process for process in self._known if is_alive(process)]

    def leftovers(self, timeout_s=60):
        found = [f"process {process.pid}" for process in self.processes()]
        deadline = time.monotonic() + timeout_s
        for engine in self._note_engines():
            for listing in _LISTINGS[engine]:
                left_s = deadline - time.monotonic()
                listed = subprocess.check_output([engine, *listing], text=True, timeout=left_s)
                found += [f"{engine}: {n}" for n in listed.split() if self.name in n]
        return found + [f"folder {path}" for path in self.project.glob(".outlast")]

    def _note_engines(self):
        """Those that the run has used. They are noted, since `down` takes the record with it."""
        for record in self.project.glob(".outlast/envs/*/state.json"):
            for release in json.loads(record.read_text())["releases"].values():
                if release["engine"]:
                    (self.folder / f"used-{release['engine']}").touch()
        self._engines |= {name for name in _LISTINGS if (self.folder / f"used-{name}").exists()}
        return sorted(self._engines)

    def keep_logs(self, timeout_s):
        """The deployment's own, which `down` removes."""
        for build_log in self.project.glob(".outlast/envs/*/logs/build.log"):
            self.log("build", build_log.read_text(errors="replace"))
        if (self.project / ".outlast").exists():
            with suppress(subprocess.TimeoutExpired):
                self.log("host", self.command("logs", "-n", "1000", timeout_s=timeout_s).stdout)

    def tear_down(self, timeout_s=TEARDOWN_S):
        """The folder goes last, and only if all else has gone: a sweep needs it to try again."""
        deadline = time.monotonic() + timeout_s
        problems = []
        self.processes()
        self._note_engines()
        try:
            # Without a manifest, the command would look for a project further up.
            if (self.project / "outlast.toml").exists():
                self.keep_logs(timeout_s / 10)
                left_s = deadline - time.monotonic()
                down = self.command("down", "--force", "--purge", timeout_s=left_s)
                self.log("teardown", down.stderr)
                problems += [down.stderr.strip()] if down.returncode else []
            problems += [f"Left: {it}" for it in self.leftovers(deadline - time.monotonic())]
        except subprocess.TimeoutExpired:
            problems.append(f"It did not end within {timeout_s} s.")
        except subprocess.CalledProcessError as error:
            problems.append(f"What is left cannot be listed: {error}")
        if problems:
            heading = f"The teardown of {self.folder} failed. `make sweep` tries again."
            raise TeardownFailed("\n".join([heading, *problems]))
        shutil.rmtree(self.folder)


@contextmanager
def private_run(logs, outlast=OUTLAST):
    """Its teardown is in place before anything is provisioned."""
    folder = root() / f"run-{secrets.token_hex(5)}"
    with ExitStack() as exits:
        with locked(root()):  # or a sweep could take the new folder for a crashed run's
            folder.mkdir()
            exits.enter_context(locked(folder))
        run = Run(folder, logs, outlast)
        exits.callback(run.tear_down)
        yield run
