"""Runs the code blocks of a page in order, in an empty folder, and compares what they print with what the page shows.

    python scripts/checks/run_page.py [--rewrite] [--install] PAGE

A `python` block is a whole script, and an `sh` block is run by bash. A `cpp` or `cmake` block is saved under the file
name in the comment on its first line, for a later `sh` block to build. A `cpp` block with no name is the body of main.

A `text` block shows the standard output of the block before it. The words and whole numbers must be the same, and a
decimal may be off by one in its last digit. A measurement, which is a number with one of UNITS, may have any value. A
last line of "..." stands for the rest of the output. --rewrite puts the real output in the page instead.
"""

from __future__ import annotations

import argparse
import difflib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]

UNITS = ("s", "ms", "us", "µs", "x", "%", "tokens/s")
MEASUREMENT = re.compile(rf"\d[\d,.]* ?(?:{'|'.join(UNITS)})(?!\w)")
DECIMAL = re.compile(r"(-?\d+\.\d+)")
REST = "..."
FENCED = re.compile(r"^( *)```(?P<language>\w*)\n(?P<text>.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) ([\w/]+\.\w+)\n")

PIP_INSTALL = "pip install "
# The only commands that are not run as they stand, by how they begin, with what is run in their place.
STAND_INS = {
    # It needs a network and a whole build. scripts/checks/check_install runs the tutorial's, with --install.
    PIP_INSTALL: "true",
    # It is the command that runs this check.
    "scripts/test": f"test -x {shlex.quote(str(REPOSITORY / 'scripts/test'))}",
    # It would build under the running tests, and download a model.
    "scripts/demo": f"python {shlex.quote(str(REPOSITORY / 'scripts/demo.py'))} --offline --steps 2 --tokens 2",
}
# Braid's other variables are dropped, so that the page runs with the defaults that its reader has.
KEPT_VARIABLES = ("BRAID_SOURCE", "BRAID_TARGET")

FRAGMENT_PROJECT = """cmake_minimum_required(VERSION 3.25)
project(Fragment LANGUAGES CXX)
find_package(Braid REQUIRED)
add_executable(fragment main.cpp)
target_link_libraries(fragment PRIVATE Braid::braid)
"""
FRAGMENT_HEADERS = "#include <torch/torch.h>\n#include <iostream>\n"
BUILD_AND_RUN_FRAGMENT = (
    "cmake -S fragment -B fragment/build >&2\ncmake --build fragment/build >&2\nfragment/build/fragment"
)


class PageError(Exception):
    """A block cannot be run, or has failed."""


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    span: tuple[int, int]  # of the text in the page


def blocks_of(page: str) -> list[Block]:
    return [
        Block(found["language"], found["text"], page.count("\n", 0, found.start()) + 1, found.span("text"))
        for found in FENCED.finditer(page)
    ]


def commands_in(block: Block) -> list[str]:
    """Split at && too: bash's -e would not stop at a command that fails before it."""
    return re.split(r"\n| && ", block.text.replace("\\\n", ""))


def _is_close(shown: str, real: str) -> bool:
    last_digit = Decimal(10) ** -len(shown.partition(".")[2])
    return abs(Decimal(shown) - Decimal(real)) <= last_digit


def _words_and_decimals(output: str) -> tuple[list[str], list[str]]:
    parts = DECIMAL.split(" ".join(MEASUREMENT.sub("<measurement>", output).split()))
    return parts[::2], parts[1::2]


def agrees(shown: str, real: str) -> bool:
    """Line breaks and spaces do not count, since they move with the width of a measurement."""
    if shown.splitlines()[-1:] == [REST]:
        shown = shown.rstrip().removesuffix(REST)
        word_count = len(MEASUREMENT.sub("<measurement>", shown).split())
        real = " ".join(MEASUREMENT.sub("<measurement>", real).split()[:word_count])
    (shown_words, shown_decimals), (real_words, real_decimals) = map(_words_and_decimals, (shown, real))
    return shown_words == real_words and all(map(_is_close, shown_decimals, real_decimals))


def as_long_as(shown: str, real: str) -> str:
    """Return the real output, cut to as many lines as the page shows if that ends with REST."""
    shown_lines, real_lines = shown.splitlines(), [line.rstrip() for line in real.splitlines()]
    if shown_lines[-1:] == [REST]:
        real_lines = [*real_lines[: len(shown_lines) - 1], REST]
    return "".join(f"{line}\n" for line in real_lines)


@dataclass(frozen=True)
class Reader:
    """Does with each block what a reader of the page would."""

    folder: Path
    environment: dict[str, str]
    stand_ins: dict[str, str]

    def follow(self, block: Block) -> str | None:
        """Return what the block prints, or None if it is only saved."""
        named = FILE_NAME.match(block.text)
        if block.language == "sh":
            return self._shell("\n".join(map(self._command_for, commands_in(block))))
        if block.language == "python":
            name = named[1] if named else f"line_{block.line}.py"
            self._save(name, block.text)
            return self._shell(f"python {name}")
        if block.language in ("cpp", "cmake") and named:
            self._save(named[1], block.text)
            return None
        if block.language == "cpp":
            self._save("fragment/CMakeLists.txt", FRAGMENT_PROJECT)
            self._save("fragment/main.cpp", f"{FRAGMENT_HEADERS}int main() {{\n{block.text}}}\n")
            return self._shell(BUILD_AND_RUN_FRAGMENT)
        raise PageError(f"there is no way to run this block, whose language is {block.language!r}")

    def _command_for(self, line: str) -> str:
        return next((command for start, command in self.stand_ins.items() if line.startswith(start)), line)

    def _save(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def _shell(self, script: str) -> str:
        command = ["bash", "-euo", "pipefail", "-c", script]
        process = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        if process.returncode != 0:
            raise PageError(f"exited with {process.returncode}\n{process.stdout}{process.stderr}")
        return process.stdout


def _reader_in(scratch: Path, installs: bool) -> Reader:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("BRAID_") or name in KEPT_VARIABLES
    }
    environment["BRAID_CACHE_DIR"] = str(scratch / "kernel-cache")
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    environment["HF_HUB_OFFLINE"] = "1"
    stand_ins = dict(STAND_INS)
    if installs:
        del stand_ins[PIP_INSTALL]
    else:
        # The checkout's package and an installed copy of its build take the place of what pip would install.
        build = (REPOSITORY / "python/torch_braid/libbraid.so").resolve().parent
        subprocess.run(["cmake", "--install", build, "--prefix", scratch / "braid"], stdout=subprocess.PIPE, check=True)
        environment |= {"PYTHONPATH": str(REPOSITORY / "python"), "CMAKE_PREFIX_PATH": str(scratch / "braid")}
    (scratch / "work").mkdir()
    return Reader(scratch / "work", environment, stand_ins)


def real_outputs(page: Path, reader: Reader) -> dict[Block, str]:
    """Follow the page, and return for each `text` block what the block before it printed."""
    outputs: dict[Block, str] = {}
    printed = None
    for block in blocks_of(page.read_text()):
        start = time.perf_counter()
        try:
            if block.language != "text":
                printed = reader.follow(block)
                print(f"{page}:{block.line}: {block.language}, {time.perf_counter() - start:.0f} s", flush=True)
            elif printed is None:
                raise PageError("this output follows no block that runs")
            else:
                outputs[block], printed = printed, None
        except PageError as error:
            sys.exit(f"{page}:{block.line}: {error}")
    return outputs


def rewrite(page: Path, outputs: dict[Block, str]) -> None:
    text = page.read_text()
    for block, real in reversed(outputs.items()):
        text = text[: block.span[0]] + as_long_as(block.text, real) + text[block.span[1] :]
    page.write_text(text)


def differences(page: Path, outputs: dict[Block, str]) -> list[str]:
    return [
        f"{page}:{block.line}: the output differs. If it should, run this again with --rewrite.\n"
        + "".join(difflib.unified_diff(block.text.splitlines(True), real.splitlines(True), "shown", "real"))
        for block, real in outputs.items()
        if not agrees(block.text, real)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("--rewrite", action="store_true", help="put the real outputs in the page")
    parser.add_argument(
        "--install", action="store_true", help="run the pip commands too, and use nothing of a checkout"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="braid-page-") as scratch:
        outputs = real_outputs(args.page, _reader_in(Path(scratch), args.install))
    if args.rewrite:
        rewrite(args.page, outputs)
    elif found := differences(args.page, outputs):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
