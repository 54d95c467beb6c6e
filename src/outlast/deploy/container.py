"""Container mode: runs a release's image on this machine, with its data in the project."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from outlast.deploy import door, engines, image, log_lines, profile, variables
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError
from outlast.deploy.files import write_private
from outlast.deploy.manifest import Engine
from outlast.deploy.probes import await_ready, refuse_busy_port, status_of
from outlast.deploy.processes import TAIL_LINES, ask, run_task, stream
from outlast.deploy.state import Launch, Settings
from outlast.deploy.supervisor import Supervisor

_INSIDE = "/run/outlast"
_DOOR_INSIDE = "/run/outlast-door"
_WITH_VARIABLES = ("/bin/sh", "-c", f'. {_INSIDE}/variables && exec "$@"', "sh", image.PYTHON, "-P")
_CHECK = (*_WITH_VARIABLES, "-m", "outlast.deploy.check", "/app")
_SERVE = ("-m", "outlast", "run", "/app")
_LOOPBACK = re.compile(r"(^|[/@])(localhost|127(\.\d+){3}|\[::1\])(:\d+|/|$)")


def on_loopback(settings: Settings) -> list[str]:
    """The settings that name an address on this machine."""
    values = settings.variables | {"the database's URL": settings.postgres_url or ""}
    values.pop(variables.PUBLIC_URL, None)  # the host never calls it
    return [name for name, value in values.items() if _LOOPBACK.search(value)]


class _Containers:
    """What the engines have in common."""

    def __init__(self, env: Environment, engine: Engine) -> None:
        self._env = env
        self._engine = engine
        self._name = engines.stem(env)

    def _image(self, launch: Launch) -> str:
        name = self._env.state.releases[launch.release].image
        assert name
        return name

    def _mounts(self, settings: Settings, role: str, *, own_network: bool) -> list[str]:
        """Prepares the folders that a container sees. Secrets come as a file, not as options."""
        env = self._env
        if ":" in str(env.folder):
            raise DeployError(f"An engine cannot mount {env.folder}: its path has a colon.")
        host, port = ("0.0.0.0", image.PORT) if own_network else (settings.host, settings.port)
        values = variables.of_network()
        private = env.run / role
        folders = {private: f"{_INSIDE}:ro,z", env.data: "/data:z", env.cache: "/cache:z"}
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        if authorities := os.environ.get("SSL_CERT_FILE"):
            shutil.copyfile(authorities, private / "ca.pem")
            values["SSL_CERT_FILE"] = f"{_INSIDE}/ca.pem"
        values |= variables.of_host(settings, host=host, port=port, data="/data")
        write_private(private / "variables", variables.as_script(values))
        if os.geteuid() == 0:
            for folder in folders:
                _hand_over(folder)
        return [f"--volume={folder}:{inside}" for folder, inside in folders.items()]


class EngineTarget(_Containers):
    """Docker and podman restart a container and keep its log themselves."""

    def check(self, launch: Launch, timeout_s: float, replay_s: float) -> None:
        name = f"{self._name}-check"
        self._remove(name)
        options = ["--name", name, *self._options(launch.settings, "check")]
        try:
            run_task(
                self._env,
                f"Checking the agents of release {launch.release}",
                [self._engine, "run", *options, self._image(launch), *_CHECK, str(replay_s)],
                timeout_s=timeout_s + replay_s,
            )
        finally:
            self._remove(name)

    def start(self, launch: Launch, timeout_s: float) -> None:
        settings = launch.settings
        refuse_busy_port(settings)
        options = ["--detach", "--name", self._name, *self._options(settings, "host")]
        drain_s = profile.drain_s(self._env.state.releases[launch.release], settings)
        options += ["--restart=always", f"--stop-timeout={drain_s}"]
        options += ["--log-driver=json-file", "--log-opt=max-size=10m"]
        if not _shares_network(settings):
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            options.append(f"--publish={host}:{settings.port}:{image.PORT}")
        # Unmarked: its process is visible from outside, but only the engine may stop it.
        command = [self._engine, "run", *options, self._image(launch), *_WITH_VARIABLES, *_SERVE]
        run_task(self._env, "Starting the container", command, timeout_s=timeout_s)
        await_ready(
            launch,
            timeout_s,
            exited=lambda: self._inspect("{{.State.Status}} {{.RestartCount}}") != "running 0",
            log=lambda: "".join(self._output(TAIL_LINES, follow=False)),
        )

    def stop(self) -> None:
        for name in engines.containers(self._env, self._engine):
            if name == self._name:
                drain_s = profile.longest_drain_s(self._env.state)
                ask([self._engine, "stop", "-t", str(drain_s), name], timeout_s=drain_s + 120)
            self._remove(name)

    def is_ready(self, launch: Launch) -> bool:
        return self._inspect("{{.State.Status}}") == "running" and status_of(launch.settings) == 200

    def running(self) -> list[str]:
        return [f"container {name}" for name in engines.containers(self._env, self._engine)]

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        return log_lines.as_json(self._output(lines, follow))

    def _output(self, lines: int, follow: bool) -> Iterator[str]:
        options = [f"--tail={lines}", *(["--follow"] if follow else [])]
        return stream([self._engine, "logs", *options, self._name])

    def _options(self, settings: Settings, role: str) -> list[str]:
        shared = _shares_network(settings)
        options = ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += ["--init"] if self._engine == "docker" else []  # podman's is a separate package
        options += self._mounts(settings, role, own_network=not shared)
        if shared:
            options.append("--network=host")
        return options + engines.user_options(self._engine)

    def _inspect(self, template: str) -> str:
        command = [self._engine, "inspect", "--type", "container", "--format", template, self._name]
        return ask(command, check=False).stdout.strip()

    def _remove(self, name: str) -> None:
        if name in engines.containers(self._env, self._engine):
            ask([self._engine, "rm", "--force", name])


class BuildahTarget(_Containers):
    """Buildah has no daemon, so the supervisor keeps `buildah run` going, on the host's network."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env, "buildah")
        self._supervisor = Supervisor(env)

    def check(self, launch: Launch, timeout_s: float, replay_s: float) -> None:
        name = f"{self._name}-check"
        try:
            run_task(
                self._env,
                f"Checking the agents of release {launch.release}",
                [*self._create(name, launch, "check"), *_CHECK, str(replay_s)],
                variables=self._own_variables(),
                timeout_s=timeout_s + replay_s,
            )
        finally:
            self._remove(name)

    def start(self, launch: Launch, timeout_s: float) -> None:
        self.remove_leftovers()
        env, name = self._env, self._supervisor.new_name(launch)
        door.folder(env).mkdir(exist_ok=True)
        mount = f"--volume={door.folder(env)}:{_DOOR_INSIDE}:z"
        role = str(self._supervisor.folder(name).relative_to(env.run) / "private")
        run = self._create(f"{self._name}-{name}", launch, role, mount)
        found_at = (
            f"{key}={value}" for key, value in variables.of_door(_DOOR_INSIDE, name).items()
        )
        relay = [sys.executable, "-m", "outlast.deploy.relay", env.mark(name), image.PYTHON]
        marks = ["-X", env.mark("host"), "-X", env.mark(name)]
        self._supervisor.start(
            name,
            launch,
            timeout_s,
            python=sys.executable,
            command=[*relay, *run, "env", *found_at, *_WITH_VARIABLES, *marks, *_SERVE],
            cwd=env.run,
            variables=self._own_variables(),
        )

    def stop(self) -> None:
        self._supervisor.stop()
        self.remove_leftovers()

    def remove_leftovers(self) -> None:
        """The containers in which no host runs."""
        in_use = {f"{self._name}-{name}" for name in self._supervisor.names()}
        for name in set(engines.containers(self._env, self._engine)) - in_use:
            ask([self._engine, "rm", name])

    def is_ready(self, launch: Launch) -> bool:
        return self._supervisor.is_ready(launch)

    def running(self) -> list[str]:
        names = engines.containers(self._env, self._engine)
        return [*self._supervisor.running(), *(f"container {name}" for name in names)]

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        return self._supervisor.logs(lines, follow)

    def _create(self, name: str, launch: Launch, role: str, *more: str) -> list[str]:
        """Makes a container, and returns the start of the command that runs something in it."""
        self._remove(name)
        options = [*self._mounts(launch.settings, role, own_network=False), *more]
        ask([self._engine, "from", "--pull-never", "--name", name, self._image(launch)])
        if os.geteuid() != 0:
            options.append("--user=0:0")  # in a rootless container, that is the deployer
        return [self._engine, "run", "--isolation", "chroot", *options, name, "--"]

    def _own_variables(self) -> dict[str, str]:
        """A killed buildah leaves its temporary files, so they go where `down` looks."""
        temporary = self._env.run / "tmp"
        temporary.mkdir(parents=True, exist_ok=True)
        storage = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("CONTAINERS_", "STORAGE_"))
        }
        return variables.of_machine() | storage | {"TMPDIR": str(temporary)}

    def _remove(self, name: str) -> None:
        if name in engines.containers(self._env, self._engine):
            ask([self._engine, "rm", name])


def _shares_network(settings: Settings) -> bool:
    """A model or database on the machine's loopback cannot be reached from any other network."""
    return sys.platform == "linux" and bool(on_loopback(settings))


def _hand_over(folder: Path) -> None:
    """The container's user can write here, so no link is followed."""
    os.chown(folder, image.USER_ID, image.USER_ID)
    for _, folders, files, parent in os.fwalk(folder.resolve()):
        for name in folders + files:
            with suppress(FileNotFoundError):
                os.chown(name, image.USER_ID, image.USER_ID, dir_fd=parent, follow_symlinks=False)
