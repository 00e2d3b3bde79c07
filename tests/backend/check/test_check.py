"""BRAID_CHECK catches a wrong kernel, library call or replay, keeps the right result, and is quiet otherwise."""

import contextlib
import itertools

import pytest
import torch
from support import null_cuda
from support.counters import counting
from support.data import noise
from support.device import BUILT_WITH_CUDA, DEFAULT_CODEGEN, DEVICE, checking, load_shim, on_a_gpu, use_codegen
from support.fresh_process import output_of, run_source
from support.ordinary import PROGRAMS
from support.programs import program_difference
from support.random_programs import random_program
from torch.nn import functional as F

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("error:braid")]


@pytest.fixture(autouse=True)
def check():
    with checking():
        yield


@pytest.fixture
def wrong_kernels():
    load_shim()
    use_codegen("planted-fault")
    yield
    use_codegen(DEFAULT_CODEGEN)


@contextlib.contextmanager
def planted_on_the_gpu(fault):
    with on_a_gpu():
        torch.ops.braid_shim.plant_fault(fault)
        try:
            yield
        finally:
            torch.ops.braid_shim.plant_fault("")


def layers(x, weight):
    return ((x * 0.5).tanh() @ weight).exp() @ weight + 1


@pytest.mark.cpu_target
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_a_wrong_kernel_is_named_and_the_builtins_result_is_kept(wrong_kernels, dtype):
    def step(x, total):
        total.add_((x @ x).mul(0.1).cos())
        return (x.abs() + 1).sqrt() @ total

    inputs = [
        [noise(device, 40, 40, dtype=dtype), torch.ones(40, 40, dtype=dtype).to(device)] for device in (DEVICE, "cpu")
    ]
    ours, eagers = inputs
    with (
        counting() as counts,
        pytest.warns(UserWarning, match="mismatch in a kernel for mul.Tensor, cos, add_") as caught,
    ):
        for _ in range(3):
            assert torch.equal(step(*ours).cpu(), step(*eagers))
    assert len(caught) == counts["checks_failed"] == 1
    assert "sqrt" not in str(caught[0].message)
    assert counts["ops_fused"] == 0


@pytest.mark.cpu_target
def test_wrong_indices_are_caught(wrong_kernels):
    x = noise(DEVICE, 50, 70)
    with pytest.warns(UserWarning, match="argmax: 50 of 50 values differ"):
        assert torch.equal((x * 2).argmax(1).cpu(), x.cpu().argmax(1))


@pytest.mark.cpu_target
def test_one_wrong_element_beside_a_masks_lowest_value_is_caught(wrong_kernels):
    x = torch.full((5000,), torch.pi / 4)  # where the sine is the cosine
    x[1234] += 1e-3
    is_masked = (torch.arange(5000) % 3 == 0).to(DEVICE)
    with pytest.warns(UserWarning, match="1 of 5000 values differ; element 1234"):
        x.to(DEVICE).cos().masked_fill(is_masked, torch.finfo().min).cpu()


@pytest.mark.cpu_target
def test_without_the_check_the_planted_fault_shows(wrong_kernels):
    torch.ops.braid._set_checking(False)
    assert torch.zeros(4).to(DEVICE).cos().tolist() == [0] * 4


@pytest.mark.cpu_target
@pytest.mark.skipif(not BUILT_WITH_CUDA, reason="needs a Braid built with CUDA")
def test_a_wrong_library_call_is_caught():
    x, weight = noise("cpu", 8, 8), noise("cpu", 8, 8, seed=1)
    with planted_on_the_gpu("product"):
        ours = x.to(DEVICE), weight.to(DEVICE)
        with pytest.warns(UserWarning, match="mismatch in a call for mm"):
            assert torch.equal(layers(*ours).cpu(), layers(x, weight))


@pytest.mark.cpu_target
def test_a_wrong_replay_is_caught_and_not_repeated():
    x, weight = noise("cpu", 8, 8), noise("cpu", 8, 8, seed=1) / 8
    with planted_on_the_gpu("replay"), counting() as counts:
        ours = x.to(DEVICE), weight.to(DEVICE)
        with pytest.warns(UserWarning, match="mismatch in a replayed CUDA graph for add.Tensor"):
            for _ in range(12):
                torch.testing.assert_close(layers(*ours).cpu(), layers(x, weight))
    assert counts["cuda_graphs_replayed"] == counts["checks_failed"] == 1


def test_each_form_of_a_plan_is_checked_once():
    def checks_in(rows):
        x = noise(DEVICE, rows, 9)
        with counting() as counts:
            result = (x.erf() + 3).sum(1)
        assert counts["ops_fused"] == 3 and result.shape == (rows,)
        return counts["checks_passed"]

    assert [checks_in(rows) for rows in (5, 5, 6, 7, 6)] == [1, 0, 1, 1, 0]


@pytest.mark.needs_values
def test_draws_and_writes_happen_once_in_checked_runs_and_replays():
    def run(device):
        torch.manual_seed(5)
        x, total = noise(device, 16, 16), torch.zeros(16, 16, device=device)
        for _ in range(10):
            total.add_(F.dropout((x * torch.rand_like(x)) @ x)).sum().item()
        return total.cpu()

    with on_a_gpu(), counting() as counts:
        actual = run(DEVICE)
    torch.testing.assert_close(actual, run(torch.braid.target()), rtol=1e-4, atol=1e-4)
    assert counts["cuda_graphs_replayed"] > 0 and counts["checks_passed"] > 0


ALL_ROUNDING = {
    "a sum that cancels": lambda x: (x - x.mean(0)).sum(0),
    "a threshold at the value itself": lambda x: x.sin().square() + x.cos().square() >= 1,
    "an argmax among near ties": lambda x: (x.tanh() / x.sinh() * x.cosh()).argmax(1),
    "a long norm, where the builtin drifts": lambda x: (x.abs().repeat(64, 1) * 0 + 0.1).norm(),
}


@pytest.mark.parametrize("name", ALL_ROUNDING)
def test_results_that_rounding_decides_raise_no_alarm(native_codegen, name):
    x = noise(DEVICE, 500, 300)
    with counting() as counts:
        ALL_ROUNDING[name](x).cpu()
    assert counts["checks_passed"] > 0


@pytest.mark.parametrize("name", ["gpt2_in_float32", "residual_blocks_in_bfloat16", "policy_gradient"])
@pytest.mark.cpu_target
def test_training_raises_no_alarm(native_codegen, name):
    pytest.importorskip("transformers")
    with counting() as counts, contextlib.closing(PROGRAMS[name].steps_on(DEVICE)) as steps:
        for loss in itertools.islice(steps, 3):
            loss.item()
    assert counts["checks_passed"] > 20


def test_random_programs_raise_no_alarm():
    with on_a_gpu(), counting() as counts:
        for seed in range(1000, 1015):
            assert program_difference(random_program(seed).until_replayed()) is None
    assert counts["checks_passed"] > 0 and counts["cuda_graphs_replayed"] > 0


@pytest.mark.cpu_target
def test_an_error_of_the_builtins_is_raised_as_ever():
    table, rows = noise(DEVICE, 4, 3), torch.tensor([0, 1]).to(DEVICE)
    (table[rows] * 2).cpu()
    with pytest.raises(IndexError):
        (table[rows + 7] * 2).cpu()


def test_the_variable_turns_it_on():
    source = """
        import torch, torch_braid
        (torch.ones(3, device="braid") * 2).cpu()
        print(torch.braid.stats()["checks_passed"])
    """
    assert [output_of(run_source(source, BRAID_CHECK=value)) for value in "01"] == ["0", "1"]


@pytest.mark.needs_double
def test_without_memory_for_the_check_the_builtins_run():
    x = torch.empty(1 << 26, device=DEVICE).zero_()
    torch.braid.empty_cache()
    with null_cuda.free_memory(x.nbytes // 2), counting() as counts, pytest.warns(UserWarning, match="could not check"):
        x.mul_(2).add_(1)[0].item()
    assert (counts["ops_builtin"], counts["ops_fused"], counts["checks_failed"]) == (2, 0, 0)
