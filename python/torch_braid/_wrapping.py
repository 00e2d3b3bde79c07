"""How the patches, the adapters and the redirection of CUDA replace a name."""

import copyreg
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

AnyFunction = Callable[..., Any]


class _NativeWrapper:
    """Stands for a function that is written in C, in the ways in which one in Python could not.

    It equals the original, which PyTorch and tensor subclasses keep in tables; it becomes a method only if the original
    does; and it is pickled by the name that it has taken.
    """

    __wrapped__: Any

    def __init__(self, owner: Any, name: str, around: AnyFunction) -> None:
        functools.update_wrapper(self, getattr(owner, name))
        self._around, self._binds = around, hasattr(self.__wrapped__, "__get__")
        is_of_module = isinstance(owner, ModuleType)
        self.__module__ = owner.__name__ if is_of_module else owner.__module__
        self._path = name if is_of_module else f"{owner.__qualname__}.{name}"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._around(self.__wrapped__, *arguments, **keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return MethodType(self, instance) if self._binds and instance is not None else self

    def __eq__(self, other: object) -> bool:
        return other is self or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return self._path

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def wrap(owner: Any, name: str) -> Callable[[AnyFunction], AnyFunction]:
    """Replace a function or a method with the decorated one, which gets the original as its first argument."""

    def install(around: AnyFunction) -> AnyFunction:
        original = getattr(owner, name)

        @functools.wraps(original)
        def python_wrapper(*arguments: Any, **keywords: Any) -> Any:
            return around(original, *arguments, **keywords)

        wrapper = python_wrapper if isinstance(original, FunctionType) else _NativeWrapper(owner, name, around)
        # TorchScript knows its builtins by identity.
        if builtin := torch.jit._builtins._find_builtin(original):
            torch.jit._builtins._register_builtin(wrapper, builtin)
        setattr(owner, name, wrapper)
        return wrapper

    return install


def convert_arguments(owner: Any, name: str, **converters: AnyFunction) -> None:
    """Make a Python function pass each named argument through its converter, whether it is given or a default."""
    signature = inspect.signature(getattr(owner, name))

    @wrap(owner, name)
    def converting(original: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
        call = signature.bind(*arguments, **keywords)
        call.apply_defaults()
        for parameter, convert in converters.items():
            call.arguments[parameter] = convert(call.arguments[parameter])
        return original(*call.args, **call.kwargs)


def class_like(
    path: str, original: Any, construct: AnyFunction, also_includes: Callable[[Any], bool] = lambda _: False
) -> type:
    """Return a stand-in for a native class, which calls `construct`. It goes by `path`, as in "torch.Generator".

    In comparisons, isinstance, annotations and as a base class it still is the original.
    """

    class StandIn(type):
        def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> Any:
            if not bases:
                return super().__new__(cls, name, bases, attributes)
            return type(original)(name, tuple(original if type(base) is cls else base for base in bases), attributes)

        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return construct(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) or also_includes(instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    copyreg.pickle(StandIn, lambda _: (pkgutil.resolve_name, (":".join(path.rsplit(".", 1)),)))
    return StandIn(original.__name__, (), {"__module__": original.__module__, "__doc__": original.__doc__})


def rebind(name: str, original: Any, replacement: Any) -> None:
    """Replace a name in every module that has imported it."""
    for module in list(sys.modules.values()):
        # getattr would wake lazy modules.
        if isinstance(module, ModuleType) and object.__getattribute__(module, "__dict__").get(name) is original:
            setattr(module, name, replacement)
