"""The pages of the documentation, and the files that they may cite."""

import functools
import re
import subprocess

from checks.run_page import FENCED
from support.device import REPOSITORY

CODE_SPAN = re.compile(r"(`+)(?P<code>.+?)\1", re.DOTALL)


@functools.cache
def project_files():
    """The paths of the files that git tracks or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True).stdout
    return sorted({path for path in listing.split("\0") if (REPOSITORY / path).is_file()})


PAGES = [path for path in project_files() if path.endswith(".md")]


@functools.cache
def sources():
    """The text of every file that is not a page or one of these tests, by path."""
    contents = {
        path: (REPOSITORY / path).read_bytes()
        for path in project_files()
        if path not in PAGES and not path.startswith("tests/docs/")
    }
    return {path: data.decode(errors="replace") for path, data in contents.items() if b"\0" not in data}


def blanked(pattern, text):
    """Removes the matches but not their line breaks, so that the lines keep their numbers."""
    return pattern.sub(lambda found: "\n" * found[0].count("\n"), text)


def prose_of(page):
    return blanked(FENCED, (REPOSITORY / page).read_text())


def matches_by_line(pattern, text):
    return [(text.count("\n", 0, found.start()) + 1, found) for found in pattern.finditer(text)]
