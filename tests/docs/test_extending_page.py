"""The examples in docs/internals/extending.md are code that the build compiles."""

import re

import pytest
from support.device import REPOSITORY

pytestmark = pytest.mark.cpu_target

SOURCES = (
    "ops/braid_native_functions.yaml",
    "lowering/tensorexpr/operators/pointwise.cpp",
    "tests/backend/execute/implementation_test.cpp",
    "tests/backend/execute/rewrites_test.cpp",
    "examples/codegen/closures.cpp",
)
EXAMPLES = re.findall(r"```(?:cpp|yaml)\n(.*?)```", (REPOSITORY / "docs/internals/extending.md").read_text(), re.DOTALL)


def without_spaces(text):
    return "".join(text.split())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: "_".join(re.findall(r"\w+", example)[:3]))
def test_an_example_stands_in_a_compiled_file(example):
    assert any(without_spaces(example) in without_spaces((REPOSITORY / path).read_text()) for path in SOURCES)
