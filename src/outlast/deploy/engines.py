"""The three container engines: which one is there, and how each builds, pushes and removes."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.manifest import Container, Engine
from outlast.deploy.processes import ask, run_task

ENGINES: tuple[Engine, ...] = get_args(Engine)
_ABSENT = re.compile(r"no such (image|object)|image not known", re.IGNORECASE)
_ROOTLESS_PODMAN = re.compile(r'"rootless":\s*true')


def choose(wanted: Engine | None) -> Engine:
    """A client whose daemon is away does not count."""
    problems = []
    for engine in [wanted] if wanted else ENGINES:
        if not shutil.which(engine):
            problems.append(f"{engine} is not installed")
        elif ask([engine, "info"], check=False).returncode:
            problems.append(f"`{engine} info` fails")
        else:
            return engine
    raise DeployError(
        f"No container engine works here: {'; '.join(problems)}. "
        'Install or start one, or set mode = "code" in outlast.toml.'
    )


def user_options(engine: Engine) -> list[str]:
    """Make a container's files the deployer's own, to back up and to purge.

    Root hands the folders over to the image's user instead.
    """
    if os.geteuid() == 0:
        return []
    own = f"--user={os.geteuid()}:{os.getegid()}"
    # The whole report, since `docker` may be podman's stand-in for it, with podman's fields.
    report = ask([engine, "info", "--format", "{{json .}}"]).stdout
    if _ROOTLESS_PODMAN.search(report):
        return [own, "--userns=keep-id"]
    if '"name=rootless"' in report:
        return ["--user=0:0"]  # its root is the deployer, and any other id is a stranger's
    if '"name=userns"' in report:
        return [own, "--userns=host"]  # or the daemon would shift the id
    return [own]


def stem(env: Environment) -> str:
    """The start of the name of each image and container of this environment."""
    return f"{env.state.name}-{env.state.id}"


def build(
    env: Environment, how: Container, context: Path, image: str, secrets: Mapping[str, Path]
) -> None:
    engine, base = how.engine, how.base
    assert engine
    options = ["--platform", how.platform] if how.platform else []
    if engine == "buildah":
        if how.platform or not has_image(engine, base):
            run_task(env, f"Pulling {base}", [engine, "pull", *options, base])
        # A killed build leaves a container that is named after its base. This makes the name ours.
        ask([engine, "tag", base, _base_alias(env)])
        base = _base_alias(env)
        options += ["--isolation", "chroot", "--pull-never"]
    for name, path in secrets.items():
        options += ["--secret", f"id={name},src={os.path.relpath(path, context)}"]
    if engine != "docker":
        options += ["--layers=false", "--force-rm"]  # layers would outlast `down`
    command = [engine, "build", *options, "--build-arg", f"BASE={base}", "--tag", image]
    try:
        run_task(
            env,
            f"Building the image with {engine}",
            [*command, "--file", "Containerfile", "."],
            cwd=context,
            variables=os.environ | {"TMPDIR": str(env.scratch), "DOCKER_BUILDKIT": "1"},
        )
    finally:
        remove_build_remains(env, engine)


def remove_build_remains(env: Environment, engine: Engine) -> None:
    if engine != "buildah":
        return
    for name in containers(env, engine):
        if name.startswith(f"{stem(env)}-base-"):
            ask([engine, "rm", name])
    remove_image(engine, _base_alias(env))


def containers(env: Environment, engine: Engine) -> list[str]:
    """This environment's, running or not."""
    listing = (
        ["containers", "--format", "{{.ContainerName}}"]
        if engine == "buildah"
        else ["ps", "--all", "--format", "{{.Names}}"]
    )
    return [name for name in ask([engine, *listing]).stdout.split() if name.startswith(stem(env))]


def has_image(engine: Engine, image: str) -> bool:
    found = ask([engine, "inspect", "--type", "image", image], check=False)
    if found.returncode and not _ABSENT.search(found.stderr):
        raise DeployFailed(f"{engine} cannot look up {image}:\n{found.stderr.strip()}")
    return found.returncode == 0


def remove_image(engine: Engine, image: str) -> None:
    if has_image(engine, image):
        ask([engine, "rmi", image])


def _base_alias(env: Environment) -> str:
    return f"localhost/{stem(env)}-base"
