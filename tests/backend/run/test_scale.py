"""Memory and waiting stay bounded as dilations, keys, threads, processes and kernels grow."""

import pytest
from support import scale
from support.forked import run_forked
from support.fresh_process import output_of
from support.own_kernels import NEEDS_OWN_KERNELS

pytestmark = NEEDS_OWN_KERNELS


def output_with_plans(function):
    return output_of(run_forked(function, BRAID_CODEGEN="cpu", BRAID_COMPILE="sync"))


@pytest.mark.parametrize(
    ("function", "most_mebibytes"),
    [
        (scale.convolve_with_a_wide_dilation, 20),  # a padded copy has 119
        (scale.attend_to_many_keys, 20),  # whole rows of scores have 290
        (scale.find_gradients_of_attention_on_many_threads, 60),  # gradients for each thread have 128
        (scale.load_a_second_model, 200),  # the first has 384
        (scale.serve_in_a_forked_worker, 32),  # the weight has 64
    ],
)
def test_memory_stays_small(function, most_mebibytes):
    assert int(output_with_plans(function)) < most_mebibytes


def test_ctrl_c_ends_one_long_kernel():
    assert output_with_plans(scale.interrupt_one_long_kernel) == "2000000.0"


def test_an_op_on_a_long_list_finds_each_tensor():
    assert output_with_plans(scale.unscale_a_long_list) == "[0.5, 0.25, 0.5]"
