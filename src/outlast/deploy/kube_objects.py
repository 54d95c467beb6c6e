"""The Kubernetes objects that run a release."""

import base64
import hmac
import math
from typing import Any

from outlast.deploy.image import PORT, USER_ID
from outlast.deploy.profile import drain_s
from outlast.deploy.state import Launch, State
from outlast.deploy.variables import default_public_url

Object = dict[str, Any]

INSTANCE = "app.kubernetes.io/instance"
UNROUTING_S = 5  # a pod keeps serving while the Service stops sending to it


def objects(
    state: State, launch: Launch, image: str, timeout_s: float, *, hide_secrets: bool = False
) -> list[Object]:
    assert launch.cluster
    selector = {"app.kubernetes.io/name": state.name, INSTANCE: instance(state)}
    labels = selector | {"app.kubernetes.io/managed-by": "outlast"}
    metadata = {"name": state.name, "namespace": launch.cluster.namespace, "labels": labels}
    values = _secret_values(launch)
    if hide_secrets:
        values = dict.fromkeys(values, "(hidden)")
    data = {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}
    secret = secret_name(state, launch)
    service_url = f"http://{state.name}.{launch.cluster.namespace}.svc"
    plain = default_public_url(launch.settings, service_url)
    release = state.releases.get(launch.release)  # a dry run records none
    stop_s = drain_s(release, launch.settings)
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata | {"name": secret},
            "immutable": True,
            **({"stringData": values} if hide_secrets else {"data": data}),
        },
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {
                "replicas": launch.cluster.replicas,
                "selector": {"matchLabels": selector},
                "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
                "progressDeadlineSeconds": math.ceil(timeout_s),
                "revisionHistoryLimit": 2,
                "template": {
                    "metadata": {"labels": labels | {"app.kubernetes.io/version": launch.release}},
                    "spec": _pod(image, secret, plain, selector, timeout_s, stop_s),
                },
            },
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {
                "selector": selector,
                "ports": [{"name": "http", "port": 80, "targetPort": "http"}],
            },
        },
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": metadata,
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": selector}},
        },
    ]


def instance(state: State) -> str:
    return f"outlast-{state.id}"


def secret_name(state: State, launch: Launch) -> str:
    """Other values get another name, so pods roll when they change and old pods keep theirs."""
    values = repr(sorted(_secret_values(launch).items())).encode()
    return f"{state.name}-{hmac.digest(state.api_key.encode(), values, 'sha256').hex()[:10]}"


def _secret_values(launch: Launch) -> dict[str, str]:
    return launch.settings.variables | {"OUTLAST_DATABASE": launch.settings.postgres_url or ""}


def _pod(
    image: str,
    secret: str,
    plain: dict[str, str],
    selector: dict[str, str],
    timeout_s: float,
    stop_s: int,
) -> Object:
    readiness = {"httpGet": {"path": "/readiness", "port": "http"}, "timeoutSeconds": 5}
    scratch = {"cache": "/cache", "tmp": "/tmp"}
    host = {
        "name": "host",
        "image": image,
        "ports": [{"name": "http", "containerPort": PORT}],
        "env": [{"name": name, "value": value} for name, value in plain.items()],
        "envFrom": [{"secretRef": {"name": secret}}],
        "startupProbe": readiness
        | {"periodSeconds": 2, "failureThreshold": math.ceil(timeout_s / 2)},
        "readinessProbe": readiness | {"periodSeconds": 5},
        # Not /readiness: a restart does nothing for a database that is away.
        "livenessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 10},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(UNROUTING_S)]}}},
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in scratch.items()],
    }
    return {
        "containers": [host],
        "volumes": [{"name": name, "emptyDir": {}} for name in scratch],
        "terminationGracePeriodSeconds": UNROUTING_S + stop_s,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named outlast would set OUTLAST_PORT
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER_ID,
            "fsGroup": USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": selector},
            }
        ],
    }
