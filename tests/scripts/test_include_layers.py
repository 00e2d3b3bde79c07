"""scripts/checks/include_layers.py, on small checkouts."""

import subprocess

import pytest
from support.device import REPOSITORY
from support.fresh_process import run_python

CHECKER = REPOSITORY / "scripts" / "checks" / "include_layers.py"


def problems_with(checkout, files):
    subprocess.run(["git", "init", "-q", checkout], check=True)
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    process = run_python(CHECKER, checkout)
    problems = process.stdout.splitlines()[:-1]
    assert (process.returncode, process.stderr) == (1 if problems else 0, "")
    return problems


def test_a_file_may_include_from_its_own_folder_and_from_below(tmp_path):
    files = {
        "ops/node.h": '#include <vector>\n#include "ops/generated_nodes.h"\n#include "lowering/plan/plan.h"\n',
        "ops/node.cpp": '#include "node.h"\n// #include "register/registrations.h"\n',
        "include/braid/unstable/codegen.h": '#include "register/api/api.h"\n',
        "lowering/torchscript/builder.cpp": "#include <torch/csrc/jit/ir/ir.h>\n",
    }
    assert problems_with(tmp_path, files) == []


@pytest.mark.parametrize(
    ("folder", "included", "reason"),
    [
        ("backend/plan", "backend/record", "is above it"),
        ("lowering", "lowering/tensorexpr", "is above it"),
        ("backend/cuda/replay", "backend/cuda", "is above it"),
        ("include/braid", "include/braid/unstable", "is above it"),
        ("lowering/codegen/cpu", "lowering/codegen/cuda", "shares its layer"),
        ("lowering/codegen/cuda", "lowering/codegen/cpu", "shares its layer"),
        ("register", "tests/support", "is in no layer"),
    ],
)
def test_any_other_include_is_named_with_its_line_and_both_folders(tmp_path, folder, included, reason):
    assert problems_with(tmp_path, {f"{folder}/a.h": f'#pragma once\n#include "{included}/b.h"\n'}) == [
        f"{folder}/a.h:2: {folder} includes from {included}, which {reason} ({included}/b.h)"
    ]


@pytest.mark.parametrize(
    "include", ['#include "../register/b.h"', "#include <register/b.h>", '# include"register/b.h"']
)
def test_another_spelling_hides_nothing(tmp_path, include):
    (problem,) = problems_with(tmp_path, {"ops/a.cpp.in": include, "register/b.h": ""})
    assert problem.startswith("ops/a.cpp.in:1: ops includes from register, which is above it")


@pytest.mark.parametrize("folder", ["backend/new", "new"])
def test_a_folder_must_be_in_the_table(tmp_path, folder):
    (problem,) = problems_with(tmp_path, {f"{folder}/a.cpp": ""})
    assert problem.startswith(f"{folder}/a.cpp: {folder} is missing from LAYERS")


@pytest.mark.parametrize("header", ["torch/csrc/jit/ir/ir.h", "torch/csrc/lazy/core/ir.h"])
def test_torchscript_headers_stay_in_their_folder(tmp_path, header):
    assert problems_with(tmp_path, {"register/api/a.cpp": f"#include <{header}>"}) == [
        f"register/api/a.cpp:1: register/api includes {header}, which only lowering/torchscript may"
    ]


def test_tests_and_ignored_files_are_not_the_product(tmp_path):
    files = {".gitignore": "/build/", "build/a.cpp": "", "tests/a_test.cpp": "", "ops/a.h": ""}
    assert problems_with(tmp_path, files) == []
