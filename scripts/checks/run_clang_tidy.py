"""Run clang-tidy on the named C++ files, or on all that the build compiles from the checkout.

Nearly all its time goes to LibTorch's headers, so it takes the build's units, each of which includes a folder's files.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD = REPOSITORY / "build"


def clang_flags(command: str) -> list[str]:
    """The compiler's command, less its own precompiled header and the flags that mean nothing to clang-tidy."""
    flags = ["-fdelayed-template-parsing"]  # skips the many templates of LibTorch that a file does not use
    flags.append("-D_Float16=short")  # clang 14 has no such type on x86, and its size is all that the checks need
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith(("-I", "-D", "-std=", "-march=")):
            flags.append(word)
    return flags


def sources_in(unit: Path) -> set[Path]:
    """The checkout's own files that a unit of the build compiles."""
    if BUILD not in unit.parents:
        return {unit}
    return {Path(name) for name in re.findall(r'#include "(.+\.cpp)"', unit.read_text())}


def check(entry: dict[str, str]) -> bool:
    configuration = f"--config-file={REPOSITORY / '.clang-tidy'}"
    command = ["clang-tidy", "--quiet", configuration, entry["file"], "--", *clang_flags(entry["command"])]
    result = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    entries = [
        entry
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if any(not wanted or source in wanted for source in sources_in(Path(entry["file"])))
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(check, entries))
    print(f"clang-tidy: {clean} of {len(entries)} units are clean")
    sys.exit(0 if entries and clean == len(entries) else 1)


if __name__ == "__main__":
    main()
