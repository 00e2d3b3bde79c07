"""Made-up calls with mixed dtypes and hostile values: a slice of scripts/checks/overload_sweep.py."""

import pytest
import torch
import yaml
from support.compare import assert_matches_eager
from support.counters import counting
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python

SWEEP = REPOSITORY / "scripts" / "checks" / "overload_sweep.py"
# Their composites read memory, or depend on the device, or they trust values that a stand-in would not have.
DELICATE = ("ldexp.Tensor", "kaiser_window", "linalg_ldl_solve", "masked_scatter_", "quantile", "_lazy_clone", "range")


@pytest.mark.braid_only
@pytest.mark.cpu_target
@pytest.mark.parametrize(
    "choice", [("--fusible", "--calls", 25), ("--slice", 120, "--also", *DELICATE)], ids=["fusible", "any"]
)
def test_a_seeded_slice_matches_eager(choice):
    assert output_of(run_python(SWEEP, *choice, "--jobs", 1)).endswith("; 0 failed")


@pytest.mark.braid_only
def test_numbers_promote_integers_in_fused_limits(codegen):
    def scenario(device):
        counts = torch.arange(4).to(device)
        return counts / counts.clamp_min(1e-9), counts.clamp_max(1.5), counts.bool().clamp_min(3)

    with counting() as counts:
        assert_matches_eager(scenario)
    assert counts["ops_fused"] >= 4


def test_an_op_that_trusts_its_values_never_runs_on_made_up_ones(streaming_codegen):
    def scenario(device):
        matrix = torch.arange(25.0).view(5, 5).sin()
        inputs = [x.to(device) for x in (*torch.linalg.ldl_factor(matrix + matrix.T), matrix)]
        points = torch.ones(300).to(device)
        wide = points[:, None] * points
        return torch.linalg.ldl_solve(*inputs), wide.masked_scatter_(wide < 0, points[:1]).sum()

    assert_matches_eager(scenario, 1e-4)


def test_the_boxed_rows_name_ops_of_aten():
    rows = yaml.safe_load((REPOSITORY / "ops/braid_native_functions.yaml").read_text())["boxed"]
    missing = [name for row in rows for name in row["ops"] if not hasattr(torch.ops.aten, name)]
    assert not missing
