import pytest
import torch
from support.compare import to_host
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]


def test_a_rehearsal_gives_the_values_and_says_which_steps_are_shared():
    def program(x):
        return (x.T @ x).mode(1).values

    x = whole_numbers(512, 256, most=1)
    to_host(program(x.to(DEVICE)))
    torch.ops.braid._start_rehearsal(16)
    result = to_host(program(x.to(DEVICE)))
    names, seconds, seconds_of_busiest = torch.ops.braid._finish_rehearsal()
    assert result.equal(program(x))
    assert names == ["mm [256, 512] [512, 256]", "mode [256, 256]"]
    assert seconds_of_busiest[0] < seconds[0] and seconds_of_busiest[1] == seconds[1]
