"""Two ranks, each with a GPU of the double. What they do is in support/nccl_ranks.py."""

import json

import pytest
from support import nccl_ranks
from support.forked import Forked
from support.fresh_process import output_of
from support.null_cuda import faults_in

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_double]


def counters_of_both_ranks(job, device, folder):
    store = folder / f"{device}-store"
    processes = [Forked(nccl_ranks.run_job, job, rank, store, device, TEST_DEVICE=device) for rank in range(2)]
    return [json.loads(output_of(process.finish()).splitlines()[-1]) for process in processes]


@pytest.mark.parametrize("job", nccl_ranks.JOBS, ids=lambda job: job.__name__)
def test_each_rank_makes_eagers_collectives_on_its_own_gpu(job, tmp_path):
    eager = counters_of_both_ranks(job, "cuda", tmp_path)
    for rank, calls in enumerate(counters_of_both_ranks(job, "braid", tmp_path)):
        assert calls["collectives"] == eager[rank]["collectives"] > 0
        assert faults_in(calls) == {}
        assert calls[f"bytes_{1 - rank}"] == 0
        assert calls[f"context_{1 - rank}"] <= eager[rank][f"context_{1 - rank}"]
        assert calls["graph_launches"] > 0 or job not in (nccl_ranks.data_parallel, nccl_ranks.fully_sharded)
