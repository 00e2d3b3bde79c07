"""help(), dir() and editors can tell a user about everything that is public in torch.braid."""

import inspect
import pydoc
import re

import pytest
import torch
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python, run_source

pytestmark = pytest.mark.braid_only


def public_names():
    """What the module defines counts whether or not __all__ lists it."""
    module = torch.braid
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return sorted({name for name in [*defined, *module._TOOLS, *module.__all__] if not name.startswith("_")})


def public_callables():
    """The public names, and the public methods of Braid's own classes, which include explain's report."""
    found = {name: getattr(torch.braid, name) for name in public_names()}
    with torch.braid.explain() as report:
        pass
    for owner in (torch.braid.Program, type(report)):
        found[owner.__name__] = owner
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            if name == "__call__" or not name.startswith("_"):
                found[f"{owner.__name__}.{name}"] = method
    return found


def lacks_annotations(function):
    signature = inspect.signature(function)
    annotations = [parameter.annotation for name, parameter in signature.parameters.items() if name != "self"]
    return inspect.Signature.empty in [*annotations, signature.return_annotation]


def test_each_has_a_docstring_and_type_hints():
    found = public_callables()
    assert [name for name, value in found.items() if not value.__doc__] == []
    assert [name for name, value in found.items() if not inspect.isclass(value) and lacks_annotations(value)] == []


def test_dir_and_help_show_them_all():
    import torch_braid

    names = public_names()
    assert dir(torch.braid) == sorted(torch.braid.__all__) == names
    page = pydoc.plaintext.document(torch.braid)
    assert [name for name in names if not re.search(rf"^    (class )?{name}\(", page, re.MULTILINE)] == []
    assert dir(torch_braid) == sorted([*names, "library_path"])
    assert [name for name in names if getattr(torch_braid, name) is not getattr(torch.braid, name)] == []


def test_help_needs_no_package():
    import torch_braid

    source = """
        import pydoc, sys, torch
        torch.ops.load_library(sys.argv[1])
        print("synchronize(" in pydoc.plaintext.document(torch.braid), "torch_braid" in sys.modules)
    """
    assert output_of(run_source(source, torch_braid.library_path())) == "True False"


@pytest.mark.cpu_target
def test_a_type_checker_sees_them_in_the_package(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text(f"from torch_braid import {', '.join(public_names())}\nreveal_type(stats())\n")
    # Reading torch's own types would take a minute.
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports = silent\n[mypy-torch.*]\nfollow_imports = skip\n")
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path]
    assert (REPOSITORY / "python/torch_braid/py.typed").exists()
    assert re.search(r"dict\[.*str, .*int\]", output_of(run_python("-m", "mypy", *options, script)))
