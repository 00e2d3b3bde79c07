"""Checks that the product's C++ includes only from its own folder and from lower layers. Exits with 1 if not."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

REPOSITORY = Path(__file__).resolve().parents[2]

# Lowest first. Folders that share a layer may not include each other, and a subfolder needs an entry of its own.
LAYERS = (
    ("loader", "include/braid"),
    ("lowering",),
    ("lowering/tensorexpr",),
    ("lowering/tensorexpr/operators", "lowering/loops"),
    ("lowering/codegen",),
    ("lowering/codegen/build", "lowering/codegen/cpu/vector"),
    ("lowering/codegen/cpu", "lowering/codegen/cuda"),
    ("lowering/torchscript",),
    ("lowering/passes",),
    ("lowering/streaming",),
    ("lowering/plan",),
    ("ops",),
    ("ops/shape_rules",),
    ("backend/target",),
    ("backend/storage",),
    ("backend/trace",),
    ("backend/calls",),
    ("backend/execute",),
    ("backend/plan",),
    ("backend/check",),
    ("backend/explain",),
    ("backend/run",),
    ("backend/record",),
    ("backend/program",),
    ("backend/archive",),
    ("backend/cpu/vector",),
    ("backend/cpu/products",),
    ("backend/cpu/convolutions", "backend/cpu/attention", "backend/cpu/recurrences", "backend/cpu/whole_ops"),
    ("backend/cpu/calls",),
    ("backend/cpu", "backend/cuda/dropout", "backend/cuda/products"),
    ("backend/cuda/replay", "backend/cuda/rewrites"),
    ("backend/cuda/native",),
    ("backend/cuda",),
    ("register",),
    ("register/aten",),
    ("register/device",),
    ("register/api",),
    ("include/braid/unstable",),
)
LAYER_OF = {folder: number for number, folders in enumerate(LAYERS) for folder in folders}

# One folder holds all that depends on these headers of PyTorch's.
TORCHSCRIPT_HEADERS = ("torch/csrc/jit/", "torch/csrc/lazy/")
TORCHSCRIPT_FOLDER = "lowering/torchscript"

NOT_THE_PRODUCT = ("cmake/", "examples/", "scripts/", "tests/")
CPP_SUFFIXES = (".h", ".cpp", ".inc", ".h.in", ".cpp.in")
INCLUDE = re.compile(r'\s*#\s*include\s*(?P<opening>["<])(?P<header>[^">]+)[">]')


def folder_of(path: str) -> str:
    return str(PurePosixPath(path).parent)


def product_files(checkout: Path) -> list[str]:
    """The C++ files that git tracks or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, text=True, check=True).stdout
    sources = {path for path in listing.split("\0") if path.endswith(CPP_SUFFIXES)}
    return sorted(path for path in sources if not path.startswith(NOT_THE_PRODUCT) and (checkout / path).exists())


def included_folder(checkout: Path, folder: str, header: str, is_quoted: bool) -> str | None:
    """Where the compiler finds a header, or None if it is not Braid's."""
    search_path = [folder, ".", "include"] if is_quoted else [".", "include"]
    for start in search_path:
        path = os.path.normpath(os.path.join(start, header))
        if (checkout / path).is_file():
            return folder_of(path)
    # A generated header is not in the checkout, and belongs to the folder in its name.
    return folder_of(header) if is_quoted else None


def why_forbidden(folder: str, included: str) -> str | None:
    if included == folder:
        return None
    if included not in LAYER_OF:
        return "which is in no layer"
    if LAYER_OF[included] == LAYER_OF[folder]:
        return "which shares its layer"
    if LAYER_OF[included] > LAYER_OF[folder]:
        return "which is above it"
    return None


def problems_in(checkout: Path, path: str) -> Iterator[str]:
    folder = folder_of(path)
    if folder not in LAYER_OF:
        yield f"{path}: {folder} is missing from LAYERS in scripts/checks/include_layers.py"
        return
    for number, line in enumerate((checkout / path).read_text(encoding="utf-8").split("\n"), start=1):
        include = INCLUDE.match(line)
        if include is None:
            continue
        header = include["header"]
        if header.startswith(TORCHSCRIPT_HEADERS):
            if folder != TORCHSCRIPT_FOLDER:
                yield f"{path}:{number}: {folder} includes {header}, which only {TORCHSCRIPT_FOLDER} may"
            continue
        included = included_folder(checkout, folder, header, is_quoted=include["opening"] == '"')
        if included is not None and (reason := why_forbidden(folder, included)):
            yield f"{path}:{number}: {folder} includes from {included}, {reason} ({header})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", nargs="?", type=Path, default=REPOSITORY, help="default: this one")
    checkout = parser.parse_args().checkout
    files = product_files(checkout)
    if not files:
        parser.error(f"{checkout} has no C++ files to check")
    problems = [problem for path in files for problem in problems_in(checkout, path)]
    for problem in problems:
        print(problem)
    print(f"include layers: {len(problems)} problems in {len(files)} files")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
