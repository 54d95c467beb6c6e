import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from outlast.deploy import processes
from outlast.testing import Gate, ScriptedProvider, wait_until
from tests.deploy.project import say_instructions
from tests.deploy.test_handover import Shop, check_long_work_survives, steady_requests

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]

BASE = "localhost/outlast-test-base:bookworm"


def buildah(*words):
    return subprocess.check_output(["buildah", *words], text=True)


def storage():
    """What could be this test's: other projects may be using buildah meanwhile."""
    images = buildah("images", "--all", "--format", "{{.Name}} {{.ID}}")
    containers = buildah("containers", "--all", "--format", "{{.ContainerName}}")
    ours = re.compile(r"shop-|<none>|outlast-test-base")
    return {tuple(row.split()) for row in (images + containers).splitlines() if ours.search(row)}


@pytest.fixture
def project(tmp_path):
    if not (shutil.which("buildah") and shutil.which("mmdebstrap") and os.geteuid() == 0):
        pytest.skip("needs root, buildah and mmdebstrap (Debian packages)")
    subprocess.run([Path(__file__).with_name("base-image.sh"), BASE], check=True)
    before = storage()
    with Shop(tmp_path, mode="container") as project:
        project.variables |= {"OUTLAST_ENGINE": "buildah", "OUTLAST_BASE": BASE}
        yield project
    assert storage() == before
    assert project.processes() == []
    assert not (project.folder / ".outlast").exists()


def test_a_container_is_not_root_is_restarted_and_hands_its_turns_on(project):
    gate = Gate()

    def script(request):
        label = say_instructions(request)
        return [gate, label] if label == "one" else label

    with ScriptedProvider(script) as provider:
        project.use(provider)
        project.write_agent("one")
        project("deploy", timeout_s=600)
        host = max(processes.marked(project.env.mark("host")), key=lambda p: len(p.parents()))
        assert host.uids().effective == 10001
        assert "scripted-provider-key" not in buildah("inspect", project.show()["image"])

        host.kill()
        wait_until(lambda: project.show()["status"] == "ready", timeout_s=120)
        started = project("invoke", "--resumable", "--no-wait", "--json", "Take your time")
        gate.wait_until_reached()
        project.write_agent("two")
        project("deploy", timeout_s=600)

        assert "Stopping." in project("logs").stdout
        assert project("responses", "follow", json.loads(started.stdout)["id"]).stdout == "two\n"


def test_a_redeploy_of_a_container_refuses_nothing(project):
    with ScriptedProvider(project.script) as provider:
        project.use(provider, OUTLAST_GRACE_S=120, FLAGS="/data/flags")
        project.write_agent("one")
        project("provision")
        project.flags = project.env.data / "flags"  # where the container sees them too
        project.flags.mkdir()
        project("deploy", timeout_s=600)
        with steady_requests(project):
            project.write_agent("two")
            check_long_work_survives(project, "deploy", "a", "two")
            check_long_work_survives(project, "rollback", "b", "one")


def test_down_sweeps_up_after_a_deploy_that_was_killed_in_mid_build(project):
    with project.start("deploy") as deploying:
        log = project.env.logs / "build.log"
        wait_until(lambda: "Creating virtual environment" in processes.tail(log), timeout_s=300)
        deploying.kill()
    for process in processes.family(processes.marked(project.env.mark("task"))):
        process.kill()
    assert project.env.state.id in buildah("containers")
    project("down", "--force", "--purge")
