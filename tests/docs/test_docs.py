"""The manual is current: references match the code, links lead somewhere, examples run."""

import os
import re
import subprocess
import sys

import msgspec
import pytest

from outlast import Limits
from outlast.testing import Error, HostProcess, ScriptedProvider
from tests.docs.reference import DOCS, PAGES

README = DOCS.parent / "README.md"
MANUAL = [README, *sorted(DOCS.glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in MANUAL
    for number, (language, code) in enumerate(FENCED.findall(page.read_text()))
    if language == "python"
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_generated_page_is_not_stale(page):
    assert page.read_text() == PAGES[page](), "Run `make docs`."


def test_the_table_of_limits_has_every_limit_and_its_default():
    rows = re.findall(r"^\| (`.*?`) \| (.*?) \|", (DOCS / "turns.md").read_text(), re.MULTILINE)
    documented = {
        name.strip("`"): default
        for names, defaults in rows
        for name, default in zip(names.split(", "), defaults.split(", "), strict=False)
    }
    for name, default in msgspec.structs.asdict(Limits()).items():
        assert documented[name] == str(default).lower()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"docs/{page.name}" not in README.read_text()] == []


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """What the examples take for granted: a provider, and a host with an agent named shop."""
    agent = tmp_path_factory.mktemp("docs") / "shop.py"
    agent.write_text("from outlast import Agent\nagent = Agent('shop', model='openai-chat:any')")
    provider = ScriptedProvider(lambda body: "Hello.")
    with provider, HostProcess(agent, env=provider.env) as host:
        yield provider, host


def run(code, served, tmp_path):
    provider, host = served
    file = tmp_path / "test_example.py"
    file.write_text(code.replace("http://127.0.0.1:8088/v1", host.url))
    runner = ["-m", "pytest", f"--basetemp={tmp_path / 'pytest'}"] if "def test_" in code else []
    done = subprocess.run(
        [sys.executable, *runner, file],
        cwd=tmp_path,
        env=os.environ | provider.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, served, tmp_path):
    run(code, served, tmp_path)


@pytest.mark.parametrize(("failures", "printed"), [(1, "completed Hello."), (2, "failed")])
def test_the_sdk_example_retries_a_failed_turn(failures, printed, served, tmp_path, monkeypatch):
    examples = FENCED.findall((DOCS / "clients.md").read_text())
    [code] = [code for language, code in examples if language == "python" and "/retry" in code]
    answers = [Error(401)] * failures + ["Hello."]
    monkeypatch.setattr(served[0], "script", lambda body: answers.pop(0))
    assert run(code, served, tmp_path).strip() == printed
    assert len(answers) == failures - 1  # the model was called twice
