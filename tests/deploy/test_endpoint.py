import pytest
import typer

from outlast.cli.database import choose_database
from outlast.cli.endpoint import Endpoint, resolve
from outlast.deploy.environment import Environment
from outlast.deploy.state import Launch, Settings, State

LOCAL, OTHER = "http://127.0.0.1:8088/v1", "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def deployed(project, monkeypatch):
    for name in ("API_KEY", "DATABASE", "ENDPOINT", "ENV", "PORT"):
        monkeypatch.delenv(f"OUTLAST_{name}", raising=False)
    for name, port in (("default", 1), ("staging", 2), ("idle", None)):
        env = Environment(project.folder, name)
        env.folder.mkdir(parents=True)
        waiting = Settings("0.0.0.0", 3, None, {})  # provisioned since, and not yet in force
        env.state = State(id="0" * 12, name="a", folder="", api_key=name, settings=waiting)
        env.state.live = port and Launch("0" * 12, Settings("0.0.0.0", port, None, {}))
        env.save()
    (project.folder / "sub").mkdir()
    monkeypatch.chdir(project.folder / "sub")


def test_in_a_project_commands_find_the_deployment_and_its_key(monkeypatch):
    staging = Endpoint("http://127.0.0.1:2/v1", "staging")
    assert resolve(None, None, False) == Endpoint("http://127.0.0.1:1/v1", "default")
    monkeypatch.setenv("OUTLAST_ENV", "staging")
    assert resolve(None, None, False) == staging
    monkeypatch.setenv("OUTLAST_ENDPOINT", OTHER)
    assert resolve(None, None, False) == Endpoint(OTHER)
    assert resolve(None, None, False, "staging") == staging


def test_in_a_project_keys_and_db_find_the_deployments_database(project, monkeypatch):
    def database_of(name):
        return str(Environment(project.folder, name).data / "outlast.db")

    assert choose_database(None, None) == database_of("default")
    assert choose_database("mine.db", None) == "mine.db"
    project.env.record.unlink()
    assert choose_database(None, None) == "outlast.db"
    monkeypatch.setenv("OUTLAST_ENV", "staging")
    assert choose_database(None, None) == database_of("staging")
    monkeypatch.setenv("OUTLAST_DATABASE", "shell.db")
    assert choose_database(None, None) == "shell.db"
    assert choose_database(None, "idle") == database_of("idle")
    for unclear in [("mine.db", "staging"), (None, "typo")]:
        with pytest.raises(typer.Exit):
            choose_database(*unclear)


def test_the_deployments_key_goes_nowhere_else():
    assert resolve(None, None, True) == Endpoint(LOCAL)
    assert resolve(OTHER, None, False) == Endpoint(OTHER)


def test_a_project_that_is_not_deployed_means_outlast_run(project):
    env = project.env
    env.state.live = None
    env.save()
    assert resolve(None, None, False) == Endpoint(LOCAL)
    env.record.unlink()
    assert resolve(None, None, False) == Endpoint(LOCAL)


@pytest.mark.parametrize(("local", "env"), [(False, "idle"), (False, "typo"), (True, "staging")])
def test_a_named_environment_is_never_replaced_by_another_server(local, env):
    with pytest.raises(typer.Exit):
        resolve(None, None, local, env)


def test_a_folder_that_cannot_be_read_is_an_error_and_no_traceback(project):
    (project.folder / "sub").rmdir()
    with pytest.raises(typer.Exit):
        resolve(None, None, False)
