"""Views, in-place writes and storage changes take effect in program order, whenever they are read."""

import itertools

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_results_see_their_inputs_as_they_were_at_the_call(order):
    x = torch.arange(4.0, device=DEVICE)
    first = x + 10
    x[::2].sub_(5)
    second = x + 10
    x[1:].fill_(7)
    reads = [(first, [10, 11, 12, 13]), (second, [5, 11, 7, 13]), (x, [-5, 7, 7, 7])]
    for index in order:
        assert_holds(*reads[index])


def test_a_write_never_clobbers_what_its_kernel_has_yet_to_read(codegen):
    def scenario(device):
        turned, reversed_, forward, backward, centred = (noise(device, 41, 41, seed=seed) for seed in range(5))
        turned.add_(turned.t() * 3)
        reversed_.copy_(reversed_.flip(0) - 1)
        forward[:, 2:] = forward[:, :-2] * 2
        backward[:-1] = backward[1:].neg()
        centred.sub_(centred[0].clone())
        return turned, reversed_, forward, backward, centred

    assert_matches_eager(scenario)


def test_swapping_halves_through_a_temporary(codegen):
    x = torch.arange(6.0, device=DEVICE)
    x[:3], x[3:] = x[3:].clone(), x[:3].clone()
    assert_holds(x, [3, 4, 5, 0, 1, 2])


def test_overlapping_and_expanded_views_see_later_writes(codegen):
    def scenario(device):
        base = noise(device, 12) * 2
        views = base.unfold(0, 4, 2), base.as_strided((4, 3), (1, 2), 2), base[5].expand(2, 3)
        before = [view - 1 for view in views]
        base[4:7].zero_()
        return before, [view - 1 for view in views], views

    assert_matches_eager(scenario)


def test_writes_that_depend_on_loop_order_are_refused():
    x = noise(DEVICE, 6) + 1
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(3).mul_(2)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])
    torch.testing.assert_close(x.cpu(), noise("cpu", 6) + 1, rtol=0, atol=0)


def test_views_record_nothing():
    x = noise(DEVICE, 4, 6)
    with counting() as counts:
        view = x.t()[1:, ::2].unsqueeze(0).expand(3, 5, 2).diagonal(0, 1, 2)
    assert view.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    assert counts["ops_recorded"] == 0


def test_a_view_outlives_its_base():
    base = torch.arange(6.0, device=DEVICE) * 3
    middle = base[2:4]
    base.add_(1)
    del base
    assert_holds(middle, [7, 10])
    assert_holds(middle.as_strided((6,), (1,), 0), [1, 4, 7, 10, 13, 16])


def test_writing_through_data_is_shared_and_assigning_it_is_not():
    def scenario(device):
        parameter = torch.nn.Parameter(noise(device, 2, 3))
        row = parameter.detach()[0]
        parameter.data.add_(1)
        parameter.data = parameter.data * 2
        row.zero_()
        parameter.data[1].neg_()
        assert parameter._version == 1
        return parameter, row

    assert_matches_eager(scenario)


def test_resize_keeps_pending_values_and_views():
    x = torch.arange(4.0, device=DEVICE) + 1
    head = x[:2]
    x.resize_(2, 4)[1].fill_(9)
    head.neg_()
    assert_holds(x, [[-1, -2, 3, 4], [9, 9, 9, 9]])
    assert_holds(x.resize_(3), [-1, -2, 3])


def test_set_shares_a_pending_storage():
    source = torch.arange(6.0, device=DEVICE) * 2
    window = torch.empty(0, device=DEVICE).set_(source.untyped_storage(), 1, (2,), (3,))
    whole = torch.empty(0, device=DEVICE).set_(source)
    window.add_(100)
    assert whole.is_set_to(source)
    assert_holds(whole, [0, 102, 4, 6, 108, 10])
    assert whole.set_().numel() == 0


def test_views_of_another_dtype_share_bytes(codegen):
    def scenario(device):
        x = noise(device, 8) * 2
        x.view(torch.int32).bitwise_and_(0x7FFF0000)
        x.view(torch.uint8)[4:8].zero_()
        return x + 1, x.view(torch.int16) + 1

    assert_matches_eager(scenario)


def test_data_ptr_is_stable_and_tells_storages_apart():
    x, y = noise(DEVICE, 8) * 2, noise(DEVICE, 8) * 2
    pointer = x.data_ptr()
    x.add_(1).cpu()
    assert x.data_ptr() == pointer != y.data_ptr()
    assert x[3:].data_ptr() == pointer + 3 * x.element_size()
