"""A reference that has no tolerance, even where a last bit decides a comparison or an index.

Braid may differ from eager in two kinds of op. So the reference runs eagerly on the host, checks each such op alone for
its accuracy, and goes on with Braid's bits for it. All other ops must then give exactly the same values.

- An op whose sums may be reordered has the result that it had in Braid's run, which `Witness` kept.
- An inexact pointwise op has the result of a kernel that does nothing else, on flat operands. Braid's run did not keep
  it, so its plan was free to compute it several times, at any width, and must have had these bits every time.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from support.compare import to_host
from support.device import DEVICE, until_plans_take_over
from support.op_accuracy import name_of, pointwise_difference, reduction_difference

REORDERED = frozenset(
    {"sum", "mean", "prod", "var", "std", "var_mean", "std_mean", "logsumexp", "linalg_vector_norm", "mm", "addmm"}
    | {"_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data", "mse_loss"}
    | {"nll_loss_forward", "nll_loss_backward", "mse_loss_backward"}
    | {f"native_{kind}_norm{part}" for kind in ("layer", "group", "batch") for part in ("", "_backward")}
)
EXACT_POINTWISE = frozenset(
    {"add", "sub", "rsub", "mul", "div", "neg", "abs", "sgn", "sign", "relu", "threshold_backward", "floor", "clone"}
    | {"maximum", "minimum", "clamp", "clamp_min", "where", "masked_fill", "reciprocal"}
)
UNTAGGED_POINTWISE = frozenset(
    f"{name}{part}"
    for name in ("elu", "gelu", "leaky_relu", "mish", "softplus", "softshrink")
    for part in ("", "_backward")
)


class Inaccurate(Exception):
    """One op's result is further from the truth than eager's."""


def counter(name: str) -> int:
    """Reads a counter without running what is pending."""
    return int(torch.get_device_module(DEVICE).stats()[name])


def is_inexact_pointwise(op: Any, keywords: Any, result: Any) -> bool:
    if name_of(op) == "add" and "alpha" in (keywords or {}):  # Eager's vector loop rounds once, and its tail twice.
        return bool(result.dtype == torch.bfloat16)
    is_pointwise = torch.Tag.pointwise in op.tags or name_of(op) in UNTAGGED_POINTWISE
    return is_pointwise and name_of(op) not in EXACT_POINTWISE and result.is_floating_point()


class Witness(TorchDispatchMode):
    """Watches Braid's run. Keeps each reordered result, and for each inexact pointwise op whether it was recorded."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        ran_at_once = counter("ops_immediate")
        result = op(*arguments, **(keywords or {}))
        if name_of(op) in REORDERED:
            self.notes.append((op, tree_map_only(torch.Tensor, torch.clone, result)))
        elif is_inexact_pointwise(op, keywords, result):
            self.notes.append((op, counter("ops_immediate") == ran_at_once))
        return result


def from_its_own_kernel(op: Any, arguments: Any, keywords: Any, shape: torch.Size) -> torch.Tensor:
    def flat(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.expand(shape).flatten().contiguous().to(DEVICE)

    with _disable_current_modes():
        for _ in until_plans_take_over(2):  # The first call may run at once.
            operands, fused = tree_map_only(torch.Tensor, flat, arguments), counter("ops_fused")
            result = to_host(op(*operands, **keywords))
            if counter("ops_fused") > fused:
                break
    return result.view(shape)


class GuidedEager(TorchDispatchMode):
    """Runs on the host what `witness` saw. Pointwise ops keep eager's bits unless a plan ran them.

    `planned` has the places, among the witness's notes, of the ops that a plan ran. By default it ran them all.
    """

    def __init__(self, witness: Witness, planned: range | None = None) -> None:
        super().__init__()
        self.notes, self.place = witness.notes, -1
        self.planned = range(len(self.notes)) if planned is None else planned

    def next_note(self, op: Any) -> Any:
        self.place += 1
        seen, note = self.notes[self.place]
        assert seen is op, f"Braid's run had {seen} where eager has {op}"
        return note

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, name = keywords or {}, name_of(op)
        before = tree_map_only(torch.Tensor, torch.clone, arguments) if op._schema.is_mutable else arguments
        result = op(*arguments, **keywords)
        if name in REORDERED:
            ours = tree_map_only(torch.Tensor, to_host, self.next_note(op))
            difference = reduction_difference(op, before, keywords, ours, result)
        elif is_inexact_pointwise(op, keywords, result) and self.next_note(op) and self.place in self.planned:
            ours = from_its_own_kernel(op, before, keywords, result.shape)
            difference = pointwise_difference(op, before, keywords, ours, result)
        else:
            return result
        if difference:
            raise Inaccurate(f"{op}, {difference}")
        for eagers, braids in zip(tree_leaves(result), tree_leaves(ours), strict=True):
            if eagers is not None:
                eagers.copy_(braids)
        return result
