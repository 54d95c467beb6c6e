"""Code mode: a release is the project's files and a virtual environment, under a supervisor."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from outlast.deploy import door, variables
from outlast.deploy.environment import Environment
from outlast.deploy.processes import run_task
from outlast.deploy.state import Launch
from outlast.deploy.supervisor import Supervisor


def build(env: Environment, folder: Path, install: list[str]) -> None:
    uv = find_uv_bin()
    create = [uv, "venv", "--no-project", "--relocatable", "--python", sys.executable, "venv"]
    run_task(env, "Creating the release's environment", create, cwd=folder)
    fill = [uv, "pip", "install", "--python", "venv", *install]
    run_task(env, "Installing the release's packages", fill, cwd=folder)


class CodeTarget:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._supervisor = Supervisor(env)

    def check(self, launch: Launch, timeout_s: float, replay_s: float) -> None:
        run_task(
            self._env,
            f"Checking the agents of release {launch.release}",
            [self._python(launch), "-P", "-m", "outlast.deploy.check", ".", str(replay_s)],
            cwd=self._app(launch),
            variables=self._variables(launch),
            timeout_s=timeout_s + replay_s,
        )

    def start(self, launch: Launch, timeout_s: float) -> None:
        env, python, name = self._env, self._python(launch), self._supervisor.new_name(launch)
        marks = ["-X", env.mark("host"), "-X", env.mark(name)]
        self._supervisor.start(
            name,
            launch,
            timeout_s,
            python=python,
            command=[python, "-P", *marks, "-m", "outlast", "run", "."],
            cwd=self._app(launch),
            variables=self._variables(launch) | variables.of_door(str(door.folder(env)), name),
        )

    def stop(self) -> None:
        self._supervisor.stop()

    def is_ready(self, launch: Launch) -> bool:
        return self._supervisor.is_ready(launch)

    def running(self) -> list[str]:
        return self._supervisor.running()

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        return self._supervisor.logs(lines, follow)

    def _app(self, launch: Launch) -> Path:
        return self._env.releases / launch.release / "app"

    def _python(self, launch: Launch) -> Path:
        return self._env.releases / launch.release / "venv" / "bin" / "python"

    def _variables(self, launch: Launch) -> dict[str, str]:
        settings = launch.settings
        own = variables.of_host(
            settings, host=settings.host, port=settings.port, data=str(self._env.data)
        )
        found = variables.of_machine() | own
        path = [str(self._python(launch).parent), found.get("PATH", os.defpath)]
        return found | {"PATH": os.pathsep.join(path)}
