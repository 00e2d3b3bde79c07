"""A graph that has no plan runs the pieces that repeat in it, such as a loop's body, by plans of their own."""

import json

import pytest
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

DEFAULTS = {"BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}


@pytest.mark.parametrize("first_seed", [0, 20])
def test_random_loops(first_seed):
    process = run_python(REPOSITORY / "tests/support/random_loops.py", first_seed, 20, **DEFAULTS)
    counts = json.loads(output_of(process))
    assert counts["graphs_failed"] == 0
    assert counts["ops_fused"] > counts["ops_recorded"] / 4  # though no count of iterations comes twice


def test_a_new_count_of_iterations_plans_nothing():
    source = """
        import json, torch, torch_braid

        def loop(count, device):
            x, inputs = torch.ones(64, device=device), torch.arange(64.0 * count).view(count, 64).to(device)
            for t in range(count):
                x = (x * 0.5 + inputs[t]).abs().clamp(max=4000) - 1
            return x.cpu()

        for count in range(100, 120):
            loop(count, "braid")
        before = torch.braid.stats()
        for count in range(120, 140):
            assert loop(count, "braid").equal(loop(count, "cpu"))
        print(json.dumps({name: total - before[name] for name, total in torch.braid.stats().items()}))
    """
    counts = json.loads(output_of(run_source(source, **DEFAULTS)))
    assert counts["graphs_lowered"] <= 2  # the last piece has other live values
    assert counts["ops_fused"] > 0.9 * counts["ops_recorded"]


def test_a_gpu_shares_one_plan_among_counts_too():
    source = f"""
        import json, sys, torch
        sys.path.append("{REPOSITORY / "tests"}")
        from support.counters import counting
        from support.device import on_a_gpu

        def loop(count, device):
            x = torch.arange(64.0).to(device)
            for t in range(count):
                x = (x * 2 + t).abs().remainder(1000) - 1
            return x.cpu()

        with on_a_gpu("cuda-shim"):
            for count in range(100, 104):
                loop(count, "braid")
                torch.ops.braid._wait_for_compiles()
            with counting() as counts:
                for count in range(120, 140):
                    assert loop(count, "braid").equal(loop(count, "cpu"))
        print(json.dumps(counts))
    """
    counts = json.loads(output_of(run_source(source, **DEFAULTS)))
    assert counts["ops_fused"] > 0.8 * counts["ops_recorded"]


def test_equal_layers_share_a_plan_forward_and_backward():
    source = """
        import json, torch, torch_braid
        from torch import nn

        def gradients(device):
            torch.manual_seed(0)
            layers = [m for _ in range(100) for m in (nn.Linear(32, 32), nn.Softplus(), nn.LayerNorm(32))]
            model = nn.Sequential(*layers).double().to(device)
            for _ in range(10):
                model(torch.randn(16, 32).double().to(device)).sin().sum().backward()
            return [parameter.grad.cpu() for parameter in model.parameters()]

        torch.testing.assert_close(gradients("braid"), gradients("cpu"), rtol=1e-6, atol=1e-6)
        print(json.dumps(torch.braid.stats()))
    """
    counts = json.loads(output_of(run_source(source, **DEFAULTS)))
    assert counts["ops_fused"] > counts["ops_recorded"] / 4
    assert counts["graphs_lowered"] <= 4


def test_running_out_of_memory_between_pieces_spoils_only_what_depends_on_it():
    source = f"""
        import sys, pytest, torch, torch_braid
        sys.path.append("{REPOSITORY / "tests"}")
        from support import faults

        def steps(x):
            for _ in range(60):
                x = (x + 1).abs() * 1
            return x

        def program(older, large):
            apart, newer = steps(torch.zeros(4, device="braid")), older + 1
            kept = large.flip(0)
            newer.add_(kept[:4])
            older.add_(kept[:4])
            return steps(apart), newer, steps(newer), steps(older), kept

        torch.set_num_threads(1)
        large = torch.ones(faults.LARGE_ELEMENTS).to("braid")
        results = program(torch.zeros(4).to("braid"), large)
        assert [result[0].item() for result in results] == [120, 2, 62, 61, 1]
        older = torch.zeros(4).to("braid")
        apart, *spoiled = program(older, large)
        with faults.room_for(2 * faults.LARGE_ELEMENTS), pytest.raises(RuntimeError, match="allocate"):
            torch.braid.synchronize()
        assert (apart.tolist(), older.tolist()) == ([120] * 4, [0] * 4)
        for tensor in spoiled:
            with pytest.raises(RuntimeError, match="allocate"):
                tensor.cpu()
        print(torch.braid.stats()["graphs_run"])
    """
    assert int(output_of(run_source(source, **DEFAULTS))) > 20
