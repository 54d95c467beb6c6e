"""A real Kubernetes control plane, in a network namespace that has only loopback.

It has no node, so no container runs. A thread reports pods as ready in a kubelet's place.
"""

import json
import secrets
import shlex
import shutil
import subprocess
import threading
from contextlib import ExitStack, contextmanager

from outlast.testing import wait_until

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl", "ip")
READY = json.dumps(
    {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
)


@contextmanager
def control_plane(folder):
    """Yields a function that runs kubectl. `folder/bin/kubectl` leads to this cluster alone."""
    with ExitStack() as exits:

        def start(*command, **options):
            log = exits.enter_context((folder / "servers.log").open("ab"))
            options = {"stdout": log, "stderr": log, "cwd": folder} | options
            process = exits.enter_context(subprocess.Popen(command, **options))
            exits.callback(process.kill)
            return process

        isolated = "ip link set lo up && echo up && exec sleep infinity"
        holder = start("unshare", "--net", "sh", "-c", isolated, stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"up\n", "a network namespace needs root"
        inside = (shutil.which("nsenter"), f"--net=/proc/{holder.pid}/ns/net")
        wrapper = _write_credentials(folder, inside)

        def kubectl(*words, check=True):
            done = subprocess.run([wrapper, *words], capture_output=True, text=True)
            assert not (check and done.returncode), done.stderr
            return done.stdout

        start(*inside, "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        start(
            *inside,
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.pem",
            "--service-account-signing-key-file=accounts.pem",
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        wait_until(lambda: kubectl("get", "--raw=/readyz", check=False) == "ok", timeout_s=180)
        manager = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        start(*inside, "kube-controller-manager", *manager)

        stopping = threading.Event()
        kubelet = threading.Thread(target=_report_pods_ready, args=(kubectl, stopping))
        kubelet.start()
        exits.callback(kubelet.join)
        exits.callback(stopping.set)
        yield kubectl


def _write_credentials(folder, inside):
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.pem", "2048"], check=True)
    authority = str(folder / "certificates" / "apiserver.crt")
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": authority}
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    own = [f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}/cache"]
    wrapper = folder / "bin" / "kubectl"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nexec {shlex.join([*inside, shutil.which("kubectl"), *own])} "$@"\n'
    )
    wrapper.chmod(0o755)
    return wrapper


def _report_pods_ready(kubectl, stopping):
    """Pods whose image has "broken" in its name never are."""
    while not stopping.wait(0.5):
        for pod in json.loads(kubectl("get", "pods", "--all-namespaces", "-o=json"))["items"]:
            names, image = pod["metadata"], pod["spec"]["containers"][0]["image"]
            if pod["status"]["phase"] == "Pending" and "broken" not in image:
                patch = ("--subresource=status", "--type=merge", "--patch", READY)
                kubectl(
                    "patch", "pod", names["name"], "-n", names["namespace"], *patch, check=False
                )
