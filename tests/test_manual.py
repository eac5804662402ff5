"""The README's example gives its table, and the manual's links lead somewhere."""

import re

import pytest

from cubetally.example.data import prepare
from support.manual import configs_in, follow
from support.workspace import PROJECT

PAGES = [path for folder in (".", "docs", "config", "benchmarks") for path in sorted((PROJECT / folder).glob("*.md"))]


def test_the_readme_shows_the_table_of_its_config(workspace):
    prepare(workspace.folder / "example-data")
    (config,) = configs_in("../README.md").values()
    follow(workspace, config)
    means = workspace.table("temperature").set_index(["scenario", "year"])["mean"]
    shown = re.findall(r"^\| (\w+) \| (\d{4}) \| ([\d.]+) \|$", (PROJECT / "README.md").read_text(), re.MULTILINE)
    assert len(shown) == 3
    assert [f"{means[scenario, int(year)]:.2f}" for scenario, year, _ in shown] == [mean for *_, mean in shown]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (PROJECT / "README.md").read_text()))
    assert listed == {path.name for path in (PROJECT / "docs").glob("*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(PROJECT)))
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], name
