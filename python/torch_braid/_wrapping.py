"""How the patches, the adapters and the redirection of CUDA replace a name."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

AnyFunction = Callable[..., Any]


def wrap(owner: Any, name: str) -> Callable[[AnyFunction], AnyFunction]:
    """Replace a function or a method with the decorated one, which gets the original as its first argument."""

    def install(around: AnyFunction) -> AnyFunction:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return around(original, *arguments, **keywords)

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


def class_like(original: Any, construct: AnyFunction, also_includes: Callable[[Any], bool] = lambda _: False) -> type:
    """Return a stand-in for a native class, which calls `construct` and still serves isinstance and annotations."""

    class StandIn(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return construct(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original) or also_includes(instance)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return StandIn(original.__name__, (), {"__module__": original.__module__, "__doc__": original.__doc__})


def rebind(name: str, original: Any, replacement: Any) -> None:
    """Replace a name in every module that has imported it."""
    for module in list(sys.modules.values()):
        # getattr would wake lazy modules.
        if isinstance(module, type(sys)) and object.__getattribute__(module, "__dict__").get(name) is original:
            setattr(module, name, replacement)
