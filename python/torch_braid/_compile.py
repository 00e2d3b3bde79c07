"""The torch.compile backend. Each graph runs as programs, one for each set of sizes that recurs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.checkpoint import CheckpointPolicy

_call_cached_program = torch.ops.braid._call_cached_program.default
_NUMBERS = (bool, int, float)


def _is_on_braid(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "braid"


def _is_number(value: object) -> bool:
    """Dynamo passes a float that varies as a host tensor of no dimensions."""
    if isinstance(value, torch.Tensor):
        return value.is_cpu and value.dim() == 0 and not value.is_complex()
    return isinstance(value, _NUMBERS)


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _is_opaque(node: fx.Node) -> bool:
    """Whether the node may do something on each call that a capture does not see."""
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return not node.target._qualified_op_name.startswith(("aten::", "prims::"))
    return isinstance(node.target, torch._ops.OpOverload) and node.target.namespace not in ("aten", "prims")


def _sources_of(results: Sequence[Any], args: Sequence[Any]) -> list[int] | None:
    """Return each result's index in the list: braid results, numeric results, arguments, None."""
    own = [k for k, result in enumerate(results) if _is_on_braid(result)]
    own += [k for k, result in enumerate(results) if isinstance(result, _NUMBERS)]
    source_by_position = {position: k for k, position in enumerate(own)}
    source_by_id = {id(value): len(own) + k for k, value in enumerate([*args, None])}
    sources = []
    for position, result in enumerate(results):
        if position in source_by_position:
            sources.append(source_by_position[position])
        elif id(result) in source_by_id:
            sources.append(source_by_id[id(result)])
        else:
            return None
    return sources


class _Graph:
    """Calls a graph's program if it has one for the arguments, and otherwise the graph, perhaps to capture it."""

    def __init__(self, module: fx.GraphModule) -> None:
        # AOTAutograd then passes the arguments as one list. Its wrappers copy only the instance's attributes.
        self._boxed_call = True
        self._module = module
        self._cache = torch.ops.braid._new_program_cache()
        graphs = [inner.graph for inner in module.modules() if isinstance(inner, fx.GraphModule)]
        self._can_be_captured = not any(_is_opaque(node) for graph in graphs for node in graph.nodes)
        # Which arguments are braid tensors and which are numbers. Dynamo's guards keep that the same.
        self._positions: tuple[list[int], list[int]] | None = None
        self._sources: list[int] = []
        # The program's other tensors, by position and attribute. They are inside the weights that are subclasses.
        self._inner_tensors: list[tuple[int, str]] = []

    def __call__(self, args: Sequence[Any]) -> Any:
        if self._positions is None:
            self._positions = self._sort_arguments(args)
        if not self._can_be_captured or torch._C._are_functorch_transforms_active():
            return self._module.forward(*args)
        tensor_positions, number_positions = self._positions
        tensors = args
        if len(tensor_positions) < len(args):
            tensors = [args[k] for k in tensor_positions] + [getattr(args[k], name) for k, name in self._inner_tensors]
        numbers = [_as_number(args[k]) for k in number_positions]
        results, result_numbers, should_capture = _call_cached_program(self._cache, tensors, numbers)
        if results is None:
            if should_capture:
                return self._capture(args, tensors, numbers)
            return self._module.forward(*args)
        if len(results) == len(self._sources):
            return results
        values = [*results, *result_numbers, *args, None]
        return [values[k] for k in self._sources]

    def _sort_arguments(self, args: Sequence[Any]) -> tuple[list[int], list[int]]:
        tensors = [k for k, arg in enumerate(args) if _is_on_braid(arg)]
        numbers = [k for k, arg in enumerate(args) if _is_number(arg)]
        self._can_be_captured &= len(tensors) + len(numbers) == len(args)
        wrappers = {k: names for k in tensors if (names := _inner_names(args[k]))}
        self._inner_tensors = [(k, name) for k, names in wrappers.items() for name in names]
        self._can_be_captured &= all(_is_on_braid(getattr(args[k], name)) for k, name in self._inner_tensors)
        return [k for k in tensors if k not in wrappers], numbers

    def _capture(self, args: Sequence[Any], tensors: Sequence[torch.Tensor], numbers: list[Any]) -> Any:
        capture, _ = torch.ops.braid._begin_capture(tensors, False)
        if capture is None:
            return self._module.forward(*args)
        try:
            results = self._module.forward(*args)
        finally:
            torch.ops.braid._stop_capture(capture)
        outputs = [result for result in results if _is_on_braid(result)]
        program, *_ = torch.ops.braid._finish_capture(capture, outputs, [])
        sources = _sources_of(results, args)
        if program is None or sources is None:
            self._can_be_captured = False
        else:
            self._sources = sources
            result_numbers = [result for result in results if isinstance(result, _NUMBERS)]
            torch.ops.braid._cache_program(self._cache, tensors, numbers, program, result_numbers)
        return results


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Split forward from backward. Random ops are saved and not recomputed, as a program cannot rewind a generator."""
    for node in joint.graph.nodes:
        source = node.args[0] if node.target is operator.getitem else node
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ()):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **kwargs)


def _prepare_aten_graph(module: fx.GraphModule, example_inputs: Sequence[Any]) -> _Graph:
    # The graph was made from predicted strides, which can be wrong for a device that PyTorch does not know. It is
    # functional, so a view may become a copy where it has to.
    for view in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
        for node in module.graph.find_nodes(op="call_function", target=view):
            node.target = torch.ops.aten.reshape.default
    module.recompile()
    return _Graph(module)


def _inner_names(value: object) -> list[str] | None:
    """The attributes that hold the tensors of a weight of a subclass, as a quantized one is. None for anything else."""
    if not isinstance(value, torch.nn.Parameter) or not is_traceable_wrapper_subclass(value):
        return None
    names, _ = value.__tensor_flatten__()
    is_plain = all(type(getattr(value, name)) in (torch.Tensor, FakeTensor) for name in names)
    is_sharded = hasattr(value, "device_mesh")  # its ops communicate, which AOTAutograd makes visible
    return list(names) if is_plain and not is_sharded else None


def _needs_autograd(module: fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """Whether the graph makes a tensor with a history, or has a subclass for AOTAutograd to take apart."""
    placeholders = module.graph.find_nodes(op="placeholder")
    weights = {node for node, value in zip(placeholders, example_inputs, strict=True) if _inner_names(value)}
    for node in module.graph.nodes:
        for value in pytree.tree_leaves(node.meta.get("example_value")):
            if not isinstance(value, torch.Tensor):
                continue
            is_subclass = not isinstance(value, FakeTensor)
            if is_subclass and node not in weights:
                return True
            if node.op != "placeholder" and value.grad_fn is not None:
                return True
    return False


def compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. Inductor's modes all mean what Braid does anyway."""
    if options:
        raise ValueError(f'torch.compile(backend="braid") takes no options, and got {", ".join(options)}')
    if _needs_autograd(module, example_inputs):
        backend = aot_autograd(
            fw_compiler=_prepare_aten_graph, partition_fn=_partition, keep_inference_input_mutations=True
        )
        return backend(module, example_inputs)
    graph = _Graph(module)
    return lambda *args: graph(args)
