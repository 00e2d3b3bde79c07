"""Counts what Braid does during a block: a fallback gives right answers too, so values cannot show fusion."""

import contextlib

import pytest

from support.device import DEVICE, stats


class Counts(dict):
    def __missing__(self, name):
        if DEVICE != "braid":
            pytest.skip("only braid has counters")
        raise KeyError(name)


@contextlib.contextmanager
def counting():
    """Yields a dict that afterwards holds each counter's growth. Results must outlive the block to be computed."""
    counts = Counts()
    before = stats()
    yield counts
    counts.update({name: total - before[name] for name, total in stats().items()})


def assert_fused_without_compiling(counts):
    assert counts["ops_fused"] > 0
    assert (counts["graphs_compiled"], counts["kernels_compiled"]) == (0, 0)
