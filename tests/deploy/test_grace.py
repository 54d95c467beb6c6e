"""Whatever stops a host waits for as long as that host's grace period takes."""

import json

from outlast import Agent, Host, Settings
from outlast.deploy import profile
from outlast.deploy.state import Release
from tests.deploy import engine_stand_in
from tests.deploy.project import InProcess


def test_an_engine_waits_for_the_grace(tmp_path):
    engine_stand_in.install(tmp_path / "bin", "docker")
    with InProcess(tmp_path, mode="container") as project:
        project.variables["PATH"] = str(tmp_path / "bin")
        project.write_dotenv(OUTLAST_GRACE_S=120)
        project("deploy")
        assert json.loads(project("logs").stdout)["message"] == "the container's last words"
        project("down", "--force")
    calls = engine_stand_in.load(tmp_path / "bin")["calls"]
    assert any("--stop-timeout=135" in call for call in calls)
    assert [call[2:4] for call in calls if call[1] == "stop"] == [["-t", "135"]]


def test_a_pod_is_given_the_grace(project):
    project.write_dotenv(OUTLAST_GRACE_S=120)
    printed = project("deploy", "--target=kubernetes", "--context=no", "--image=a:1", "--dry-run")
    [deployment] = [o for o in json.loads(printed.stdout)["items"] if o["kind"] == "Deployment"]
    assert deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] == 140


def test_a_grace_that_is_set_in_code_counts_too(project):
    project("provision")
    host = Host([Agent("shop", model="openai-chat:any")], settings=Settings(grace_s=300))
    found = profile.find(f"noise\n{profile.line(host)}\nThe agents load.")
    release = Release("0" * 12, 0, [], 120, profile=found)
    assert profile.drain_s(release, project.env.state.settings) == 315
