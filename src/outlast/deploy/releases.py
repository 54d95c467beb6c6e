"""Builds releases and removes them. A release is named after its contents, and never changes."""

import hashlib
import sys
import time
from dataclasses import dataclass

from outlast.deploy import bundle, code, engines, image
from outlast.deploy.bundle import Bundle
from outlast.deploy.container import BuildahTarget
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError
from outlast.deploy.files import remove_tree
from outlast.deploy.manifest import Manifest
from outlast.deploy.processes import run_task
from outlast.deploy.state import Cluster, Release
from outlast.deploy.supervisor import Supervisor
from outlast.deploy.target import Progress
from outlast.store.migrations import FORMAT


@dataclass(frozen=True)
class Plan:
    release: Release
    manifest: Manifest
    bundle: Bundle | None = None


def plan(env: Environment, manifest: Manifest, cluster: Cluster | None) -> Plan:
    """Pack the project as it is now, in the scratch folder."""
    remove_tree(env.scratch)
    folder = env.scratch / "release"
    folder.mkdir(parents=True)
    packed = bundle.gather(
        manifest, folder, postgres=bool(cluster or env.state.settings.postgres_url)
    )
    timeout_s = manifest.deploy.ready_timeout_s
    release = Release("", int(time.time()), packed.extras, timeout_s, database_format=FORMAT)
    # Docker and podman restart a container after a reboot, when there is no door.
    is_code = manifest.deploy.mode == "code"
    release.hands_over = not cluster and (is_code or manifest.container.engine == "buildah")
    if is_code and not cluster:
        release.id = packed.release_id(sys.base_prefix, sys.version)
        return Plan(release, manifest, packed)
    if cluster and packed.uses_workspaces:
        raise DeployError(
            "An agent has a workspace, and the Kubernetes target has no shared volume for it. "
            "Deploy it on one machine, or add a volume to what --dry-run prints for an --image."
        )
    (folder / "Containerfile").write_text(image.containerfile(packed, manifest.container.base))
    release.engine = manifest.container.engine
    registry = cluster.registry if cluster else "localhost"
    # Each engine has its own images, but a registry's are the same whichever pushed them.
    kept_by = registry if cluster else release.engine
    release.id = packed.release_id(repr((kept_by, manifest.container.platform)))
    release.image = f"{registry}/{env.state.name if cluster else engines.stem(env)}:{release.id}"
    return Plan(release, manifest, packed)


def plan_existing(manifest: Manifest, name: str) -> Plan:
    """An image that was built elsewhere, and that is therefore not ours to remove."""
    timeout_s = manifest.deploy.ready_timeout_s
    release_id = hashlib.sha256(f"{name} {timeout_s}".encode()).hexdigest()[:12]
    release = Release(release_id, int(time.time()), ["postgres"], timeout_s, name, built=True)
    release.database_format = FORMAT  # nothing says, so it is taken to hold this Outlast
    return Plan(release, manifest)


def build(env: Environment, planned: Plan, progress: Progress, *, push: bool) -> None:
    release, known = planned.release, env.state.releases.get(planned.release.id)
    if known and known.built and (not planned.bundle or is_present(env, known)):
        known.hands_over = release.hands_over  # an older Outlast drops what it does not know
        progress(f"Release {release.id} is built already")
        return
    env.state.releases[release.id] = release
    env.save()
    if not planned.bundle:
        return

    folder = env.releases / release.id
    remove_tree(folder)
    env.releases.mkdir(exist_ok=True)
    planned.bundle.folder.rename(folder)
    extras = f", with outlast[{','.join(release.extras)}]" if release.extras else ""
    if release.image and release.engine:
        progress(f"Building release {release.id} with {release.engine}{extras}")
        image.build(env, planned.manifest.container, folder, release.image)
        if push:
            progress(f"Pushing {release.image}")
            run_task(env, "Pushing the image", [release.engine, "push", release.image])
    else:
        progress(f"Building release {release.id}{extras}")
        code.build(env, folder, planned.bundle.install)
    release.built = True
    env.save()


def is_present(env: Environment, release: Release) -> bool:
    if release.image:
        return not release.engine or engines.has_image(release.engine, release.image)
    return (env.releases / release.id / "venv" / "bin" / "python").exists()


def remove(env: Environment, release: Release) -> None:
    release.built = False
    env.save()
    if release.engine == "buildah":
        BuildahTarget(env).remove_leftovers()
    if release.image and release.engine:
        engines.remove_build_remains(env, release.engine)
        engines.remove_image(release.engine, release.image)
    remove_tree(env.releases / release.id)
    del env.state.releases[release.id]
    env.save()


def prune(env: Environment) -> None:
    """Keep the live release, the one before it, and any whose host has yet to leave."""
    state = env.state
    kept = {state.live and state.live.release, state.previous, *Supervisor(env).releases_in_use()}
    for release in list(state.releases.values()):
        if release.id not in kept:
            remove(env, release)
    remove_tree(env.scratch)
