"""Random ops on DTensors, on the CPU target.

DTensor gives each shard its own numbers by moving a Philox offset, and the CPU's generator has none. Here each shard
draws from a generator seeded by its position instead. As on CUDA, replicas agree and all ranks' states stay in step.
"""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap

# The CPU's generator reads 32 bits of a seed. A prime keeps apart the shards whose positions differ by a power of two.
_SEEDS = 2**32 - 5


def _shard_number(spec: Any) -> int:
    number = 0
    for placement, size, position in zip(spec.placements, spec.mesh.shape, spec.mesh.get_coordinate(), strict=True):
        if not placement.is_replicate() and not placement.is_partial():
            number = number * size + position
    return number


@contextlib.contextmanager
def _drawing_for_shard(position: int, generator: torch.Generator | None = None) -> Iterator[None]:
    """The op inside draws from Braid's default generator, even if it was given another."""
    default = torch.ops.braid._default_generator()
    source = generator or default
    common = torch.Generator().set_state(source.get_state())
    seed = int(torch.randint(_SEEDS, (), generator=common, device="cpu"))
    source.set_state(common.get_state())
    outer = default.get_state()
    default.manual_seed((seed + position) % _SEEDS)
    try:
        yield
    finally:
        default.set_state(outer)


def _seed_shards(random: ModuleType) -> None:
    @wrap(random.OffsetBasedRNGTracker, "_distribute_region")
    def region(distribute: AnyFunction, tracker: Any, /, spec: Any, generator: torch.Generator | None = None) -> Any:
        if tracker._device.type != "braid":
            return distribute(tracker, spec, generator)
        # The tracker is the process's one, so it also sees the ops of meshes on the host.
        if spec.mesh.device_type != "braid" or not tracker.distribute_region_enabled:
            return contextlib.nullcontext()
        return _drawing_for_shard(_shard_number(spec), generator)


def _seed_shards_by_offset(dispatch: ModuleType) -> None:
    """Later releases of torch move the offset in an op of their own, past the tracker's region."""
    if not hasattr(dispatch, "run_dtensor_rng_op"):
        return

    @wrap(dispatch, "run_dtensor_rng_op")
    def run(
        move_and_run: AnyFunction, start: int, end: int, op: Any, shard: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        if type(shard) is not torch.Tensor or shard.device.type != "braid":
            return move_and_run(start, end, op, shard, *arguments, **keywords)
        with _drawing_for_shard(start):
            return op(shard, *arguments, **keywords)


def draw_for_each_shard() -> None:
    if torch.ops.braid._target() == "cpu":
        when_imported = torch.get_device_module("braid")._when_imported
        when_imported("torch.distributed.tensor._random", _seed_shards)
        when_imported("torch.distributed.tensor._dispatch", _seed_shards_by_offset)
