"""The paths and the names that pages cite in backticks exist.

A path must be the project's, or the end of one. A name under `torch.` must resolve. Any other name must be a word of
the project's code, not counting comments, or else of PyTorch or of a library that Braid works with.
"""

import fnmatch
import functools
import importlib.util
import pkgutil
import re
import subprocess

import pytest
from checks.run_page import FILE_NAME
from doc_pages import CODE_SPAN, PAGES, matches_by_line, project_files, prose_of, sources
from support.device import REPOSITORY

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

LIBRARIES = ("transformers", "accelerate", "peft", "lightning", "torchao", "torchvision", "safetensors")
# OpenMP's library holds the names of its variables.
LIBRARY_FILES = ("*.py", "*.pyi", "*.h", "libgomp*")
COMMENT = re.compile(r"(?:^|\s)(?://|# ).*")
TOKEN = re.compile(r"[\w.*/~$-]+")
PATH = re.compile(r"[\w.*-]+/[\w.*/-]*|(?!self\.)[\w*-][\w.*-]*\.(?:py|cpp|h|inc|md|yaml|toml|txt|cmake|sh|png)")
NAME = re.compile(r"(?<![\w*-])[A-Za-z_]\w*(?:(?:\.|::)[A-Za-z_]\w*)*(?![\w*-])")
# Among other words, only such a one is sure to be a name, and not a placeholder or a word of a message.
SURE_NAME = re.compile(r"\w_\w|[a-z][A-Z]|\.|::")
# As RANK is in state_RANK.pth.
PLACEHOLDER = re.compile(r"(?<=[a-z]_)[A-Z]+(?=\.)")


@functools.cache
def project_code():
    return "\n".join(COMMENT.sub("", text) for text in sources().values())


@functools.cache
def project_words():
    return set(re.findall(r"\w+", " ".join([project_code(), *project_files()])))


def words_in_libraries(words):
    specs = filter(None, map(importlib.util.find_spec, ["torch", *LIBRARIES]))
    folders = [folder for spec in specs for folder in spec.submodule_search_locations]
    command = ["grep", "-rahowF", *(f"--include={files}" for files in LIBRARY_FILES), "-f", "-", *folders]
    return set(subprocess.run(command, input="\n".join(words), capture_output=True, text=True).stdout.split())


def path_exists(path):
    path = path.removeprefix("./").rstrip("/")
    # A pair of a header and its source may go by their common stem.
    patterns = [f"*/{path}", f"*/{path}/*", f"*/{path}.*"]
    if any(fnmatch.filter((f"/{file}" for file in project_files()), pattern) for pattern in patterns):
        return True
    top, _, rest = path.partition("/")
    if top == "build":
        return not rest or rest.rpartition("/")[2] in project_code()
    if top in ("torch", "ATen", "c10", *LIBRARIES) and rest:
        folder = (
            REPOSITORY / importlib.util.find_spec(top if top in LIBRARIES else "torch").submodule_search_locations[0]
        )
        return (folder / rest).exists() or (folder / "include" / path).exists()
    # What is left may be a file that the code reads or writes.
    is_in_the_project = any(file.startswith(f"{top}/") for file in project_files())
    return not is_in_the_project and re.search(rf"(?<!\w){re.escape(path)}(?!\w)", project_code()) is not None


def resolves_in_torch(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        # Braid also supports later releases of torch, and names some of their private parts.
        is_torchs_private_name = "._" in name and not name.startswith("torch.braid.")
        return is_torchs_private_name and name.rpartition(".")[2] in project_words()
    return True


def cited_in(code):
    """Yields "path" or "name" with each item that a span of code cites."""
    for token in TOKEN.findall(code):
        if PATH.fullmatch(token) and re.search("[a-z]{2}", token):
            yield "path", token
    rest = TOKEN.sub(lambda token: " " if "/" in token[0] or PATH.fullmatch(token[0]) else token[0], code)
    for name in NAME.finditer(rest):
        if name[0] == code or SURE_NAME.search(name[0]) or rest.startswith("(", name.end()):
            yield "name", name[0]


def unknown_items(prose, own_files=()):
    """Returns the line and the text of each. `own_files` are those that the page has its reader write."""
    unknown, doubtful = [], []
    for line, span in matches_by_line(CODE_SPAN, prose):
        for kind, item in cited_in(span["code"]):
            if kind == "path":
                unknown += [] if item in own_files or path_exists(item) else [(line, item)]
            elif item.startswith(("torch.", "torch_braid.")):
                unknown += [] if resolves_in_torch(item) else [(line, item)]
            elif words := set(re.findall(r"\w+", PLACEHOLDER.sub("", item))) - project_words():
                doubtful.append((line, item, words))
    if doubtful:
        found = words_in_libraries(set().union(*(words for _, _, words in doubtful)))
        unknown += [(line, item) for line, item, words in doubtful if words - found]
    return sorted(unknown)


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_cites_exists(page):
    own_files = FILE_NAME.findall((REPOSITORY / page).read_text())
    if unknown := [f"{page}:{line}: {item}" for line, item in unknown_items(prose_of(page), own_files)]:
        pytest.fail("\n".join(["These paths and names were not found:", *unknown]), pytrace=False)


def test_what_does_not_exist_is_noticed():
    real = ["backend/record/", "recorder.cpp", "torch.braid.trace", "braid::load", "ops_fused", "BRAID_DUMP=flush"]
    absent = ["backend/absent/", "no_recorder.cpp", "torch.braid.flush", "braid::load_absent", "ops_absent"]
    prose = "\n".join(f"`{item}`" for item in [*real, *absent, "BRAID_ABSENT=1"])
    assert [item for _, item in unknown_items(prose)] == [*absent, "BRAID_ABSENT"]
