"""The manual is current: references match the code, and links lead somewhere."""

import re

import msgspec
import pytest

from outlast import Limits
from tests.docs.reader import FENCED
from tests.docs.reference import DOCS, PAGES

README = DOCS.parent / "README.md"
MANUAL = [README, *sorted(DOCS.glob("*.md"))]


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
