"""A flush changes no flag and no generator that another thread can see."""

import contextlib
import threading

import pytest
import torch
from support.device import DEVICE, seed_generators, synchronize

pytestmark = pytest.mark.braid_only


@contextlib.contextmanager
def watching(read):
    """Yields the set of values that another thread reads during the block."""
    seen, is_over = set(), threading.Event()

    def watch():
        while not is_over.is_set():
            seen.add(read())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield seen
    finally:
        is_over.set()
        thread.join()


def attribute(owner, name):
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


FLAGS = {
    "dtype": (torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "deterministic": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True),
    "precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "high"),
    "onednn": (*attribute(torch.backends.mkldnn, "enabled"), False),
    "benchmark": (*attribute(torch.backends.cudnn, "benchmark"), True),
    "accumulation": (*attribute(torch.backends.cuda.matmul, "allow_fp16_accumulation"), True),
}


@pytest.mark.parametrize("flag", FLAGS)
def test_work_from_before_a_change_does_not_bring_the_old_flag_back(flag):
    read, write, unusual = FLAGS[flag]
    x = torch.ones(1000, 1000).to(DEVICE)
    usual = read()
    write(unusual)
    try:
        product = x @ x
        before = torch.braid.stats()["graphs_run"]
    finally:
        write(usual)
    assert torch.braid.stats()["graphs_run"] == before + 1
    with watching(read) as seen:
        product.cpu()
    assert seen <= {usual}


@pytest.mark.cpu_target
def test_a_draw_with_no_generator_argument_has_been_made_when_its_call_returns():
    def dropped(device):
        seed_generators(device, 3)
        return torch.native_dropout(torch.ones(1 << 21, device=device), 0.3, True), torch.get_rng_state()

    expected, expected_state = dropped("cpu")
    for _ in range(2):
        results, state = dropped(DEVICE)
        synchronize()
        assert torch.equal(state, expected_state) and torch.equal(torch.get_rng_state(), state)
        torch.testing.assert_close([result.cpu() for result in results], list(expected), rtol=0, atol=0)
