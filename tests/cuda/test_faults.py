"""Braid does on CUDA what eager does, in the cases of support/cuda_cases.py. Eager runs them too, as a control."""

import os

import pytest
from support import cuda_cases
from support.device import REPOSITORY
from support.forked import run_forked
from support.fresh_process import output_of, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target]

CASES = [
    *cuda_cases.ON_ANY_GPU,
    *(pytest.param(case, marks=pytest.mark.needs_double) for case in cuda_cases.ON_THE_DOUBLE),
]


@pytest.mark.parametrize("device", ["cuda", "braid"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_case(case, device):
    output_of(run_forked(case, device, TEST_DEVICE=device))


@pytest.mark.needs_double
@pytest.mark.parametrize(
    "case",
    [
        cuda_cases.a_step_that_fits_is_captured,
        cuda_cases.work_goes_on_after_a_spoiled_capture,
        cuda_cases.a_graphs_pool_is_not_unmapped_under_its_replay,
    ],
)
def test_case_with_expandable_segments(case):
    paths = os.pathsep.join(str(REPOSITORY / folder) for folder in ("tests", "python"))
    variables = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "PYTHONPATH": paths}
    source = f"from support import cuda_cases, device; cuda_cases.{case.__name__}('braid')"
    output_of(run_source(source, **variables))


def test_nothing_is_captured_without_the_allocators_cache():
    source = """
        import torch, torch_braid
        x = torch.ones(8, 8, device="braid")
        with torch.braid.explain() as report:
            for _ in range(6):
                ((x @ x).tanh() @ x).cpu()
        print(report)
    """
    assert "the allocator's cache is off" in output_of(run_source(source, PYTORCH_NO_CUDA_MEMORY_CACHING="1"))
