"""Calls every ATen overload on braid with arguments that are made up from its schema, and compares it with eager.

The calls mix dtypes, Python numbers and autocast, and come again with values that an op may refuse. Braid must give
eager's results, raise at the call where eager does, and not crash. Exits with 1 if an overload fails that is not a
known exception.
"""

import argparse
import contextlib
import fnmatch
import os
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import overloads
from support.workers import Workers

# By patterns of names, why their calls are left out.
KNOWN = {
    "_add_batch_dim _remove_batch_dim": "they are functorch's own, and take its wrappers",
    "_autocast_to_*": "they act on the CPU's and CUDA's tensors only",
    "_copy_from* _thnn_fused_*_cell*": "the CPU has no kernel to compare with",
    "_foreach_addc*.Tensor randint_like.Tensor* tensor_split.tensor_*": "one argument must be on the host, as for CUDA",
    "_neg_view _reshape_alias* _sparse_??[cr]_tensor_unsafe sparse_??[cr]_tensor.*": "they check no arguments",
    "_add_relu.out _add_relu_.Tensor slow_conv_transpose2d.out": "eager changes the dtype or the rank of an argument",
    "_*softmax.out _*softmax_backward_data.out _cumm??_helper": "eager gets the strides of a result wrong",
    "_weight_norm_interface.out mkldnn_rnn_layer": "given wrong sizes, eager returns memory that it never wrote",
    "quantized_lstm_cell _fused_sgd* _fused_ada*": "eager runs past short arguments",
    "_compute_linear_combination*": "eager reads all its tensors as of one dtype",
    "_gather_sparse_backward _convert_indices_from_csr_to_coo*": "eager trusts their indices",
    "linalg_lstsq*": "eager's default driver does not repeat its own results",
    "addr_ max_pool1d min.unary_out": "only eager's fast path refuses some valid calls",
    "fft_fftshift matrix_exp roll unique_dim_consecutive": "only eager's autocast refuses float16",
}
SECONDS_FOR_AN_OVERLOAD = 1800


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", default=["*"], help="name patterns, such as add.Tensor 'linalg_*'")
    parser.add_argument("--fusible", action="store_true", help="only the overloads that fuse")
    parser.add_argument("--calls", type=int, default=40, help="for each overload")
    parser.add_argument("--slice", type=int, help="only this many overloads, chosen by the seed")
    parser.add_argument("--also", nargs="+", default=[], help="names of overloads to add to the slice")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--codegen", default="interp")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="worker processes")
    return parser.parse_args()


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def chosen_names(arguments: argparse.Namespace) -> list[str]:
    names = overloads.fusible_names() if arguments.fusible else overloads.all_names()
    left_out = [pattern for patterns in KNOWN for pattern in patterns.split()]
    names = [name for name in names if matches(name, arguments.ops) and not matches(name, left_out)]
    if arguments.slice is not None:
        names = random.Random(arguments.seed).sample(names, min(arguments.slice, len(names)))
    return list(dict.fromkeys([*names, *arguments.also]))


def main() -> int:
    arguments = parse_arguments()
    names = chosen_names(arguments)
    valid_calls = reached = failed = 0
    with contextlib.closing(Workers(arguments.jobs, SECONDS_FOR_AN_OVERLOAD)) as workers:
        options = arguments.calls, arguments.seed, arguments.codegen
        futures = [workers.submit(overloads.check_overload, name, *options) for name in names]
        for name, future in zip(names, futures, strict=True):
            valid, failures = future.result()
            valid_calls, reached, failed = valid_calls + valid, reached + bool(valid), failed + bool(failures)
            for failure in failures:
                print(f"FAIL {name}: {failure}", flush=True)
    print(f"{len(names)} overloads, {reached} of them with {valid_calls} valid calls; {failed} failed")
    return 1 if failed or not valid_calls else 0


if __name__ == "__main__":
    sys.exit(main())
