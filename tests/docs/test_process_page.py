"""docs/internals/process.md names all that importing Braid replaces in PyTorch."""

import pytest
from support.device import REPOSITORY
from support.fresh_process import output_of, run_source

pytestmark = pytest.mark.braid_only


# What Braid changes for Dynamo waits for Dynamo's import, and so shows only if that came first.
@pytest.mark.parametrize("imported_first", ["torch", "torch._dynamo"])
def test_each_replaced_name_is_on_the_page(imported_first):
    source = (REPOSITORY / "tests" / "support" / "replaced_names.py").read_text()
    replaced = output_of(run_source(source, imported_first)).split()
    page = (REPOSITORY / "docs/internals/process.md").read_text()
    assert replaced
    assert [name for name in replaced if f"`{name}`" not in page] == []
