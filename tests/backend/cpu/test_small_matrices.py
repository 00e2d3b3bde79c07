"""Batches of small matrices are factored a vector at a time, with LAPACK's accuracy and its errors."""

import re
from itertools import product

import pytest
import torch
from support.compare import assert_matches_eager, to_host
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, own_calls, with_gradients
from torch import linalg

pytestmark = NEEDS_OWN_KERNELS

OPS = {
    "solve": lambda a, b: linalg.solve(a, b),
    "solve for vectors": lambda a, b: linalg.solve(a, b[..., 0]),
    "inv": lambda a, b: linalg.inv(a),
    "det": lambda a, b: linalg.det(a),
    "slogdet": lambda a, b: torch.mul(*linalg.slogdet(a)),
    "cholesky": lambda a, b: linalg.cholesky(a),
    "upper cholesky": lambda a, b: linalg.cholesky(a, upper=True),
}
LAYOUTS = {
    "rows": lambda a: a,
    "columns": lambda a: a.mT.contiguous().mT,
    "permuted batch": lambda a: a.transpose(0, 1).contiguous().transpose(0, 1),
}
each_op = pytest.mark.parametrize("name", OPS)


def well_conditioned(name, size, batch=(3, 7)):
    """Rotations need pivots. The other triangle of a symmetric matrix is spoiled, since it must not be read."""
    rotations = linalg.qr(normal_numbers(*batch, size, size).double())[0].contiguous()
    scaled = rotations * (1 + normal_numbers(*batch, 1, size).abs())
    if "cholesky" not in name:
        return scaled
    symmetric = scaled @ scaled.mT
    return symmetric.triu() if "upper" in name else symmetric.tril()


@each_op
@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-5), (torch.float64, 1e-13)])
def test_values_and_layouts(name, size, layout, dtype, tolerance):
    a, b = LAYOUTS[layout](well_conditioned(name, size).to(dtype)), normal_numbers(3, 7, size, 11).to(dtype)
    assert own_calls(OPS[name], a, b, tolerance=tolerance) == 1


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_backward_can_use_the_factors(name, layout):
    a, b = LAYOUTS[layout](well_conditioned(name, 4)), normal_numbers(3, 7, 4, 2).double()
    assert own_calls(with_gradients(lambda a: OPS[name](a, b.to(a.device))), a, tolerance=1e-12) >= 1


def assert_as_accurate_as_lapack(op, a, b):
    exact = op(a.double(), b.double()).reshape(len(a), -1)

    def errors(result):
        return (to_host(result).reshape(len(a), -1) - exact).norm(dim=1) / exact.norm(dim=1)

    shares = torch.tensor([0.5, 0.99], dtype=torch.float64)
    ours, lapacks = errors(op(a.to(DEVICE), b.to(DEVICE))), errors(op(a, b))
    assert (ours.quantile(shares) <= 2 * lapacks.quantile(shares)).all()


@each_op
@pytest.mark.parametrize("size", [3, 8])
def test_as_accurate_as_lapack(name, size, threads):
    a, b = normal_numbers(5000, size, size), normal_numbers(5000, size, 2)
    assert_as_accurate_as_lapack(OPS[name], a @ a.mT + 1e-3 * torch.eye(size) if "cholesky" in name else a, b)


@pytest.mark.parametrize("name", [name for name in OPS if "det" not in name])
def test_a_singular_matrix_gets_eagers_error(name):
    a, b = well_conditioned(name, 3, batch=(40,)), normal_numbers(40, 3, 2).double()
    a[17] = 1
    with pytest.raises(linalg.LinAlgError) as eagers:
        OPS[name](a, b)
    with pytest.raises(linalg.LinAlgError) as ours:
        OPS[name](a.to(DEVICE), b.to(DEVICE))
    assert str(ours.value) == str(eagers.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_doubtful_matrices_get_lapacks_results(dtype, layout):
    counted, limits = torch.arange(1.0, 10).view(3, 3).to(dtype), torch.finfo(dtype)
    identity = torch.eye(3, dtype=dtype)
    doubtful = [counted, counted / 10, counted * 0, identity * limits.max, identity * limits.tiny / 4]
    doubtful += [identity.masked_fill(counted == 5, value) for value in (torch.nan, torch.inf, 0)]
    a = LAYOUTS[layout](torch.stack([*doubtful, *[identity] * 16]).view(4, 6, 3, 3))

    def scenario(device):
        own = a.to(device)
        return (
            linalg.inv_ex(own),
            linalg.solve_ex(own, own),
            linalg.det(own),
            linalg.slogdet(own),
            linalg.cholesky_ex(own),
        )

    assert_matches_eager(scenario)


def triangular_solver(upper, left, unit):
    def solve(a, b):
        return linalg.solve_triangular(a, b if left else b.mT, upper=upper, left=left, unitriangular=unit)

    return solve


SUBSTITUTIONS = {
    **{f"upper, left, unit: {flags}": triangular_solver(*flags) for flags in product((False, True), repeat=3)},
    "lower factor": lambda a, b: torch.cholesky_solve(b, a),
    "upper factor": lambda a, b: torch.cholesky_solve(b, a, upper=True),
}
each_substitution = pytest.mark.parametrize("name", SUBSTITUTIONS)


def with_a_heavy_diagonal(*sizes):
    """Both triangles are filled, so reading the wrong one shows."""
    return normal_numbers(*sizes) / 4 + 2 * torch.eye(sizes[-1])


@each_substitution
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize(
    ("matrices", "sides"),
    [((3, 7, 1, 1), (3, 7, 1, 4)), ((37, 3, 3), (37, 3, 1)), ((3, 1, 8, 8), (7, 8, 11)), ((5, 5), (20, 5, 2))],
)
def test_substitutions(name, dtype, tolerance, matrices, sides):
    a, b = with_a_heavy_diagonal(*matrices).to(dtype), normal_numbers(*sides).to(dtype)
    for own in (a, LAYOUTS["columns"](a)):
        assert own_calls(SUBSTITUTIONS[name], own, b, tolerance=tolerance) == 1


@each_substitution
def test_substitutions_are_as_accurate_as_lapacks(name, threads):
    a, b = normal_numbers(5000, 6, 6), normal_numbers(5000, 6, 2)
    assert_as_accurate_as_lapack(SUBSTITUTIONS[name], a, b)


@each_substitution
def test_doubtful_triangles_get_lapacks_results(name):
    a, b = torch.eye(3).repeat(24, 1, 1), torch.eye(3).repeat(24, 1, 1)
    for k, value in enumerate([0, 1e-42, torch.inf, torch.nan]):
        a[k, 1, 1] = a[4 + k, 0, 2] = a[4 + k, 2, 0] = b[8 + k, 1, 1] = value
    assert own_calls(SUBSTITUTIONS[name], a, b) == 1


@pytest.mark.parametrize("name", ["upper, left, unit: (False, True, False)", "lower factor"])
@pytest.mark.parametrize("sides", [(20, 4, 2), (21, 3, 2), (3,)])
def test_sides_that_do_not_fit_get_eagers_error(name, sides):
    a, b = with_a_heavy_diagonal(20, 3, 3), normal_numbers(*sides)
    with pytest.raises(RuntimeError) as eagers:
        SUBSTITUTIONS[name](a, b)
    with pytest.raises(RuntimeError, match=re.escape(str(eagers.value))):
        SUBSTITUTIONS[name](a.to(DEVICE), b.to(DEVICE))
