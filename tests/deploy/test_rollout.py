"""When and to what a deployment switches. The engine's stand-in makes releases cheap."""

import os
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from outlast.deploy import rollout
from tests.deploy import engine_stand_in
from tests.deploy.project import InProcess


class Killed(BaseException):
    """Nothing handles it, so it leaves the record as SIGKILL would."""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("rollout")
    engine_stand_in.install(tmp_path / "bin", "docker")
    with InProcess(tmp_path, mode="container") as project:
        project.variables["PATH"] = str(tmp_path / "bin")
        project("deploy")
        yield project


def deploy(shop, label):
    shop.write_agent(label)
    shop("deploy")
    return shop.env.state.live.release


def kill_after_the_switch(shop, command, monkeypatch):
    def switch_and_die(*arguments, switch=rollout._switch):
        switch(*arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(rollout, "_switch", switch_and_die)
        shop(command)


def test_a_busy_port_or_a_lost_database_is_found_before_the_host_is_stopped(shop):
    env = shop.env
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        env.state.settings = replace(env.state.settings, port=port)  # free when it was provisioned
        env.save()
        said = shop("deploy", status=1).stderr
    assert f"Cannot listen on 127.0.0.1:{port}" in said
    shop("provision", "--port", env.state.live.settings.port)

    (shop.env.data / "outlast.db").unlink()
    said += shop("deploy", "--restart", status=2).stderr
    assert "Restore a backup" in said
    assert "Stopping" not in said
    assert shop.show()["status"] == "ready"
    shop("provision")


def test_the_host_of_a_moved_project_is_started_again_with_the_new_paths(shop):
    shop.folder = shop.folder.rename(shop.folder.with_name("moved"))
    assert "has moved" in shop("doctor", status=1).stdout
    assert shop.show()["status"] == "not ready"
    shop("deploy", "--restart")
    assert shop.show()["status"] == "ready"


@pytest.mark.parametrize("killed", ["deploy", "rollback"])
def test_rollback_after_a_kill_goes_back_exactly_one_release(shop, monkeypatch, killed):
    first, second = shop.env.state.live.release, deploy(shop, f"before the {killed}")
    shop.write_agent("three")
    kill_after_the_switch(shop, killed, monkeypatch)
    for _ in range(2):
        shop("rollback")
        shown = shop.show()
        assert shown["release"] == (second if killed == "deploy" else first)
        assert shown["status"] == "ready"


def test_workspaces_that_would_be_deleted_with_the_release_are_refused(project):
    (project.folder / "agent.py").write_text(
        "from outlast import Agent\nagent = Agent('shop', model='openai-chat:any', workspace=True)"
    )
    check = subprocess.run(
        [sys.executable, "-m", "outlast.deploy.check", "."],
        cwd=project.folder,
        env=os.environ | {"OUTLAST_WORKSPACES": "notes"},
        capture_output=True,
        text=True,
    )
    assert check.returncode == 1
    assert "inside the release" in check.stdout
