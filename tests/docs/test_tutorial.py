"""The tutorial is followed from its own page: its files, commands, output and what its app says."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from outlast.deploy.variables import PROVIDERS
from outlast.testing import Call, ScriptedProvider, wait_until
from tests.page.chat import PATIENCE_MS, Tab
from tests.page.conftest import browser  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Reader:
    """Has one terminal, and does what each step shows."""

    def __init__(self, page, folder, variables):
        sections = re.split(r"^## ", page, flags=re.MULTILINE)
        self.steps = {int(text.partition(".")[0]): text for text in sections if text[0].isdigit()}
        self.done = []
        self._saved = folder / "variables"
        (folder / "empty").mkdir()
        ours = {k: v for k, v in os.environ.items() if not k.startswith(("OUTLAST_", *PROVIDERS))}
        places = {"PWD": str(folder / "empty"), "OUTLAST_HOME": str(folder / "state")}
        self.variables = ours | places | variables

    @property
    def folder(self):
        return Path(self.variables["PWD"])

    def follow(self, step):
        """Gives what the last command printed."""
        printed = None
        for language, text in FENCED.findall(self.steps[step]):
            if language == "sh":
                printed = self.run(text)
            elif language == "console":
                for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    command, _, shown = example.partition("\n")
                    printed = self.run(command)
                    assert looks_like(printed, shown), f"{command}\n{printed}"
            else:
                (self.folder / text.split()[1]).write_text(text)  # its first comment names it
        self.done.append(step)
        return printed

    def run(self, commands):
        done = subprocess.run(
            ["bash", "-ec", f'{commands}\nenv -0 > "$0"', self._saved],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{commands}\n{done.stdout}"
        self.variables = dict(v.split("=", 1) for v in self._saved.read_text().split("\0") if v)
        return done.stdout

    def host_pid(self):
        return json.loads(self.run("outlast show --json"))["pid"]

    def link(self, step):
        return re.search(r"<(http.*?)>", self.steps[step])[1]

    def bold(self, step):
        return re.search(r"\*\*(.*?)\*\*", self.steps[step])[1]

    def quotes(self, step):
        return re.findall(r"^> (.+)", self.steps[step], re.MULTILINE)

    def sees(self, step, tab):
        assert self.quotes(step)
        for quote in self.quotes(step):
            expect(tab.get_by_text(quote, exact=True)).to_be_visible()


def looks_like(printed, shown):
    """An ellipsis stands for the rest of a line or, by itself, for any lines."""
    lines = (
        r"(?:.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + r"\n"
        for line in shown.splitlines()
    )
    whole_lines = "".join(f"{line}\n" for line in printed.splitlines())
    return re.fullmatch("".join(lines), whole_lines)


def on_a_free_port(page):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return page.replace(re.search(r"--port (\d+)", page)[1], str(probe.getsockname()[1]))


def walk(reader, browser):  # noqa: F811
    context, problems = browser.new_context(), []
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda error: problems.append(error.error.message))
    try:
        for step in (1, 2, 3, 4):
            reader.follow(step)

        reader.follow(5)
        customer = context.new_page()
        customer.goto(reader.link(5))
        customer.get_by_label("Message").fill(reader.bold(5))
        customer.keyboard.press("Enter")
        reader.sees(5, customer)
        check_that_guests_have_no_power(reader, customer)

        key = reader.follow(6).strip()
        staff = Tab(context.new_page())
        staff.page.goto(reader.link(6))
        staff.sign_in(key)
        staff.page.get_by_role("link", name=reader.bold(5)[:20]).click()
        staff.button(reader.bold(6)).click()
        reader.sees(6, customer)
        reader.follow(7)

        killed = reader.host_pid()
        reader.follow(8)
        wait_until(lambda: reader.host_pid() not in (killed, None), "another host")
        customer.reload()
        reader.sees(8, customer)

        reader.follow(9)
        customer.reload()
        reader.sees(9, customer)

        reader.follow(10)
        expect(customer.locator("main p")).to_have_text([reader.bold(5), *reader.quotes(10)])
        staff.wait_until("completed")
        assert len((reader.folder / "courier.log").read_text().splitlines()) == 1

        reader.follow(11)
        expect(customer.get_by_role("status")).to_have_text("Reconnecting…")
        assert (reader.done, problems) == (list(reader.steps), [])
    finally:
        context.close()
        if (reader.folder / ".outlast").exists():
            reader.run("outlast down --force --purge")


def check_that_guests_have_no_power(reader, customer):
    def get(path, secret):
        headers = {"authorization": f"Bearer {secret}"}
        return customer.request.get(f"{reader.link(6)}v1/{path}", headers=headers)

    assert get("me", customer.evaluate("localStorage.secret")).json()["permissions"] == ["chat"]
    assert get("ui/shop/help", "guest-another").json() == []
    assert get("ui/shop/help", "no-guest").status == 401
    assert not (reader.folder / "courier.log").exists()


@pytest.mark.timeout(600)
def test_the_tutorial_leads_to_its_app(browser, tmp_path):  # noqa: F811
    """With the hosted model that it names, and the Outlast that is installed here."""
    local, hosted = re.findall(r'model="(.*?)"', PAGE)
    page = on_a_free_port(PAGE).replace(local, hosted).replace(FENCED.search(PAGE)[0], "")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ScriptedProvider([]) as provider:
        reader = Reader(page, tmp_path, provider.env | {"PATH": path})
        provider.script = [Call("send_replacement", {"order": 17}), *reader.quotes(10)]
        walk(reader, browser)
    assert len(provider.requests) == 2
    assert "Ada" in provider.requests[1]["messages"][-1]["content"]


@pytest.mark.live
@pytest.mark.timeout(1500)
def test_it_does_so_from_a_wheel_with_the_local_model(browser, tmp_path):  # noqa: F811
    subprocess.run([find_uv_bin(), "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    page = on_a_free_port(PAGE).replace("/path/to/outlast", str(wheel))
    walk(Reader(page, tmp_path, {}), browser)
