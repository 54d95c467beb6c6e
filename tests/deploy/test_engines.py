"""The command lines for docker and podman, against a stand-in that records them."""

import json
import os

import pytest

from outlast.deploy import container, engines
from outlast.deploy.errors import DeployError
from outlast.deploy.state import Settings
from tests.deploy import engine_stand_in
from tests.deploy.project import InProcess


def calls(folder, verb):
    return [call for call in engine_stand_in.load(folder)["calls"] if call[1] == verb]


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_an_image_is_built_run_rolled_back_and_removed(tmp_path, engine):
    programs = tmp_path / "bin"
    engine_stand_in.install(programs, engine)
    with InProcess(tmp_path, mode="container") as project:
        project.variables |= {"PATH": str(programs), "OPENAI_API_KEY": "sk-s3cret"}
        project("deploy", "--base", "example/base:1")
        shown = project.show()
        assert (shown["status"], shown["engine"]) == ("ready", engine)

        [build], [check, run] = calls(programs, "build"), calls(programs, "run")
        assert "BASE=example/base:1" in build
        assert "outlast.deploy.check" in check
        assert {
            "--restart=always",
            "--stop-timeout=35",
            "--cap-drop=ALL",
            f"--volume={project.env.data}:/data:z",
            f"--publish=127.0.0.1:{project.env.state.settings.port}:8088",
            shown["image"],
        } <= set(run)
        context = project.env.releases / shown["release"]
        assert project.env.mark("host") not in run
        assert "\nUSER 10001:10001\n" in (context / "Containerfile").read_text()
        assert "s3cret" not in str(engine_stand_in.load(programs)["calls"])
        assert "s3cret" in (project.env.run / "host" / "variables").read_text()

        project.write_agent("BROKEN")
        said = project("deploy", status=1).stderr
        assert "the container's last words" in said
        assert f"Rolled back: release {shown['release']}" in said
        assert list(engine_stand_in.load(programs)["images"]) == [shown["image"]]

        (programs / "refuse-rmi").touch()
        assert "Not everything is gone" in project("down", "--force", status=1).stderr
        (programs / "refuse-rmi").unlink()
        project("down", "--force")
    left = engine_stand_in.load(programs)
    assert (left["images"], left["containers"]) == ({}, {})


def test_a_client_without_its_daemon_is_passed_over(tmp_path, monkeypatch):
    engine_stand_in.install(tmp_path / "a", "docker")
    engine_stand_in.install(tmp_path / "b", "podman")
    (tmp_path / "a" / "refuse-info").touch()
    monkeypatch.setenv("PATH", f"{tmp_path / 'a'}{os.pathsep}{tmp_path / 'b'}")
    assert engines.choose(None) == "podman"
    with pytest.raises(DeployError, match="`docker info` fails"):
        engines.choose("docker")


def test_addresses_on_loopback_are_noticed():
    values = {
        "A": "http://localhost:11434/v1",
        "B": "127.0.0.1:1",
        "C": "https://localhost.example",
    }
    settings = Settings("127.0.0.1", 1, "postgresql://me@[::1]/db", values)
    assert container.on_loopback(settings) == ["A", "B", "the database's URL"]


@pytest.mark.parametrize(
    ("engine", "report", "options"),
    [
        ("docker", {"SecurityOptions": ["name=seccomp,profile=builtin"]}, ["--user=1001:1002"]),
        ("docker", {"SecurityOptions": ["name=rootless", "name=cgroupns"]}, ["--user=0:0"]),
        ("docker", {"SecurityOptions": ["name=userns"]}, ["--user=1001:1002", "--userns=host"]),
        ("podman", {"host": {"security": {"rootless": False}}}, ["--user=1001:1002"]),
        *(
            (
                name,
                {"host": {"security": {"rootless": True}}},
                ["--user=1001:1002", "--userns=keep-id"],
            )
            for name in ("podman", "docker")
        ),
    ],
)
def test_a_container_runs_as_whoever_stands_for_the_deployer_in_it(
    tmp_path, monkeypatch, engine, report, options
):
    engine_stand_in.install(tmp_path, engine)
    (tmp_path / "info.json").write_text(json.dumps(report))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    monkeypatch.setattr(os, "getegid", lambda: 1002)
    assert engines.user_options(engine) == options
