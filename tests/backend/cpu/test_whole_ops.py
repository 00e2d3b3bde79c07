"""Draws, sorts, searches and counts on Braid's own kernels give exactly what eager gives."""

import pytest
import torch
from support.device import DEVICE, seed_generators
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, own_calls, whole_numbers

pytestmark = NEEDS_OWN_KERNELS

FLOATS = [torch.float32, torch.float64]
ODD_VALUES = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1e-42, -1e-42])


def with_ties_and_odd_values(dtype, *sizes):
    values = normal_numbers(*sizes).flatten().double() * 1000
    values[::3] = whole_numbers(*sizes).flatten()[::3]
    if dtype.is_floating_point:
        values[::7] = ODD_VALUES.repeat(len(values))[: len(values[::7])]
    else:
        values = values.long()
        values[::11], values[5::11] = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return values.view(sizes).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [512, 527, 1025, 4992, 100_003])
@pytest.mark.parametrize("draws_before", [0, 1, 623])
def test_draws_are_eagers(dtype, count, draws_before, threads):
    def program(x):
        seed_generators(x.device.type, 7)
        torch.rand(draws_before, device=x.device)
        drawn = torch.randn_like(x), torch.rand_like(x), torch.empty_like(x).normal_(-3, 0.1)
        return *drawn, torch.empty_like(x).uniform_(-0.7, 5), torch.randn(3, device=x.device)

    assert own_calls(program, torch.zeros(count, dtype=dtype)) == 4 + (draws_before > 512)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sizes", [(513,), (3, 50_001), (600, 7)])
def test_exponentials_and_samples_are_eagers(dtype, sizes, threads):
    def program(x):
        seed_generators(x.device.type, 7)
        samples = x.multinomial(1), x.multinomial(1, replacement=True), x.multinomial(5), x.multinomial(2, True)
        return *samples, torch.empty_like(x).exponential_(2.5), torch.rand(3, device=x.device)

    weights = normal_numbers(*sizes).abs().to(dtype)
    weights[..., 3] = 0
    assert own_calls(program, weights) == 4


def test_draws_come_from_the_generator_that_is_given():
    def program(x):
        return x.normal_(generator=torch.Generator(x.device).manual_seed(3))

    before = torch.get_rng_state()
    assert own_calls(program, torch.zeros(1000)) == 1
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda x: x.normal_(0, -1), "std >= 0"),
        (lambda x: x.uniform_(2, 1), "from"),
        (lambda x: x.uniform_(-3e38, 3e38), "exceed"),
        (lambda x: x.exponential_(0), "lambda > 0"),
        (lambda x: x.multinomial(1), "sum of probabilities"),
        (lambda x: (x - 1).multinomial(1), "element < 0"),
        (lambda x: (1 / x).multinomial(1), "inf"),
        (lambda x: (x / x).multinomial(1), "nan"),
        (lambda x: (x + 1).multinomial(1001), "without replacement"),
        (lambda x: x[:1].expand(1000).uniform_(), "more than one element"),
    ],
)
def test_bad_draws_are_refused(draw, message):
    with pytest.raises(RuntimeError, match=message):
        draw(torch.zeros(1000, device=DEVICE))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16, torch.float16, torch.int32, torch.int64])
@pytest.mark.parametrize(
    ("sizes", "dim"), [((10,), 0), ((300, 64), 1), ((9, 65), -1), ((3, 700, 5), 1), ((5000, 2), 0), ((140_000,), 0)]
)
def test_sorts_give_eagers_order_of_ties(dtype, sizes, dim, threads):
    def program(x):
        sorts = [x.sort(dim=dim, descending=down, stable=stable) for down in (False, True) for stable in (False, True)]
        return [(values, values.signbit(), positions) for values, positions in sorts]

    has_atens_radix_sort = sizes == (140_000,) and not dtype.is_floating_point
    assert own_calls(program, with_ties_and_odd_values(dtype, *sizes)) == (2 if has_atens_radix_sort else 4)


PATTERNS = {
    "equal": torch.zeros_like,
    "two values": lambda k: k % 2,
    "rising": lambda k: k // 3,
    "falling": lambda k: -k // 3,
    "high bits only": lambda k: k * 7 % 300 << 20,
    "up and down": lambda k: torch.minimum(k, len(k) - k),  # its pivots are so poor that the sort ends with heaps
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("length", [17, 18, 33, 5000, 70_000])
def test_sorts_of_regular_lines(pattern, length, threads):
    line = PATTERNS[pattern](torch.arange(length))[None]
    assert own_calls(lambda x: (x.argsort(), x.argsort(stable=True)), line) == 2


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64])
@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 100, 4096])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_searches(dtype, length, is_sorted, threads):
    lines, wanted = with_ties_and_odd_values(dtype, 3, length), with_ties_and_odd_values(dtype, 3, 1001)

    def program(lines, wanted):
        return (
            torch.searchsorted(lines, wanted),
            torch.searchsorted(lines[0], wanted, side="right", out_int32=True),
            torch.bucketize(wanted, lines[1], right=True),
        )

    assert own_calls(program, lines.sort().values if is_sorted else lines, wanted) == 3


def test_bad_searches_are_refused():
    lines = torch.zeros(3, 4, device=DEVICE)
    with pytest.raises(RuntimeError, match="opposites"):
        torch.searchsorted(lines, lines, side="left", right=True)
    with pytest.raises(RuntimeError, match="first N-1 dimensions"):
        torch.searchsorted(lines, lines[:2])


def with_a_few_odd_values(dtype, *sizes):
    x = normal_numbers(*sizes).to(dtype)
    x.view(-1)[:: x.numel() // 8][:8] = ODD_VALUES
    return x


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("bins", "low", "high"), [(1, -1, 1), (64, -4, 4), (100, -0.3, 0.7), (999, 1e-3, 2.1)])
def test_histc_puts_the_edges_in_eagers_bins(dtype, bins, low, high, threads):
    edges = torch.linspace(low, high, bins + 1, dtype=dtype)
    beside = [edges.nextafter(torch.tensor(end, dtype=dtype)) for end in (-torch.inf, torch.inf)]
    finite = torch.cat([edges, *beside, normal_numbers(100_003).to(dtype)])
    odd = torch.cat([finite, ODD_VALUES.to(dtype)])
    assert own_calls(lambda finite, odd: (finite.histc(bins), odd.histc(bins, low, high)), finite, odd) == 2


def test_histc_of_an_empty_or_bad_range():
    assert own_calls(lambda x: x.histc(10), torch.ones(2000)) == 0
    x = torch.ones(2000, device=DEVICE)
    with pytest.raises(RuntimeError, match="larger than min"):
        x.histc(10, 2, 1)
    with pytest.raises(RuntimeError, match="not finite"):
        (x / 0).histc(10)


def all_forms_of_unique(x):
    return x.unique(), x.unique(return_inverse=True), x.unique(return_inverse=True, return_counts=True)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16, torch.int32, torch.int64])
def test_unique_of_any_numbers(dtype, threads):
    assert own_calls(all_forms_of_unique, with_ties_and_odd_values(dtype, 7, 1001)) == 3


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("end", ["min", "max"])
def test_unique_of_a_narrow_range(dtype, end, threads):
    steps = (whole_numbers(300, 301, most=40).abs() * 3).to(dtype)
    x = torch.iinfo(dtype).min + steps if end == "min" else torch.iinfo(dtype).max - steps
    assert own_calls(all_forms_of_unique, x) == 3


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_bincount(dtype, threads):
    x = (whole_numbers(100_003, most=50) + 60).to(dtype)
    counted = own_calls(lambda x: (x.bincount(), x.bincount(minlength=300), x.bincount(x.float())), x)
    assert counted == (2 if torch.get_num_threads() > 1 else 0)


def test_bincount_refuses_a_negative_number():
    with pytest.raises(RuntimeError, match="non-negative"):
        torch.arange(-1, 100_000, device=DEVICE).bincount()
