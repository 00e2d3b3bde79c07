"""The job of scripts/demo runs to its end on the CUDA target, and its steady steps replay."""

import runpy

import pytest
from support import null_cuda
from support.device import DEVICE, REPOSITORY

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_double, pytest.mark.filterwarnings("error:braid")]


def test_fine_tuning_replays_and_generation_ends():
    demo = runpy.run_path(str(REPOSITORY / "scripts" / "demo.py"))
    job = demo["Job"](model_folder=None, steps=24, new_tokens=5)
    with null_cuda.counting() as calls, null_cuda.ending_generation():
        run = demo["run_on"](DEVICE, job)
    assert (len(run.losses), len(run.tokens)) == (job.steps, len(demo["PROMPT"]) + job.new_tokens)
    assert all(step["cuda_graphs_replayed"] >= step["graphs_run"] > 0 for step in run.step_counts[-4:])
    assert null_cuda.faults_in(calls) == {}
