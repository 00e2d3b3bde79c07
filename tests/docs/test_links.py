"""Links between pages lead somewhere, and so do the pages that the source names."""

import os
import re
from collections import Counter
from urllib.parse import unquote

import pytest
from doc_pages import CODE_SPAN, PAGES, blanked, matches_by_line, project_files, prose_of, sources

pytestmark = pytest.mark.cpu_target

# An inline link or image, or the definition of a reference.
LINK = re.compile(r"(?:\]\(|^\[[^\]\n]+\]: +)(?P<target>[^)\s]+)", re.MULTILINE)
HEADING = re.compile(r"^#{1,6} +(.+?) *$", re.MULTILINE)
PAGE_IN_SOURCE = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")


def anchors_in(prose):
    """GitHub's rules: lower case, no punctuation, a hyphen for each space, and a number after a repeated heading."""
    seen, anchors = Counter(), []
    for heading in HEADING.findall(prose):
        words = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", heading)
        slug = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
        anchors.append(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return anchors


def links_of(page):
    """The line and the target of each relative link. The target is given from the top of the checkout."""
    for line, link in matches_by_line(LINK, blanked(CODE_SPAN, prose_of(page))):
        if not re.match(r"[a-z]+:", link["target"]):
            path, separator, anchor = unquote(link["target"]).partition("#")
            path = os.path.normpath(os.path.join(os.path.dirname(page), path)) if path else page
            yield line, path + separator + anchor


def exists(target):
    path, _, anchor = target.partition("#")
    if anchor:
        return path in PAGES and anchor in anchors_in(prose_of(path))
    return any(file == path or file.startswith(f"{path}/") for file in project_files())


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [f"{page}:{line}: {target}" for line, target in links_of(page) if not exists(target)]
    if broken:
        pytest.fail("\n".join(["These links lead nowhere:", *broken]), pytrace=False)


def test_every_page_can_be_reached_from_the_readme():
    reached = ["README.md"]
    for page in reached:
        linked = {target.partition("#")[0] for _, target in links_of(page)}
        reached += [other for other in PAGES if other in linked and other not in reached]
    if unreached := [page for page in PAGES if page not in reached]:
        pytest.fail("\n".join(["No chain of links leads to:", *unreached]), pytrace=False)


def test_pages_that_the_source_names_exist():
    missing = [
        f"{path}:{line}: {cited[0]}"
        for path, text in sources().items()
        for line, cited in matches_by_line(PAGE_IN_SOURCE, text)
        if not exists(cited[0])
    ]
    if missing:
        pytest.fail("\n".join(["These pages do not exist:", *missing]), pytrace=False)


def test_anchors_follow_githubs_rules():
    prose = '# `torch.braid`\n## 2. Read, "flush" & go_on\n## [Same](x.md)\n## Same\n'
    assert anchors_in(prose) == ["torchbraid", "2-read-flush--go_on", "same", "same-1"]


@pytest.mark.parametrize("target", ["docs/absent.md", "README.md#absent", "docs/gui", "build"])
def test_a_broken_link_is_noticed(target):
    assert not exists(target)
