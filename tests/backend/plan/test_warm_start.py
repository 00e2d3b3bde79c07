"""On a GPU, a process that finds a graph's kernels in the cache fuses it at first sight."""

import json

import pytest
from support.fresh_process import output_of, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target]

TRAINING = """
    import json, sys, torch, torch_braid
    torch.use_deterministic_algorithms("deterministic" in sys.argv)
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh()).to("braid")
    optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(16, 32, device="braid")
    steps = []
    for _ in range(5):
        before = torch.braid.stats()
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        steps.append({name: count - before[name] for name, count in torch.braid.stats().items()})
    torch.ops.braid._wait_for_compiles()
    print(json.dumps(steps))
"""


def fused_at_each_step(cache, *arguments):
    variables = {"BRAID_CACHE_DIR": str(cache), "BRAID_COMPILE": "background"}
    return [step["ops_fused"] for step in json.loads(output_of(run_source(TRAINING, *arguments, **variables)))]


def test_the_third_step_is_fused_unless_the_kernels_have_gone(tmp_path):
    assert fused_at_each_step(tmp_path)[:3] == [0, 0, 0]
    warm = fused_at_each_step(tmp_path)
    assert warm[2] == warm[4] > 0
    for entry in tmp_path.iterdir():
        if entry.read_bytes().startswith(b"\x7fELF"):
            entry.unlink()
    assert fused_at_each_step(tmp_path)[:3] == [0, 0, 0]


def test_deterministic_runs_do_not_depend_on_the_cache(tmp_path):
    cold = fused_at_each_step(tmp_path, "deterministic")
    assert cold[4] > 0 and fused_at_each_step(tmp_path, "deterministic") == cold
