"""Makes up calls of an ATen overload from its schema alone. Most are invalid, and eager says which."""

import random
from dataclasses import dataclass
from typing import Any

import torch

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
NUMBERS = (0, 1, 2, 3, -1, 300, True, 0.5, 1.5, 2.0, -2.5, 1e-9, 0.1)
STRINGS = {
    "reduce": ("sum", "prod", "amax", "mean", "add", "multiply"),
    "rounding_mode": ("floor", "trunc"),
    "approximate": ("none", "tanh"),
    "mode": ("constant", "reflect", "reduced"),
    "padding": ("same", "valid"),
    "UPLO": ("L", "U"),
    "indexing": ("ij", "xy"),
    "interpolation": ("linear", "nearest"),
    "equation": ("ij,jk", "i,i"),
}
INDEX_WORDS = ("ind", "target", "offsets", "pivots", "sorter", "repeats", "lengths", "batch_sizes")
HOSTILE_FLOATS = (float("nan"), float("inf"), -float("inf"), -0.0, -7.5, 3e4)
HOSTILE_INTEGERS = (0, -1, 2, 3, -4, 100, 300, 70_000)


@dataclass(frozen=True)
class TensorRecipe:
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_index: bool
    is_transposed: bool
    seed: int

    def make(self, device: str, is_hostile: bool) -> torch.Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        values = torch.rand(self.shape, generator=generator, dtype=torch.float64)
        is_inexact = self.dtype.is_floating_point or self.dtype.is_complex
        if not is_inexact:
            values = values.round() if self.is_index or self.dtype == torch.bool else (values * 5).floor() + 1
        if is_hostile:
            choices = torch.tensor(HOSTILE_FLOATS if is_inexact else HOSTILE_INTEGERS, dtype=torch.float64)
            picks = choices[torch.randint(len(choices), self.shape, generator=generator)]
            values = torch.where(torch.rand(self.shape, generator=generator) < 0.5, picks, values)
        tensor = (values if is_inexact else values.long()).to(self.dtype).to(device)
        return tensor.mT if self.is_transposed else tensor


class TheDevice:
    """Stands for the device that a call is made on."""


class Unsupported(Exception):
    """The schema has a type for which no value is made up."""


class CallMaker:
    """All the sizes of one call are equal, and mostly its ranks and dtypes too, so that many calls are valid."""

    def __init__(self, schema: torch.FunctionSchema, seed: str) -> None:
        self.schema, self.random = schema, random.Random(seed)
        self.side, self.rank = self.random.choice((2, 3, 4)), self.random.choice((0, 1, 1, 2, 2, 2, 3, 4, 4, 5))
        self.dtype = self.random.choice((torch.float32,) * 5 + FLOATS + INTEGERS + (torch.complex64,))
        self.mixes_dtypes = self.chance(0.4)
        self.has_tensor = False

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def tensor(self, name: str) -> TensorRecipe:
        rank = self.random.choice((0, 1, 1, 2, max(self.rank - 1, 0))) if self.chance(0.3) else self.rank
        dtype = self.random.choice(FLOATS + INTEGERS) if self.mixes_dtypes else self.dtype
        is_index = any(word in name for word in INDEX_WORDS) and self.chance(0.85)
        if is_index:
            dtype = torch.int64
        elif "mask" in name or name == "condition":
            dtype = torch.bool
        self.has_tensor = True
        is_transposed = rank > 1 and self.chance(0.2)
        return TensorRecipe((self.side,) * rank, dtype, is_index, is_transposed, self.random.getrandbits(30))

    def integer(self, name: str) -> int:
        if "dim" in name:
            return self.random.choice((0, 0, 1, -1))
        return self.random.choice((0, 1, 1, 2, self.side, self.side))

    def items(self, kind: Any, argument: Any) -> list[Any]:
        name, element = argument.name, kind.getElementType()
        if "Tensor" in str(element):
            return [self.value(element, argument) for _ in range(self.random.choice((1, 2, 2)))]
        if "size" in name and argument.N is None and "int" in str(element).lower() and self.chance(0.7):
            return [self.side] * self.rank
        count = 1 if "dim" in name else argument.N or self.random.choice((1, 2, 2, max(self.rank - 2, 1)))
        return [self.value(element, argument)] * count

    def value(self, kind: Any, argument: Any) -> Any:
        name, text = argument.name, str(kind)
        if isinstance(kind, torch.OptionalType):
            is_left_out = text in ("Optional[Generator]", "Optional[Layout]", "Optional[MemoryFormat]")
            is_left_out = is_left_out or name == "pin_memory" or (name != "device" and self.chance(0.5))
            return None if is_left_out else self.value(kind.getElementType(), argument)
        if isinstance(kind, torch.ListType):
            return self.items(kind, argument)
        if text == "Tensor":
            is_number = name == "other" and self.has_tensor and self.chance(0.2)
            return self.random.choice(NUMBERS) if is_number else self.tensor(name)
        makers = {
            "int": lambda: self.integer(name),
            "SymInt": lambda: self.integer(name),
            "number": lambda: self.random.choice(NUMBERS),
            "float": lambda: self.random.choice((0.1, 0.5, 1.0, 2.0)),
            "bool": lambda: self.chance(0.5),
            "str": lambda: self.random.choice(STRINGS.get(name, ("",))),
            "ScalarType": lambda: self.random.choice(FLOATS + INTEGERS),
            "Device": lambda: TheDevice,
        }
        if text not in makers:
            raise Unsupported(text)
        return makers[text]()

    def arguments(self) -> dict[str, Any]:
        """By name. Those with a default are often left out."""
        given = {}
        for argument in self.schema.arguments:
            if argument.name == "device" or not argument.has_default_value() or self.chance(0.4):
                given[argument.name] = self.value(argument.real_type, argument)
        return given


def placed(value: Any, device: str, is_hostile: bool) -> Any:
    """A made-up argument with real tensors."""
    if isinstance(value, list):
        return [placed(item, device, is_hostile) for item in value]
    if isinstance(value, TensorRecipe):
        return value.make(device, is_hostile)
    return torch.device(device) if value is TheDevice else value
