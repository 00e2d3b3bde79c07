"""Saves each sample of PyTorch's OpInfo database as an archive, and compares stock TorchScript's run with eager.

Covers each op's plain, in-place and out= forms and its gradients. Exits with 1 if an archive gives another result, or
fails in any way other than a refusal that names its cause.
"""

import argparse
import fnmatch
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import jit, opinfo
from support.device import DEVICE, seed_generators


def gradients(outputs: Any, inputs: list[torch.Tensor], order: int) -> Any:
    """Stand in for opinfo.gradients, whose random draws on the host cannot be traced."""
    for remaining in reversed(range(order)):
        outputs = [x for x in tree_leaves(outputs) if isinstance(x, torch.Tensor) and x.requires_grad]
        weights = [torch.arange(x.numel()).view(x.shape).remainder(7).sub(2.5).to(x.device, x.dtype) for x in outputs]
        outputs = torch.autograd.grad(outputs, inputs, weights, allow_unused=True, create_graph=remaining > 0)
    return outputs


def outcome_of(check: opinfo.Check, dtype: torch.dtype, path: Path) -> tuple[str, str]:
    """Return what became of one sample, and the details."""

    def tensors_on(device: str) -> list[torch.Tensor]:
        with torch.enable_grad():
            leaves = tree_leaves(check.call(opinfo.Placer(device)))
        return [leaf.detach() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    try:
        seed_generators("cpu", 0)
        expected = tensors_on("cpu")
        program = torch.get_device_module(DEVICE).trace(tensors_on, DEVICE)
    except Exception:
        return "not traced", ""
    try:
        program.save(path)
        seed_generators("cpu", 0)
        actual = jit.load(path)(DEVICE)
    except Exception as error:
        return "refused" if "cannot save the program" in str(error) else "FAILED", " ".join(str(error).split())[:300]
    difference = opinfo.results_difference(actual, expected, False, check.compare_values, dtype)
    return ("FAILED", difference) if difference else ("equal", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["*"], help="name patterns, such as add 'linalg.*'")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=2, help="at most this many samples of each op")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype = getattr(torch, arguments.dtype)
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(opinfo, "gradients", gradients):
        for name, op in opinfo.database().items():
            if name.startswith("module.") or not any(fnmatch.fnmatchcase(name, pattern) for pattern in arguments.ops):
                continue
            for check in opinfo.op_checks(op, dtype, arguments.samples, arguments.seed):
                outcome, details = outcome_of(check, dtype, Path(folder) / "sample.pt")
                totals[outcome] += 1
                if details:
                    print(f"{outcome} {name}, {check.label}: {details}", flush=True)
    print(dict(totals))
    return 1 if totals["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
