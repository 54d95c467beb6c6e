"""Stopping, starting and listing releases. The engine's stand-in makes releases cheap."""

import json

import pytest

from outlast.deploy.probes import status_of
from tests.deploy import engine_stand_in
from tests.deploy.project import InProcess
from tests.deploy.wizard_rules import wizard_rules


@pytest.fixture
def shop(tmp_path):
    engine_stand_in.install(tmp_path / "bin", "docker")
    with InProcess(tmp_path, mode="container") as project:
        project.variables["PATH"] = str(tmp_path / "bin")
        project.write_dotenv(OPENAI_API_KEY="kept")
        yield project


def deploy(shop, label):
    shop.write_agent(label)
    shop("deploy")
    return shop.env.state.live.release


def listed(shop):
    return [(row["id"], row["status"]) for row in json.loads(shop("releases", "--json").stdout)]


def test_a_stopped_deployment_says_how_to_start_and_starts_what_was_live(shop):
    assert listed(shop) == []
    assert "outlast deploy" in shop("start", status=2).stderr
    good, bad = deploy(shop, "good"), deploy(shop, "bad")
    assert listed(shop) == [(bad, "live"), (good, "previous")]
    settings = shop.env.state.settings

    for _ in range(2):
        shop("stop")
    assert status_of(settings) is None
    assert shop.show()["status"] == "stopped"
    assert "last words" in shop("logs").stdout
    for *words, status in (["show", 0], ["doctor", 1], ["invoke", "Hi", 2], ["show", "--pid", 2]):
        assert "`outlast start`" in shop(*words, status=status).output

    for _ in range(2):
        assert f"`outlast start` starts release {good}" in shop("rollback").stderr
    assert status_of(settings) is None

    (shop.folder / ".env").unlink()
    shop("start")
    assert "running already" in shop("start").stderr
    assert status_of(settings) == 200
    assert shop.env.state.live.settings.variables["OPENAI_API_KEY"] == "kept"
    assert listed(shop) == [(good, "live"), (bad, "rolled back")]
    assert shop("releases").stdout.splitlines()[1].startswith(f"{good}  live ")


def test_no_host_starts_on_a_file_that_was_copied_until_the_copy_is_given_up(shop, postgres_url):
    deploy(shop, "good")
    shop("stop")
    shop("db", "copy", postgres_url)
    shop("provision")
    for command in (["start"], ["deploy"], ["deploy", "--restart"]):
        assert "has been copied" in shop(*command, status=2).stderr
    shop("provision", "--database", "sqlite")
    shop("start")


def test_a_release_that_was_rolled_back_does_not_come_back_unannounced(shop):
    good, bad = deploy(shop, "good"), deploy(shop, "bad")
    shop("rollback")
    with shop.terminal("deploy") as terminal:
        assert terminal.drive(wizard_rules()) == 1
    assert shop.show()["release"] == good

    assert "`outlast stop` would keep it" in shop("down", "--force").stderr
    assert f"release {bad} was rolled back" in shop("deploy").stderr
    assert listed(shop) == [(bad, "live")]
    assert "rolled back" not in shop("deploy", "--restart").stderr

    worse = deploy(shop, "worse")
    shop("rollback")
    assert f"release {worse} was rolled back" in shop("deploy", "--base=another").stderr
