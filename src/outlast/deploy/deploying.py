"""`outlast deploy`, from its options to a release that serves."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from outlast.deploy import (
    engines,
    kube_objects,
    kubernetes,
    provision,
    releases,
    rollout,
    variables,
)
from outlast.deploy.container import on_loopback
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError
from outlast.deploy.files import remove_tree
from outlast.deploy.manifest import Manifest
from outlast.deploy.state import Cluster, Launch, Settings
from outlast.deploy.target import Progress

DEFAULT_REPLICAS = 2


@dataclass(frozen=True, kw_only=True)
class Destination:
    """What is None stays as it was at the last deploy."""

    kubernetes: bool | None = None
    context: str | None = None
    namespace: str | None = None
    replicas: int | None = None
    registry: str | None = None
    image: str | None = None


def deploy(
    env: Environment,
    manifest: Manifest,
    where: Destination,
    progress: Progress,
    *,
    force: bool = False,
    vet: Callable[[Launch], None] = lambda launch: None,
) -> None:
    """The caller holds the lock. `vet` gets the built release, and may raise to keep it out."""
    state, cluster = env.state, _cluster(env, where)
    _warn(env, manifest, cluster, progress)
    if cluster:  # before it is recorded, so that a cluster out of reach never holds up `down`
        kubernetes.KubernetesTarget(env, cluster).refuse_strangers()
    try:
        progress("Packing the project")
        planned = _plan(env, manifest, cluster, where.image)
        state.cluster = cluster
        releases.build(env, planned, progress, push=bool(cluster))
        launch = Launch(planned.release.id, state.settings, cluster)
        if rollout.is_serving(env, launch):
            progress("Nothing has changed")
        else:
            vet(launch)
            rollout.activate(env, launch, progress, replay=not force)
    finally:
        if not state.switching:
            state.cluster = state.live.cluster if state.live else None
            env.save()
            releases.prune(env)


def restart(env: Environment, progress: Progress) -> None:
    """The live release again, under the settings that are provisioned now."""
    live = env.state.live
    if live is None:
        raise DeployError(f"There is no release to restart. Run `{env.command('deploy')}`.")
    rollout.activate(env, replace(live, settings=env.state.settings), progress)


def preview(env: Environment, manifest: Manifest, where: Destination) -> list[kube_objects.Object]:
    """The objects that `deploy` would apply, without the Secret's values."""
    if not env.exists:  # a record for the occasion, which is not saved
        settings = Settings("0.0.0.0", 0, None, variables.gather(manifest, {}))
        env.state = provision.new_state(env, manifest, settings)
    cluster = _cluster(env, where, offline=True)
    if cluster is None:
        raise DeployError("--dry-run prints Kubernetes objects. Add --target kubernetes.")
    try:
        release = _plan(env, manifest, cluster, where.image, offline=True).release
    finally:
        remove_tree(env.scratch)
    assert release.image
    launch = Launch(release.id, env.state.settings, cluster)
    return kube_objects.objects(
        env.state, launch, release.image, release.ready_timeout_s, hide_secrets=True
    )


def _plan(
    env: Environment,
    manifest: Manifest,
    cluster: Cluster | None,
    image: str | None,
    *,
    offline: bool = False,
) -> releases.Plan:
    if image:
        return releases.plan_existing(manifest, image)
    if cluster and not cluster.registry:
        raise DeployError(
            "The cluster needs an image. Give --registry, such as registry.example.com/team, "
            "to build and push one, or --image for one that exists."
        )
    if (cluster or manifest.deploy.mode == "container") and not offline:
        in_use = next((r.engine for r in env.state.releases.values() if r.engine), None)
        engine = engines.choose(manifest.container.engine or in_use)
        manifest = replace(manifest, container=replace(manifest.container, engine=engine))
    return releases.plan(env, manifest, cluster)


def _cluster(env: Environment, where: Destination, *, offline: bool = False) -> Cluster | None:
    state, known = env.state, env.state.cluster
    cluster = None
    if bool(known) if where.kubernetes is None else where.kubernetes:
        if not (state.settings.postgres_url or offline):
            raise DeployError(
                "Replicas share their turns through PostgreSQL. First run "
                f"`{env.command('provision')} --database postgresql://USER@HOST/DATABASE`."
            )
        known = known or _first_cluster(where, offline)
        cluster = Cluster(
            context=where.context or known.context,
            namespace=where.namespace or known.namespace,
            replicas=where.replicas or known.replicas,
            registry=(where.registry or "").rstrip("/") or known.registry,
        )
    elif where not in (Destination(), Destination(kubernetes=False)):
        raise DeployError(
            "--context, --namespace, --replicas, --registry and --image need --target kubernetes."
        )
    in_use = state.live or state.switching
    if in_use and not offline and _place(cluster) != _place(state.cluster):
        raise DeployError(
            f"'{env.name}' is deployed {_place(state.cluster)}. "
            f"Run `{env.command('down')}` first, or use another --env."
        )
    return cluster


def _first_cluster(where: Destination, offline: bool) -> Cluster:
    try:
        context = where.context or kubernetes.current_context()
        return Cluster(
            context, where.namespace or kubernetes.namespace_of(context), DEFAULT_REPLICAS
        )
    except DeployError:
        if offline:
            return Cluster("", "default", DEFAULT_REPLICAS)
        raise


def _place(cluster: Cluster | None) -> str:
    return f"in {cluster.context}, namespace {cluster.namespace}" if cluster else "on this machine"


def _warn(
    env: Environment, manifest: Manifest, cluster: Cluster | None, progress: Progress
) -> None:
    settings = env.state.settings
    if stale := variables.stale(manifest, settings.variables):
        progress(
            f"Note: {', '.join(stale)} changed since `{env.command('provision')}`. "
            "This release gets the old values. For the new ones, run that and deploy again."
        )
    if cluster and env.state.live:
        progress("Note: on Kubernetes, unfinished workflows are not checked against the new code.")
    if cluster and (local := on_loopback(settings)):
        progress(f"Note: in a pod, the loopback address in {', '.join(local)} is the pod itself.")
