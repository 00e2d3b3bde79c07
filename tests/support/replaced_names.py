"""Run in a new process: prints the attributes of torch's modules and classes that `import torch_braid` replaces.

The arguments are the modules to import before it.
"""

import importlib
import sys


def is_torchs(module_name):
    return isinstance(module_name, str) and module_name.partition(".")[0] == "torch"


def namespaces():
    """The loaded torch modules and their classes, by name. A class goes by the name under which it was defined."""
    modules = {name: module for name, module in sys.modules.items() if is_torchs(name) and hasattr(module, "__dict__")}
    found = list(modules.items())
    for module in modules.values():
        for value in vars(module).values():
            # isinstance would wake lazy and deprecated objects.
            if issubclass(type(value), type) and is_torchs(value.__module__):
                found.append((f"{value.__module__}.{value.__qualname__}", value))
    return found


def main():
    for name in sys.argv[1:]:
        importlib.import_module(name)
    before = [(name, owner, dict(vars(owner))) for name, owner in namespaces()]
    importlib.import_module("torch_braid")
    missing = object()
    replaced = set()
    for name, owner, attributes in before:
        for key, value in attributes.items():
            if vars(owner).get(key, missing) is not value:
                replaced.add(f"{name}.{key}")
    print("\n".join(sorted(replaced)))


if __name__ == "__main__":
    main()
