import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from outlast.deploy import files, processes
from tests.deploy.wizard_rules import wizard_rules


@pytest.fixture
def provisioned(project):
    project.write_dotenv(OPENAI_API_KEY="sk-s3cret")
    project("provision")
    return project


def test_down_names_what_it_removes_and_asks(provisioned):
    assert "--force" in provisioned("down", "--purge", status=2).stderr
    with provisioned.terminal("down", "--purge") as terminal:
        assert terminal.drive(wizard_rules(remove=False)) == 1
    assert "default/data" in terminal.tail.replace("\n", "")
    assert (provisioned.env.data / "outlast.db").exists()
    with provisioned.terminal("down", "--purge") as terminal:
        assert terminal.drive(wizard_rules()) == 0
    assert not (provisioned.folder / ".outlast").exists()
    assert "nothing to remove" in provisioned("down", "--purge").stderr


def test_without_purge_the_data_stays_and_the_providers_key_goes(provisioned):
    provisioned("down", "--force")
    assert (provisioned.env.data / "outlast.db").exists()
    assert "s3cret" not in provisioned.env.record.read_text()
    assert provisioned.show()["status"] == "down"


def test_after_down_keys_and_db_stay_with_the_environments_database(provisioned):
    provisioned("down", "--force")
    for words in (["keys", "create"], ["db", "migrate"]):
        assert "the database of 'default'" in provisioned(*words).stderr
    assert not (provisioned.folder / "outlast.db").exists()


def test_keys_and_db_say_when_they_pass_over_a_named_environment(project):
    project("provision", "--env", "prod")
    project("down", "--env", "prod", "--force")
    assert "outlast.db, not the database of prod" in project("db", "migrate").stderr


def test_down_names_the_environments_that_it_leaves(project):
    project("provision", "--env", "prod")
    assert "alone: prod" in project("down", "--force", "--purge").stderr
    assert "alone" not in project("down", "--env", "prod", "--force", "--purge").stderr


def test_what_is_not_on_record_stays_and_is_reported(provisioned):
    mine = provisioned.env.folder / "notes.txt"
    mine.touch()
    assert "notes.txt" in provisioned("down", "--force", "--purge", status=1).stderr
    mine.unlink()
    provisioned("down", "--force", "--purge")
    assert not (provisioned.folder / ".outlast").exists()


@pytest.mark.parametrize(("is_home", "status"), [(True, 2), (False, 1)])
def test_a_link_never_leads_down_into_another_folder(provisioned, tmp_path, is_home, status):
    elsewhere = tmp_path / "elsewhere"
    provisioned.env.data.rename(elsewhere)
    provisioned.env.data.symlink_to(elsewhere)
    if is_home:
        provisioned.variables["HOME"] = str(elsewhere)
    assert str(elsewhere) in provisioned("down", "--force", "--purge", status=status).stderr
    assert (elsewhere / "outlast.db").exists()


def test_root_home_and_system_folders_are_protected(tmp_path):
    for folder in ("/", "/usr", "/etc/ssl", "/var/lib", "/home/anyone", "/tmp", Path.home()):
        assert files.is_protected(Path(folder)), folder
    assert not files.is_protected(tmp_path)
    assert not files.is_protected(Path("/var/lib/shop/.outlast/envs/default"))


def test_a_pid_that_has_passed_to_a_stranger_is_not_signalled(provisioned):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        provisioned.env.run.mkdir()
        (provisioned.env.run / "supervisord.pid").write_text(str(stranger.pid))
        provisioned("down", "--force", "--purge")

        # The same between finding a process and signalling it: one pid, another start time.
        earlier = psutil.Process(stranger.pid)
        earlier._ident = (stranger.pid, 1.0)
        processes.end([earlier], grace_s=1)

        stranger.communicate(b"\n")
    assert stranger.returncode == 0
