import json
import os
import sys

from outlast.deploy.state import Cluster, Launch
from outlast.deploy.target import port_problem
from outlast.testing import ScriptedProvider, wait_until

KUBERNETES = ("deploy", "--target=kubernetes", "--context=none", "--namespace=shops")


def test_a_dry_run_prints_the_objects_without_secrets_and_records_nothing(project):
    project.write_dotenv(OPENAI_API_KEY="sk-s3cret")
    project.variables["PATH"] = ""

    printed = project(*KUBERNETES, "--registry=example.test/team", "--replicas=3", "--dry-run")

    objects = {item["kind"]: item for item in json.loads(printed.stdout)["items"]}
    assert objects.keys() == {"Secret", "Deployment", "Service", "PodDisruptionBudget"}
    assert objects["Secret"]["stringData"]["OUTLAST_DATABASE"] == "(hidden)"
    assert "s3cret" not in printed.stdout
    deployment = objects["Deployment"]["spec"]
    pod = deployment["template"]["spec"]
    [host] = pod["containers"]
    assert deployment["replicas"] == 3
    assert host["image"].startswith("example.test/team/shop:")
    assert host["envFrom"] == [{"secretRef": {"name": objects["Secret"]["metadata"]["name"]}}]
    assert host["readinessProbe"]["httpGet"]["path"] == "/readiness"
    assert pod["terminationGracePeriodSeconds"] > 30 + 5
    labels = deployment["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"].items() <= labels.items()
    assert not (project.folder / ".outlast").exists()


def test_replicas_are_refused_on_sqlite_and_their_options_elsewhere(project):
    project("provision")
    assert "--database postgresql://" in project(*KUBERNETES, "--image=a:1", status=2).stderr
    assert "--target kubernetes" in project("deploy", "--replicas=2", status=2).stderr
    assert "--target kubernetes" in project("deploy", "--dry-run", status=2).stderr


def test_invoke_reaches_a_cluster_through_a_tunnel_that_ends_with_it(project, tmp_path):
    project("provision")
    env = project.env
    env.state.cluster = cluster = Cluster("ours", "shops", 2)
    env.state.live = Launch("0" * 12, env.state.settings, cluster)
    env.save()
    # This kubectl is a host on the forwarded port.
    (tmp_path / "kubectl").write_text(
        f'#!/bin/sh\necho "$@" >"{tmp_path}/called"\n'
        f'exec "{sys.executable}" -m outlast run --port "${{6%:*}}" '
        "--database .outlast/envs/default/data/outlast.db\n"
    )
    (tmp_path / "kubectl").chmod(0o755)
    project.variables["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"

    with ScriptedProvider(["4"]) as provider:
        project.variables |= provider.env
        with project.start("invoke", "What is 2+2?") as invoking:
            assert invoking.communicate()[0] == "4\n"

    called = (tmp_path / "called").read_text()
    assert called.startswith("--context=ours --namespace=shops port-forward")
    wait_until(lambda: not port_problem(*env.state.settings.address))
