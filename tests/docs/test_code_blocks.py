"""The code blocks of the README and the tutorial run, and print what the pages show."""

import shlex

import pytest
from checks import run_page
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

README, TUTORIAL = REPOSITORY / "README.md", REPOSITORY / "docs/guide/tutorial.md"


def commands_of(page):
    blocks = [block for block in run_page.blocks_of(page.read_text()) if block.language == "sh"]
    return [command for block in blocks for command in run_page.commands_in(block)]


def pip_words(page):
    commands = [command for command in commands_of(page) if command.startswith(run_page.PIP_INSTALL)]
    return {word for command in commands for word in shlex.split(command, comments=True)}


def test_the_readme_runs():
    output_of(run_python(run_page.__file__, README))


def test_the_tutorial_runs():
    for library in ("transformers", "accelerate", "torchao"):
        pytest.importorskip(library)
    output_of(run_python(run_page.__file__, TUTORIAL))


def test_each_stand_in_is_still_needed():
    commands = commands_of(README) + commands_of(TUTORIAL)
    assert [start for start in run_page.STAND_INS if not any(line.startswith(start) for line in commands)] == []


def test_the_readme_installs_as_the_tutorial_does():
    """Only the tutorial's pip commands are run, by scripts/checks/check_install. The README may name another source."""
    others = pip_words(README) - pip_words(TUTORIAL)
    assert [word for word in others if word != "." and not word.startswith("git+")] == []


@pytest.mark.parametrize(
    "shown, real, agrees",
    [
        ("took 1.5 ms, 2.0x, 40%", "took  1,210.25 s,\n31x, 7%", True),
        ("loss 0.52", "loss 0.53", True),
        ("loss 0.52", "loss 0.54", False),
        ("loss 0.52", "loss -0.52", False),
        ("loss 0.52", "loss nan", False),
        ("3 steps", "4 steps", False),
        ("same: True", "same: False", False),
        ("one", "one\ntwo", False),
        ("one 5 ms\n...", "one 17 ms\ntwo", True),
        ("one\n...", "two\none", False),
        ("", "one", False),
    ],
)
def test_outputs_are_compared_without_their_measurements(shown, real, agrees):
    assert run_page.agrees(shown, real) == agrees


def test_a_wrong_output_fails_until_it_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(6 * 7)\n```\n\n```text\n41\n```\n")
    process = run_python(run_page.__file__, page)
    assert process.returncode == 1 and "page.md:5: the output differs" in process.stderr
    output_of(run_python(run_page.__file__, "--rewrite", page))
    assert page.read_text().endswith("```text\n42\n```\n")


@pytest.mark.parametrize("block", ["sh\nfalse && true\ntrue", "python\nraise ValueError", "ruby\nputs 1", "text\n1"])
def test_a_block_that_fails_or_cannot_run_is_reported(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n```{block}\n```\n")
    process = run_python(run_page.__file__, page)
    assert process.returncode == 1 and "page.md:2: " in process.stderr
