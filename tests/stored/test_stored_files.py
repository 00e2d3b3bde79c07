"""What each release stored still opens whole. Each folder is named for a commit, whose Braid ran write.py."""

from pathlib import Path

import pytest
import torch
from support import jit
from support.compare import assert_holds

pytestmark = pytest.mark.braid_only
STORED = Path(__file__).parent
RELEASES = ("4663535", "4bb425d")


def checkpoint_of(release):
    return torch.load(STORED / release / "checkpoint.pt")


@pytest.mark.parametrize("release", RELEASES)
def test_tensors_keep_their_device_values_and_sharing(release):
    checkpoint = checkpoint_of(release)
    checkpoint["row"].neg_()
    assert_holds(checkpoint["grid"], [[0, 2, 4], [-6, -8, -10]])


@pytest.mark.cpu_target
@pytest.mark.parametrize("release", RELEASES)
def test_generator_states_give_the_draws_that_came_next(release):
    checkpoint, generator = checkpoint_of(release), torch.Generator("braid")
    torch.braid.set_rng_state(checkpoint["state"])
    generator.set_state(checkpoint["own state"])
    for source, expected in zip((None, generator), checkpoint["next draws"], strict=True):
        torch.testing.assert_close(torch.randn(5, device="braid", generator=source).cpu(), expected)


@pytest.mark.parametrize("release", RELEASES)
def test_archives_run_with_and_without_braid(release):
    path, x = STORED / release / "archive.pt", torch.tensor([[1.0, 1.0], [1.0, -1.0]] * 2)
    expected = [[7, 11, 15], [1, 1, 1]] * 2
    assert jit.load(path)(x).tolist() == expected
    assert_holds(torch.braid.load(path)(x.to("braid")), expected)


@pytest.mark.cpu_target
@pytest.mark.filterwarnings("ignore")
def test_trainer_resumes_the_devices_draws(tmp_path):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), transformers.TrainingArguments(tmp_path, report_to="none"))
    trainer._load_rng_state(str(STORED / "4bb425d"))
    torch.testing.assert_close(torch.randn(5, device="braid").cpu(), checkpoint_of("4bb425d")["next draws"][0])
