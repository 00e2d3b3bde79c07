"""A seeded slice of OpInfo as first calls, from Python, TorchScript and the tracer. The script runs all of it."""

import re

import pytest
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python

# These take lists of optional tensors, or are passed over by the tracer.
ALWAYS = ("__getitem__", "index_put", "nn.functional.conv2d", "nn.functional.conv_transpose1d")


def test_seeded_slice_matches_eager():
    pytest.importorskip("expecttest")
    sweep = REPOSITORY / "scripts" / "checks" / "first_call_sweep.py"
    output = output_of(run_python(sweep, "--slice", 40, "--also", *ALWAYS, "--seed", 0, "--jobs", 1))
    assert re.search(r"[1-9]\d* from Python, [1-9]\d* from TorchScript, [1-9]\d* from torch.jit.trace", output)
