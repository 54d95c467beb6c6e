"""Runs a release's image as replicas in a cluster, through kubectl."""

import atexit
import json
import math
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from outlast.deploy import kube_objects, log_lines
from outlast.deploy.environment import Environment
from outlast.deploy.errors import DeployError, DeployFailed
from outlast.deploy.image import PORT
from outlast.deploy.processes import TAIL_LINES, ask, run_task, stream, tail, wait_until
from outlast.deploy.profile import longest_drain_s
from outlast.deploy.state import Cluster, Launch

_KINDS = "deployment,service,poddisruptionbudget,secret"
_FORWARD_S = 20
_FORWARDING = re.compile(r"Forwarding from (127\.0\.0\.1:\d+) ->")


def current_context() -> str:
    context = ask(["kubectl", "config", "current-context"], check=False).stdout.strip()
    if not context:
        raise DeployError("kubectl has no current context. Name one with --context.")
    return context


def namespace_of(context: str) -> str:
    view = ["config", "view", "--minify", f"--context={context}", "--output=jsonpath={..namespace}"]
    return ask(["kubectl", *view]).stdout.strip() or "default"


class KubernetesTarget:
    """Always talks to the recorded context, whichever is current by now."""

    def __init__(self, env: Environment, cluster: Cluster) -> None:
        self._env = env
        self._kubectl = [
            "kubectl",
            f"--context={cluster.context}",
            f"--namespace={cluster.namespace}",
        ]
        self._instance = kube_objects.instance(env.state)
        self._ours = f"--selector={kube_objects.INSTANCE}={self._instance}"

    def refuse_strangers(self) -> None:
        name = self._env.state.name
        same_name = self._get(_KINDS, f"--field-selector=metadata.name={name}")
        for found in same_name:
            owner = found["metadata"].get("labels", {}).get(kube_objects.INSTANCE)
            if owner != self._instance and found["kind"] != "Secret":
                raise DeployError(
                    f"The cluster has a {found['kind']} named {name} that is not this "
                    "environment's. Choose another --namespace or --env."
                )

    def check(self, launch: Launch, timeout_s: float, replay_s: float) -> None:
        """The image does not run before its rollout, so no agent is loaded and none replayed."""
        self.refuse_strangers()
        self._apply(launch, timeout_s, "--dry-run=server")

    def start(self, launch: Launch, timeout_s: float) -> None:
        """A rolling update: an old pod drains only when a new one is ready."""
        assert launch.cluster
        self._apply(launch, timeout_s)
        limit_s = math.ceil(
            (timeout_s + longest_drain_s(self._env.state)) * launch.cluster.replicas
        )
        wait = ["rollout", "status", f"deployment/{self._env.state.name}", f"--timeout={limit_s}s"]
        try:
            purpose = f"Rolling out release {launch.release}"
            run_task(self._env, purpose, [*self._kubectl, *wait], timeout_s=limit_s + 30)
        except DeployFailed as error:
            raise DeployFailed(f"{error}\n{self._diagnosis(launch)}") from None
        in_use = kube_objects.secret_name(self._env.state, launch)
        self._ask("delete", "secret", self._ours, f"--field-selector=metadata.name!={in_use}")

    def stop(self) -> None:
        self._ask("delete", _KINDS, self._ours)
        wait_until(lambda: not self.running(), 2 * longest_drain_s(self._env.state), poll_s=1)

    def scale_to_zero(self) -> None:
        """The other objects stay, and the next `start` brings the pods back."""
        if self._get("deployment", self._ours):
            self._ask("scale", "deployment", self._ours, "--replicas=0")
        wait_until(
            lambda: not self._get("pod", self._ours), 2 * longest_drain_s(self._env.state), poll_s=1
        )
        if left := self._get("pod", self._ours):
            raise DeployFailed(f"{len(left)} pods are still there. Repeat this command.")

    def is_ready(self, launch: Launch) -> bool:
        assert launch.cluster
        ready = [
            found["status"].get("readyReplicas") for found in self._get("deployment", self._ours)
        ]
        return ready == [launch.cluster.replicas]

    def running(self) -> list[str]:
        found = self._get(f"{_KINDS},pod", self._ours)
        return [f"Kubernetes {item['kind']} {item['metadata']['name']}" for item in found]

    def logs(self, lines: int, follow: bool) -> Iterator[str]:
        options = ["--follow", "--max-log-requests=100"] if follow else []
        command = [*self._kubectl, "logs", self._ours, "--prefix", f"--tail={lines}", *options]
        return log_lines.as_json(stream(command), from_pods=True)

    def open_tunnel(self) -> str:
        """A base URL that leads to a pod, for this process alone and for as long as it lives."""
        # cat ends when this process does, however it ends, and takes kubectl with it.
        script = '"$@" </dev/null & cat >/dev/null; kill $!'
        name = f"deployment/{self._env.state.name}"
        forward = [*self._kubectl, "port-forward", "--address=127.0.0.1", name, f":{PORT}"]
        # kubectl goes on to print a line for each connection, which would fill a pipe.
        with NamedTemporaryFile() as output:
            tunnel = subprocess.Popen(
                ["/bin/sh", "-c", script, "sh", *forward],
                stdin=subprocess.PIPE,
                stdout=output,
                start_new_session=True,  # after Ctrl-C a command may still have something to send
            )
            atexit.register(tunnel.communicate)
            said = Path(output.name)
            wait_until(lambda: _FORWARDING.search(tail(said)), _FORWARD_S)
            if found := _FORWARDING.search(tail(said)):
                return f"http://{found[1]}/v1"
        raise DeployFailed(f"kubectl reaches no pod. Try `{self._env.command('doctor')}`.")

    def _apply(self, launch: Launch, timeout_s: float, *options: str) -> None:
        state = self._env.state
        image = state.releases[launch.release].image
        assert image
        items = kube_objects.objects(state, launch, image, timeout_s)
        # On the server's side, or the Secret's values would be copied into an annotation.
        apply = ["apply", "--server-side", "--field-manager=outlast", "--force-conflicts"]
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        ask([*self._kubectl, *apply, *options, "--filename=-"], stdin=listing)

    def _diagnosis(self, launch: Launch) -> str:
        pods = f"{self._ours},app.kubernetes.io/version={launch.release}"
        questions = (["get", "pods", pods], ["logs", pods, "--prefix", f"--tail={TAIL_LINES}"])
        answers = [ask([*self._kubectl, *question], check=False) for question in questions]
        return "".join(answer.stdout + answer.stderr for answer in answers).rstrip()

    def _get(self, kinds: str, selector: str) -> list[dict[str, Any]]:
        return list(json.loads(self._ask("get", kinds, selector, "--output=json"))["items"])

    def _ask(self, *words: str) -> str:
        return ask([*self._kubectl, *words]).stdout
