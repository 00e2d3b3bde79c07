"""When an adapter is applied, and what happens when it does not fit. A few lines stand in for the library."""

import pytest
from support.fresh_process import output_of, run_source

pytestmark = pytest.mark.braid_only

IMPORT = """
    import sys, torch_braid
    assert not any(name.startswith("torch_braid._adapters.") for name in sys.modules)
    sys.path.insert(0, sys.argv[1])
    import safetensors
    print(getattr(safetensors, "safe_open", None) is safetensors.original)
"""


def import_library(folder, source, **variables):
    (folder / "safetensors.py").write_text(f"class safe_open: pass\noriginal = safe_open\n{source}")
    return run_source(IMPORT, folder, **variables)


def test_an_unknown_version_is_adapted_with_a_warning(tmp_path):
    process = import_library(tmp_path, "__version__ = '7.0'")
    assert output_of(process) == "False"
    assert "knows version 0, and this is safetensors 7.0" in process.stderr


def test_a_library_that_has_changed_still_imports(tmp_path):
    process = import_library(tmp_path, "__version__ = '0.99'\ndel safe_open")
    assert "safetensors 0.99 may not work on braid" in process.stderr
    assert output_of(process) == "False"


def test_the_variable_switches_an_adapter_off(tmp_path):
    process = import_library(tmp_path, "", BRAID_ADAPTERS_OFF="lightning, safetensors")
    assert (output_of(process), process.stderr) == ("True", "")


def test_a_bad_value_lists_the_good_ones():
    process = run_source("import torch_braid", BRAID_ADAPTERS_OFF="lightening")
    assert "has 'lightening'; use a list of: all, accelerate, lightning" in process.stderr


def test_a_library_that_was_imported_first_is_adapted_too():
    source = """
        from safetensors.torch import load_file, save_file
        import sys, tempfile, torch, torch_braid
        with tempfile.NamedTemporaryFile() as file:
            save_file({"x": torch.ones(2)}, file.name)
            print(load_file(file.name, "braid")["x"].device.type)
    """
    assert output_of(run_source(source)) == "braid"
