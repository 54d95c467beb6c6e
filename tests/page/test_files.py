"""The page's files and --open, without a browser."""

import subprocess
import zipfile
from http.client import HTTPConnection
from pathlib import Path

import pytest
from uv import find_uv_bin

from outlast.server.page import desktop
from outlast.server.page.files import STATIC
from outlast.testing import HostProcess, wait_until
from tests.page.chat import AGENTS


def get(site, path, **headers):
    connection = HTTPConnection("127.0.0.1", site.host.port)
    connection.request("GET", path, headers={n.replace("_", "-"): v for n, v in headers.items()})
    response = connection.getresponse()
    connection.close()
    return response


def test_every_file_is_served_under_a_strict_policy_and_revalidated(site):
    names = [path.relative_to(STATIC) for path in STATIC.rglob("*") if path.is_file()]
    for path in ("/", *(f"/page/{name}" for name in names)):
        response = get(site, path)
        policy = response.getheader("content-security-policy")
        assert response.status == 200
        assert "default-src 'none'" in policy and "trusted-types 'none'" in policy
        assert "unsafe" not in policy
        assert get(site, path, if_none_match=response.getheader("etag")).status == 304


@pytest.mark.parametrize("name", ["../files.py", "%2e%2e/files.py", "views", "", "%00"])
def test_nothing_else_is_served(site, name):
    assert get(site, f"/page/{name}").status == 404


def test_the_wheel_holds_every_file_of_the_page(tmp_path):
    project = Path(__file__).parents[2]
    subprocess.run([find_uv_bin(), "build", "--wheel", "-q", "-o", tmp_path, project], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = set(wheel.namelist())
    files = (path.relative_to(STATIC) for path in STATIC.rglob("*") if path.is_file())
    wanted = {f"outlast/server/page/static/{name}" for name in files}
    assert "outlast/server/page/static/vendor/marked.LICENSE.txt" in wanted
    assert wanted <= shipped


def test_open_shows_the_page_once_and_not_again_at_a_reload(tmp_path):
    browser, opened, agents = tmp_path / "browser", tmp_path / "opened", tmp_path / "agents.py"
    browser.write_text(f'#!/bin/sh\necho "$1" >> {opened}\n')
    browser.chmod(0o755)
    agents.write_text(AGENTS.read_text())
    env = {"BROWSER": str(browser), "DISPLAY": "none", "OPENAI_API_KEY": "unused"}
    with HostProcess(agents, args=["--open", "--reload"], env=env) as host:
        wait_until(lambda: opened.exists() and opened.read_text())
        with agents.open("a") as source:
            source.write("\n")
        wait_until(lambda: host.log.count("Or chat at") == 2)
        host.stop()
    assert opened.read_text() == f"http://127.0.0.1:{host.port}/\n"


def test_open_starts_nothing_without_a_desktop(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "elsewhere")
    monkeypatch.setattr(desktop.threading, "Thread", lambda **_: pytest.fail("It opened."))
    desktop.open_page("http://127.0.0.1/")
