"""A cache that grows by cat is lengthened in place, and is an ordinary tensor to everything else."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, checking
from support.own_kernels import BFLOAT16, NEEDS_OWN_KERNELS, normal_numbers, saved_and_loaded

pytestmark = NEEDS_OWN_KERNELS

TOLERANCE = 1e-5


class Decoder:
    """One layer's attention, with two heads of keys for six of queries."""

    def __init__(self, device, dtype=torch.float32, repeats_heads=False, cache=None):
        self.device, self.dtype, self.repeats_heads = device, dtype, repeats_heads
        self.keys, self.values = cache or (part.to(device, dtype) for part in normal_numbers(2, 2, 2, 20, 16))

    def step(self, seed, tokens=1):
        numbers = torch.randn(2, 10, tokens, 16, generator=torch.Generator().manual_seed(seed))
        query, key, value = numbers.to(self.device, self.dtype).split([6, 2, 2], 1)
        self.keys, self.values = torch.cat([self.keys, key * 2], -2), torch.cat([self.values, value], -2)
        cache = [self.keys, self.values]
        if self.repeats_heads:
            cache = [part[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for part in cache]
        return F.scaled_dot_product_attention(query, *cache, enable_gqa=not self.repeats_heads)

    def generate(self, seeds):
        """Reads each token, as a loop that looks for the end does."""
        return torch.stack([to_host(self.step(seed)) for seed in seeds]).to(self.device)


def appends_in(scenario, tolerance=TOLERANCE):
    with counting() as counts:
        assert_matches_eager(scenario, tolerance)
    return counts["appends_in_place"]


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("repeats_heads", [False, True])
def test_few_tokens_copy_the_cache(repeats_heads, dtype, native_codegen):
    def scenario(device):
        decoder = Decoder(device, dtype, repeats_heads)
        return decoder.generate(range(100)), decoder.keys, decoder.values

    assert appends_in(scenario, TOLERANCE if dtype == torch.float32 else 0.03) >= 2 * 90


def test_several_tokens_in_one_graph_and_in_one_step():
    def scenario(device):
        decoder = Decoder(device)
        decoder.generate(range(3))
        return [decoder.step(seed, tokens) for seed, tokens in enumerate([1, 2, 1, 3, 60, 1])], decoder.keys

    scenario(DEVICE)  # the first call of each kind runs at once
    assert appends_in(scenario) >= 2 * 6


def test_two_continuations_of_one_cache_keep_their_own_tokens():
    def scenario(device):
        first = Decoder(device)
        first.generate(range(5))
        prefix = first.keys, first.values
        second = Decoder(device, cache=prefix)
        outputs = [decoder.generate([seed + k]) for seed in (10, 20, 30) for k, decoder in enumerate([first, second])]
        return outputs, prefix, first.keys, second.keys

    assert appends_in(scenario) >= 2 * 6


USES = {
    "kernel": lambda keys: keys + 1,
    "builtin": lambda keys: keys.sort(2).values,
    "at once": lambda keys: keys[keys > 0],
    "product within heads": lambda keys: keys.mT @ keys,
    "product across heads": lambda keys: keys.view(-1, 16).T @ keys.view(-1, 16).sign(),
    "write": lambda keys: keys[:, 1, 2:].mul_(3).clone(),
    "write at once": lambda keys: keys.copy_(torch.ones(keys.shape)).clone(),
    "saved": saved_and_loaded,
}


@pytest.mark.parametrize("use", USES)
def test_any_other_use_sees_a_plain_tensor(use):
    def scenario(device):
        decoder = Decoder(device)
        decoder.generate(range(4))
        older = decoder.keys
        decoder.generate(range(4, 7))
        used = USES[use](decoder.keys)
        to_host(used)
        return used, decoder.generate(range(7, 11)), decoder.keys, older

    assert appends_in(scenario, 1e-4) >= 2 * 6


def test_a_write_to_an_older_cache_stays_there():
    def scenario(device):
        decoder = Decoder(device)
        decoder.generate(range(4))
        older = decoder.keys
        output = decoder.step(4)
        older.zero_()
        return output, older, decoder.generate(range(5, 8)), decoder.keys

    assert appends_in(scenario) >= 2 * 4


def test_beams_are_reordered_and_cropped():
    def scenario(device):
        decoder, outputs = Decoder(device), []
        for seed in range(0, 12, 3):
            outputs.append(decoder.generate(range(seed, seed + 3)))
            order = torch.tensor([1, 0]).to(device)
            decoder.keys, decoder.values = decoder.keys[:, :, :-1], decoder.values.index_select(0, order)[:, :, 1:]
        return outputs, decoder.keys

    assert appends_in(scenario) >= 2 * 3


def test_threads_continue_and_read_one_cache():
    def scenario(device):
        first = Decoder(device)
        first.generate(range(5))

        def continuation(seed):
            output = Decoder(device, cache=(first.keys, first.values)).generate(range(seed, seed + 6))
            return output, to_host(first.keys).to(device)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(continuation, range(10, 90, 10)))

    assert appends_in(scenario) >= 2 * 8 * 3


def test_it_passes_the_checks():
    decoder = Decoder(DEVICE)
    decoder.generate(range(4))
    with checking(), counting() as counts:
        decoder.generate(range(4, 8))
    assert counts["checks_passed"] > 0
    assert counts["checks_failed"] == 0
