import json
import os
import sys
from contextlib import ExitStack

from outlast.deploy.processes import marked
from outlast.deploy.state import Cluster, Launch
from outlast.testing import Gate, HostProcess, ScriptedProvider, wait_until

KUBERNETES = ("deploy", "--target=kubernetes", "--context=none", "--namespace=shops")
# As `kubectl port-forward` does, it picks a port and says which. That leads to POD_PORT.
KUBECTL = """
import asyncio, os, sys

async def pump(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def forward(reader, writer):
    from_pod, to_pod = await asyncio.open_connection("127.0.0.1", os.environ["POD_PORT"])
    await asyncio.gather(pump(reader, to_pod), pump(from_pod, writer), return_exceptions=True)

async def main():
    server = await asyncio.start_server(forward, "127.0.0.1", 0)
    print(f"Forwarding from 127.0.0.1:{server.sockets[0].getsockname()[1]} -> 8088", flush=True)
    await server.serve_forever()

assert sys.argv[1:4] == ["--context=ours", "--namespace=shops", "port-forward"]
assert sys.argv[-2:] == ["deployment/shop", ":8088"]
asyncio.run(main())
"""


def test_a_dry_run_prints_the_objects_without_secrets_and_records_nothing(project):
    project.write_dotenv(OPENAI_API_KEY="sk-s3cret", OUTLAST_GRACE_S=20)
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


def test_each_command_has_a_tunnel_that_ends_with_it_and_all_share_the_saved_turn(
    project, tmp_path
):
    project("provision")
    env = project.env
    env.state.cluster = cluster = Cluster("ours", "shops", 2)
    env.state.live = Launch("0" * 12, env.state.settings, cluster)
    env.save()
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(f"#!{sys.executable}{KUBECTL}")
    kubectl.chmod(0o755)
    gates = {"one": Gate(), "two": Gate()}

    with ExitStack() as exits:
        provider = exits.enter_context(ScriptedProvider([[gates[word], word] for word in gates]))
        pod = exits.enter_context(HostProcess(project.folder, env=provider.env))
        path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        project.variables |= {"PATH": path, "POD_PORT": str(pod.port)}

        def start(*words):
            command = exits.enter_context(project.start(*words))
            exits.callback(command.kill)
            return command

        invoking = {}
        for word, gate in gates.items():
            invoking[word] = start("invoke", "--new", word)
            gate.wait_until_reached()
        for word, gate in gates.items():
            gate.open()
            assert invoking[word].communicate() == (f"{word}\n", "")
        assert start("responses", "show").communicate()[0] in ("one\n", "two\n")

    wait_until(lambda: not marked(str(kubectl)))
