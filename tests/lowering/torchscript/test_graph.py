"""The TorchScript graph of a trace, as BRAID_DUMP=graph shows it."""

import re

import pytest
from support.fresh_process import output_of, run_source

pytestmark = pytest.mark.braid_only

PROGRAMS = """
    import sys, torch, torch_braid

    def chain(x):
        return x.exp().neg_().sum(0)

    def views(x):
        y = x[2:].exp()
        y[0].neg_()
        return y

    def repeats(x):
        x.cos()
        return x.sin().exp() * x.sin().exp()

    def overwritten(x):
        return x.sin() * x.neg_().sin()

    def undeclared(x):
        return x.renorm(2, 0, 1).exp()

    for program in (chain, views, repeats, overwritten, undeclared):
        x = torch.ones(4, 3).to("braid")
        x.renorm(2, 0, 1)  # its first call runs at once
        torch.braid.synchronize()
        print("@", program.__name__, file=sys.stderr, flush=True)
        result = program(x)
        torch.braid.synchronize()
        print("@ between", file=sys.stderr, flush=True)
"""


@pytest.fixture(scope="module")
def graphs():
    """By program, the kind of each node that is no constant."""
    process = run_source(PROGRAMS, BRAID_DUMP="graph", BRAID_COMPILE="sync")
    output_of(process)
    sections = (section.split("\n", 1) for section in process.stderr.split("@ ")[1:])
    return {name: re.findall(r" = ((?:aten|braid)::\w+)", text) for name, text in sections}


def test_an_op_that_reads_what_another_wrote_shares_an_edge_with_it(graphs):
    assert graphs["chain"] == ["braid::storage", "braid::strided_read", "aten::exp", "aten::neg", "aten::sum"]


def test_a_view_is_a_node_on_the_edge_and_a_partial_write_a_new_storage(graphs):
    assert graphs["views"][2:] == ["aten::exp", "braid::strided_read", "aten::neg", "braid::scatter_write"]


def test_dead_and_repeated_ops_are_gone(graphs):
    assert [kind for kind in graphs["repeats"] if kind.startswith("aten")] == ["aten::sin", "aten::exp", "aten::mul"]


def test_an_op_on_values_that_have_changed_is_no_repeat(graphs):
    assert graphs["overwritten"].count("aten::sin") == 2


def test_an_undeclared_op_is_opaque_and_takes_its_attributes_from_each_run(graphs):
    assert graphs["undeclared"][2:] == ["braid::attribute_input"] * 3 + ["braid::opaque", "aten::exp"]
