"""Comparisons with eager PyTorch. A `*_difference` function returns one line on what is wrong, or None."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from support import null_cuda
from support.device import DEVICE, TARGET, as_reference


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """Reads a tensor's present values into host memory of their own."""
    return tensor.detach().to("cpu", copy=True)


def significant_strides(tensor: torch.Tensor) -> tuple[int | None, ...]:
    """The strides that address memory; those of empty tensors and of dimensions of size 1 do not."""
    if tensor.numel() == 0:
        return ()
    return tuple(stride if size > 1 else None for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def layout_difference(actual: torch.Tensor, expected: torch.Tensor, strides: bool = True) -> str | None:
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, eager has {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape {tuple(actual.shape)}, eager has {tuple(expected.shape)}"
    if strides and significant_strides(actual) != significant_strides(expected):
        return f"strides {actual.stride()}, eager has {expected.stride()} for shape {tuple(actual.shape)}"
    return None


def widened(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.to(torch.complex128).resolve_conj())
    return tensor.double() if tensor.is_floating_point() else tensor


def value_difference(actual: torch.Tensor, expected: torch.Tensor, rtol: float = 0, atol: float = 0) -> str | None:
    """Compares host tensors of one shape. NaN equals NaN, and integers are always compared exactly."""
    if null_cuda.IS_LOADED:
        return None
    if actual.dtype == expected.dtype and not actual.is_complex() and torch.equal(actual, expected):
        return None
    actual, expected = widened(actual), widened(expected)
    if expected.is_floating_point():
        wrong = ~torch.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values differ; "
        f"at {index}: {actual[index].item()!r}, expected {expected[index].item()!r}"
    )


def largest_finite(tensor: torch.Tensor) -> float:
    return float(widened(tensor).nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def accuracy_difference(actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> str | None:
    """Holds a result whose sums may be reordered to eager's accuracy, measured against a float64 result."""
    if not (eager.is_floating_point() or eager.is_complex()):
        return value_difference(actual, eager)
    eager_error = largest_finite(widened(eager) - widened(exact))
    rounding = torch.finfo(eager.dtype).eps * largest_finite(exact)
    ulps = {torch.float16: 2, torch.bfloat16: 2, torch.float64: 64}.get(eager.dtype, 8)
    return value_difference(actual, eager, atol=4 * eager_error + ulps * rounding)


def assert_no_differences(differences: dict[str, str | None]) -> None:
    """Fails with every named difference at once, since one fault seldom shows in one op only."""
    lines = [f"{name}: {difference}" for name, difference in differences.items() if difference]
    assert differences, "nothing was compared"
    if lines:
        raise AssertionError(f"{len(lines)} of {len(differences)} are wrong:\n" + "\n".join(lines))


def ignoring_values(assert_close: Callable[..., None]) -> Callable[..., None]:
    """What is left of torch.testing.assert_close on the double of CUDA. The device still has to run the work."""

    def blank(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return 0
        to_host(leaf)
        return torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device="meta")

    return lambda actual, expected, **options: assert_close(
        tree_map(blank, actual), tree_map(blank, expected), **options
    )


def assert_holds(tensor: torch.Tensor, values: Any, dtype: torch.dtype = torch.float32) -> None:
    """Checks a tensor of the device under test against literal values, exactly."""
    assert tensor.device.type == DEVICE
    torch.testing.assert_close(to_host(tensor), torch.tensor(values, dtype=dtype), rtol=0, atol=0, equal_nan=True)


def assert_matches_eager(scenario: Callable[[str], Any], tolerance: float = 0, backward: bool = False) -> None:
    """Checks that the tensors returned by scenario(device) have eager's dtypes, shapes, strides and values.

    Plain CUDA tensors cannot run backward beside Braid, so a scenario with `backward` is compared with the CPU.
    """
    reference = "cpu" if backward else TARGET
    if reference != TARGET:
        tolerance = max(10 * tolerance, 1e-5)
    with as_reference():
        expected = tree_leaves(scenario(reference))
    actual = tree_leaves(scenario(DEVICE))
    differences = {}
    for index, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
        assert ours.device.type == DEVICE, f"result {index} is on {ours.device}"
        difference = layout_difference(ours, eagers, strides=reference == TARGET)
        differences[f"result {index}"] = difference or value_difference(
            to_host(ours), to_host(eagers), tolerance, tolerance
        )
    assert_no_differences(differences)
