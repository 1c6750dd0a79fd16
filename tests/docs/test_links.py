import re

import pytest

from tests.docs import manual


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = (manual.PAGES[page].parent / name).resolve() if name else manual.PAGES[page].resolve()
    if not (target.exists() and target.is_relative_to(manual.ROOT.resolve())):
        return False
    return not anchor or anchor in manual.anchors(target.name)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_to_files_and_headings(page):
    local = [link for link in manual.links(page) if not re.match("https?://", link)]
    assert [link for link in local if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("link", ["docs/nowhere.md", "docs/jobs.md#nowhere", "#nowhere", ".."])
def test_a_broken_link_is_noticed(link):
    assert not leads_somewhere("README.md", link)


def test_the_readme_lists_every_page():
    table = " ".join(row[0] + row[1] for row in manual.table("README.md", "Page"))
    assert [page for page in manual.PAGES if f"(docs/{page})" not in table] == ["README.md"]
