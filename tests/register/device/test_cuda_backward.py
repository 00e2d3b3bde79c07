"""PyTorch cannot run backward through plain CUDA tensors beside Braid, and the user is told why."""

import pytest
import torch
from support.faults import backward_on_fake_cuda
from support.forked import run_forked
from support.fresh_process import output_of

pytestmark = pytest.mark.braid_only


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch cannot even fake a CUDA tensor's gradient")
def test_the_error_names_the_cause_and_the_cure():
    errors = output_of(run_forked(backward_on_fake_cuda)).splitlines()
    assert len(errors) == 2
    for error in errors:
        assert "one accelerator in a process" in error
        assert "a process that does not load Braid" in error
        assert "INTERNAL ASSERT" not in error


def test_other_errors_of_backward_keep_their_words():
    loss = torch.ones(2, device="braid", requires_grad=True).exp().sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()
