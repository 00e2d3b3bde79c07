"""Braid does on CUDA what eager does, in the cases of support/cuda_cases.py. Eager runs them too, as a control."""

import pytest
from support import cuda_cases
from support.forked import run_forked
from support.fresh_process import output_of

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target]

CASES = [
    *cuda_cases.ON_ANY_GPU,
    *(pytest.param(case, marks=pytest.mark.needs_double) for case in cuda_cases.ON_THE_DOUBLE),
]


@pytest.mark.parametrize("device", ["cuda", "braid"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_case(case, device):
    output_of(run_forked(case, device, TEST_DEVICE=device))
