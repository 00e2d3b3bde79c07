"""A reduction to which one index adds anything becomes a look-up."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager
from support.data import integers, noise
from support.device import DEVICE
from support.explaining import table


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_only_the_labelled_class_counts(codegen, reduction):
    def scenario(device):
        labels = integers("cpu", 300, 70)
        scores = torch.full((70, 300), torch.nan).scatter(1, labels[:, None], noise("cpu", 70, 1))
        labels[:3] = torch.tensor([0, 299, -100])
        scores[0, 0], scores[1, 299] = -0.0, 2
        inputs = [tensor.to(device) for tensor in (scores, labels, noise("cpu", 300, seed=1).abs())]
        return [F.nll_loss(*inputs, reduction=reduction) for _ in range(2)]

    assert_matches_eager(scenario, 1e-6)


@pytest.mark.braid_only
def test_nll_loss_alone_reads_one_element_of_each_row():
    scores, labels = noise(DEVICE, 64, 5000), integers(DEVICE, 5000, 64)
    for _ in range(2):
        with torch.braid.explain() as report:
            loss = F.nll_loss(scores, labels)
    del loss
    (graph,) = table(report, "Graphs")
    kilobytes, unit = graph["moved"].split()
    assert (graph["builtins"], unit) == ("0", "kB") and float(kilobytes) < 4
