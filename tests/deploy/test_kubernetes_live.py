import base64
import json
import os
import shutil

import pytest

from tests.deploy import engine_stand_in
from tests.deploy.cluster import PROGRAMS, control_plane
from tests.deploy.project import Project

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]


def test_a_real_api_server_takes_a_rollout_a_rollback_and_a_teardown(tmp_path, postgres_url):
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        pytest.skip(f"needs {missing} (conda-forge: etcd, kubernetes-server, kubernetes-client)")
    with control_plane(tmp_path) as kubectl, Project(tmp_path) as project:

        def get(kinds):
            return json.loads(kubectl("get", kinds, "-n=shops", "-o=json"))["items"]

        def images():
            return [pod["spec"]["containers"][0]["image"] for pod in get("pods")]

        kubectl("create", "namespace", "shops")
        kubectl("label", "namespace", "shops", "pod-security.kubernetes.io/enforce=restricted")
        engine_stand_in.install(tmp_path / "bin", "docker")
        project.variables["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        project.write_dotenv(OPENAI_API_KEY="sk-first")
        project("provision", "--database", postgres_url)
        first = ("deploy", "--target=kubernetes", "--namespace=shops", "--registry=example.test")

        kubectl("create", "service", "clusterip", "shop", "--tcp=80", "-n=shops")
        assert "not this environment's" in project(*first, status=2).stderr
        kubectl("delete", "service", "shop", "-n=shops")
        kubectl("create", "secret", "generic", "theirs", "-n=shops")

        project(*first, "--replicas=3")
        built = project.show()["image"]
        assert images() == [built] * 3
        assert ["docker", "push", built] in engine_stand_in.load(tmp_path / "bin")["calls"]
        assert len(get("poddisruptionbudgets,services")) == 2
        assert "Nothing has changed" in project("deploy").stderr
        project("doctor")

        project.write_dotenv(OPENAI_API_KEY="sk-second")
        project("provision")
        project("deploy", "--image=example.test/shop:2")
        assert images() == ["example.test/shop:2"] * 3
        [ours] = [secret for secret in get("secrets") if secret["metadata"]["name"] != "theirs"]
        assert base64.b64decode(ours["data"]["OPENAI_API_KEY"]) == b"sk-second"
        assert "annotations" not in ours["metadata"]

        toml = project.folder / "outlast.toml"
        toml.write_text(toml.read_text().replace("= 120", "= 5"))
        assert "Rolled back" in project("deploy", "--image=example.test/broken", status=1).stderr
        assert images() == ["example.test/shop:2"] * 3

        project("rollback")
        assert images() == [built] * 3

        project("stop")
        assert images() == [] and len(get("services")) == 1
        assert "outlast start" in project("invoke", "Hi", status=2).stderr
        project("start")
        assert images() == [built] * 3
        assert "--no-trial" in project("deploy", "--image=a/b:3", "--trial=Hi", status=2).stderr
        assert "outlast down" in project("deploy", "--target=local", status=2).stderr

        assert "Kubernetes Deployment shop" in project("down", "--force", "--purge").stderr
        left = get("all,secrets,poddisruptionbudgets")
        assert [item["metadata"]["name"] for item in left] == ["theirs"]
