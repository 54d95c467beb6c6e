"""Deployments that the first release made, upgraded by today's command and then taken back."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from outlast.deploy import processes
from outlast.testing import ScriptedProvider
from tests.deploy import engine_stand_in
from tests.deploy.project import InProcess, Project, say_instructions

pytestmark = pytest.mark.timeout(600)

# Accepts and records everything. With a script kubectl.migrate, a rollout runs that and then fails.
KUBECTL = """#!/bin/sh
echo "$@" >> "$0.calls"
case "$*" in
    *--output=json*) echo '{"items": []}' ;;
    *" rollout "*) [ ! -e "$0.migrate" ] || { sh "$0.migrate"; exit 1; } ;;
    *) cat > /dev/null ;;
esac
"""


def released(project, release, *words, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "outlast", *words],
        cwd=project.folder,
        env=os.environ | project.variables | release.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done


def named_backup(said):
    backup = Path(re.search(r"use the backup (.*)\n", said)[1])
    assert backup.stat().st_mode & 0o077 == 0
    return backup


def choice(database):
    return database if database.startswith("postgresql://") else "sqlite"


@contextmanager
def with_stand_ins(tmp_path):
    engine_stand_in.install(tmp_path / "bin", "docker")
    (tmp_path / "bin/kubectl").write_text(KUBECTL)
    (tmp_path / "bin/kubectl").chmod(0o755)
    with InProcess(tmp_path, mode="container") as project:
        project.variables["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        project.variables["OUTLAST_ENGINE"] = "docker"
        yield project


def test_code_is_upgraded_refuses_to_roll_back_and_goes_back_by_its_backup(
    release, database, tmp_path
):
    with ScriptedProvider(say_instructions) as provider, Project(tmp_path) as shop:
        shop.use(provider)
        shop.write_agent("old")
        released(shop, release, "provision", "--database", choice(database))
        released(shop, release, "deploy")
        turn = json.loads(released(shop, release, "invoke", "--json", "Hi").stdout)

        shop.write_agent("new")
        said = shop("deploy").stderr
        assert said.index("Stopping") < said.index("Backing up") < said.index("Starting")
        later = json.loads(shop("invoke", "--json", "Again").stdout)
        assert (later["output_text"], later["conversation"]) == ("new", turn["conversation"])

        host = processes.marked(shop.env.mark("host"))
        backup = named_backup(shop("rollback", status=2).stderr)
        assert "Upgrade Outlast" in released(shop, release, "rollback", status=2).stderr
        assert processes.marked(shop.env.mark("host")) == host

        assert "stop" in shop("db", "restore", str(backup), "--force", status=2).stderr
        for step in re.findall(r"\d\. Run `outlast (.*)`", shop("rollback", status=2).stderr):
            shop(*shlex.split(step.replace("restore", "restore --force", 1)))
        assert json.loads(shop("invoke", "--json", "--new", "Hi").stdout)["output_text"] == "old"
        listed = shop("responses", "list").stdout
        assert turn["id"] in listed
        assert later["id"] not in listed


def test_a_container_that_fails_is_rolled_back_only_until_the_database_is_migrated(
    release, database, tmp_path
):
    with with_stand_ins(tmp_path) as shop:
        released(shop, release, "provision", "--database", choice(database))
        released(shop, release, "deploy")
        shop.write_agent("BROKEN")
        said = shop("deploy", status=1).stderr
        assert "Backing up" in said
        assert "Rolled back" in said

        # The stand-in runs no host, so the migration is done in its name as the container starts.
        file = database if choice(database) == database else shop.env.data / "outlast.db"
        docker = tmp_path / "bin/docker"
        engine = docker.rename(docker.with_name("engine"))
        migrate = shlex.join(
            [sys.executable, "-m", "outlast", "db", "migrate", f"--database={file}"]
        )
        docker.write_text(f'#!/bin/sh\n[ "$2" != --detach ] || {migrate}\nexec {engine} "$@"\n')
        docker.chmod(0o755)
        said = shop("deploy", status=1).stderr
        assert "Nothing was rolled back" in said
        assert said.count("Starting release") == 1
        backup = named_backup(said)
        assert named_backup(shop("rollback", status=2).stderr) == backup

        shop.write_agent("mended")
        assert "Backing up" not in shop("deploy").stderr
        assert shop.show()["status"] == "ready"


def test_kubernetes_gets_a_backup_and_no_older_pods_after_a_migration(
    release, postgres_url, tmp_path
):
    with with_stand_ins(tmp_path) as shop:
        released(shop, release, "provision", "--database", postgres_url)
        cluster = ("--target=kubernetes", "--context=ours", "--namespace=shops")
        released(shop, release, "deploy", *cluster, "--image=shop:1")
        (tmp_path / "bin/kubectl.migrate").write_text(
            f"{sys.executable} -m outlast db migrate --database {postgres_url}"
        )
        said = shop("deploy", "--image=shop:2", status=1).stderr
        assert said.count("Starting release") == 1
        backup = named_backup(said)

        (tmp_path / "bin/kubectl.migrate").unlink()
        shop("deploy", "--image=shop:2")
        calls = (tmp_path / "bin/kubectl.calls").read_text()
        assert named_backup(shop("rollback", status=2).stderr) == backup
        assert (tmp_path / "bin/kubectl.calls").read_text() == calls


@pytest.mark.parametrize("command", ["provision", "keys list", "db migrate"])
def test_other_commands_that_migrate_a_deployment_back_it_up_first(release, tmp_path, command):
    shop = InProcess(tmp_path)
    released(shop, release, "provision")
    assert "Backing up" in shop(*command.split()).stderr
    assert "Backing up" not in shop(*command.split()).stderr
    [backup] = (shop.env.data / "backups").iterdir()
    shop("db", "restore", str(backup), "--force")
    assert "key_" in released(shop, release, "keys", "list").stdout


def test_a_database_that_was_migrated_by_hand_has_no_way_back(release, postgres_url, tmp_path):
    with with_stand_ins(tmp_path) as shop:
        released(shop, release, "provision", "--database", postgres_url)
        released(shop, release, "deploy")
        shop("db", "migrate", "--database", postgres_url)
        shop("deploy")
        assert "there is none" in shop("rollback", status=2).stderr
