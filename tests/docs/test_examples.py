"""Each page opens with an example that prints what the page shows. Only the model is scripted."""

import contextlib
import os
import re
import sys
from pathlib import Path

import pytest

from outlast.testing import Call, Error, HostProcess, StrictProvider
from tests.compat.npm import install
from tests.docs.reader import FENCED, FILE_NAME, Reader, opening, shows_output
from tests.docs.reference import DOCS

ROOT = DOCS.parent
PAGES = {page.stem: page.read_text() for page in sorted(DOCS.glob("*.md"))}
# These have no example to open with: they are looked up, or explain.
WITHOUT_EXAMPLE = {"architecture", "choosing", "cli", "performance", "promises", "settings"}
# These open with something too slow for this file, and it is run here instead.
RUN_ELSEWHERE = {
    "deploy": "tests/lifecycle/test_replayed.py",
    "development": ".ci/run",
    "local-models": "tests/models/test_local_live.py",
    "tutorial": "tests/docs/test_tutorial.py",
}

DELIVERED, ON_ITS_WAY = "Order 17 has been delivered.", "Your money is on its way."
LOOK_UP, REFUND = Call("look_up", {"order": 17}), Call("refund", {"order": 17})
# What the model answers on a page, call by call. After that, and elsewhere, it says DELIVERED.
SCRIPTS = {
    "agents": [LOOK_UP],
    "children": [
        Call("researcher", {"message": "When did the Eiffel Tower open?"}),
        "It opened in 1889.",
        "It has stood since 1889.",
    ],
    "frameworks": [LOOK_UP],
    "langgraph": [LOOK_UP],
    "models": [Error(401)],
    "openai-agents": [Call("transfer_to_refunds", {}), REFUND, ON_ITS_WAY],
    "pydantic-ai": [REFUND, ON_ITS_WAY],
    "waiting": [Call("ship", {"order": 17}), "Ada signed for it."],
    "workspaces": [Call("write_file", {"name": "notes.txt", "text": "Buy milk."}), "Noted."],
}
WITHOUT_SLOW_PLUGINS = "-p no:langsmith_plugin -p no:hypothesispytest -p no:xdist"
NPM_PACKAGES = {"ag-ui": "tests/ag_ui/node", "use-chat": "examples/use_chat"}

_, SHOP = next(opening(PAGES["agents"]))  # the agent that other pages take for granted
OPENINGS = sorted(PAGES.keys() - WITHOUT_EXAMPLE - RUN_ELSEWHERE.keys())


def later_programs():
    for name, text in {**PAGES, "README": (ROOT / "README.md").read_text()}.items():
        followed = list(opening(text)) if name in OPENINGS else []
        blocks = [block for block in FENCED.findall(text) if block not in followed]
        programs = [code for language, code in blocks if language == "python"]
        if programs and name != "tutorial":
            yield pytest.param(programs, id=name)


@pytest.fixture(scope="module")
def provider():
    with StrictProvider([]) as provider:
        yield provider


@pytest.fixture(scope="module")
def shop(provider, tmp_path_factory):
    file = tmp_path_factory.mktemp("shop") / "shop.py"
    file.write_text(SHOP)
    with HostProcess(file, env=provider.env) as host:
        yield host


@pytest.fixture
def answers(provider):
    """What the model is yet to say."""
    waiting = []
    provider.script = lambda body: waiting.pop(0) if waiting else DELIVERED
    return waiting


@pytest.fixture
def reader(provider, answers, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        monkeypatch.delenv(name)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PWD": str(tmp_path),
        "OUTLAST_HOME": str(tmp_path / ".home"),
        "BROWSER": "true",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "PYTEST_ADDOPTS": f"--basetemp={tmp_path / '.pytest'} {WITHOUT_SLOW_PLUGINS}",
    }
    for name, value in (provider.env | variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as exits:
        yield Reader(exits)


@pytest.mark.parametrize("page", OPENINGS)
def test_a_page_opens_with_an_example_that_prints_what_it_shows(
    page, reader, shop, answers, request
):
    blocks = list(opening(PAGES[page]))
    assert shows_output(blocks), "Open with an example and its output: see tests/docs/reader.py."
    if page in NPM_PACKAGES:
        Path("node_modules").symlink_to(install(ROOT / NPM_PACKAGES[page]))
    if url := re.search(r"postgresql://[^'\s]+", "".join(code for _, code in blocks)):
        reader.stand_ins[url[0]] = request.getfixturevalue("postgres_url")
    reader.use(shop)  # until the page starts a host of its own
    answers += SCRIPTS.get(page, [])

    reader.follow(blocks)

    assert answers == []


def test_what_runs_the_other_openings_is_there():
    assert [path for path in RUN_ELSEWHERE.values() if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("programs", list(later_programs()))
def test_the_later_programs_of_a_page_run(programs, reader, shop):
    reader.use(shop)
    tests = [code for code in programs if "def test_" in code]
    for number, code in enumerate(tests):
        reader.save(code if FILE_NAME.match(code) else f"# test_{number}.py\n{code}")
    if tests:
        reader.run_command("pytest")
    for code in programs:
        if code not in tests:
            reader.run_python(code)


@pytest.mark.parametrize(
    ("failures", "printed"), [(1, f"completed {DELIVERED}"), (2, "failed")], ids=["once", "twice"]
)
def test_the_sdk_example_retries_a_failed_turn(failures, printed, reader, answers):
    [code] = [code for _, code in FENCED.findall(PAGES["clients"]) if "/retry" in code]
    reader.serve(reader.save(SHOP))  # other pages expect no failed turn on the shared host
    answers += [Error(401)] * failures
    assert reader.run_python(code).strip() == printed
    assert answers == []


@pytest.mark.parametrize(
    "page",
    [
        "Words alone.\n## Later\n```console\n$ echo hi\nhi\n```\n",
        "```python\nprint('hi')\n```\n",
        "```console\n$ echo hi\n…\n```\n",
        "```sh\necho hi\n```\n",
    ],
)
def test_a_page_that_shows_no_output_is_noticed(page):
    assert not shows_output(list(opening(page)))


@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint('hi')\n```\n```text\nho\n```\n",
        "```console\n$ echo hi there\nhi\n```\n",
        "```console\n$ echo hi; false\nhi\n```\n",
    ],
)
def test_an_example_that_fails_or_prints_something_else_is_noticed(page, reader):
    with pytest.raises(AssertionError):
        reader.follow(opening(page))
