"""A program follows or refuses a change to the Python state that its function reads, and minds no other."""

import dataclasses
import random
import sys
import types
import weakref

import numpy as np
import pytest
import torch
from support import null_cuda
from support.compare import assert_holds
from torch import nn

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("error:braid"), pytest.mark.usefixtures("codegen")]

GAIN = 1.0
settings = types.ModuleType("settings")
settings.gain = 1.0


def ones():
    return torch.ones(2).to("braid")


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0
    offset: torch.Tensor | None = None


class Model(nn.Module):
    shared_gain = 1.0

    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(2, 2, bias=False), nn.Dropout(0.0)
        self.register_buffer("shift", None)
        self.gain, self._hidden, self.mask, self.activation = 1.0, 1.0, None, torch.relu
        self.options, self.gains, self.flags = {"gain": 1.0}, [1.0], {"a"}
        self.slotted, self.array = Slotted(offset=ones()), np.ones(1 << 16)
        self.history, self.epoch = [], 0
        nn.init.ones_(self.linear.weight)

    @property
    def hidden(self):
        return self._hidden

    def total_gain(self):
        own = self.gain * self.hidden * self.shared_gain * getattr(self, "extra_gain", 1.0)
        held = self.options["gain"] * sum(self.gains) * self.slotted.gain * self.array[-1] * ("a" in self.flags)
        return float(own * held * GAIN * settings.gain)

    def forward(self, x):
        y = self.activation(self.dropout(self.linear(x))) * self.total_gain() + self.slotted.offset
        return y if self.mask is None else y * self.mask


@pytest.fixture
def model():
    return Model().to("braid")


def double(module, inputs, output):
    return output * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model.linear, "bias", nn.Parameter(ones())), r"self\.linear\.bias is no longer None"),
        (lambda model: setattr(model, "shift", ones()), r"self\.shift is no longer None"),
        (lambda model: setattr(model, "mask", nn.Identity()), "the submodules of self"),
        (lambda model: setattr(model.slotted, "offset", ones()), r"self\.slotted\.offset was replaced"),
        (lambda model: model.register_forward_hook(double), "the hooks of self have"),
        (lambda model: model.linear.register_forward_pre_hook(print), r"the hooks of self\.linear"),
    ],
)
def test_a_change_to_the_model_is_refused(model, change, message):
    program = torch.braid.trace(model, ones())
    change(model)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            program(ones())


def test_hooks_must_be_those_that_were_traced(model):
    handle = model.register_forward_hook(double)
    program = torch.braid.trace(model, ones())
    with nn.modules.module.register_module_forward_hook(double), pytest.raises(RuntimeError, match="all modules"):
        program(ones())
    torch.testing.assert_close(program(ones()), model(ones()))
    handle.remove()
    with pytest.raises(RuntimeError, match="the hooks of self"):
        program(ones())
    model.register_forward_hook(print)
    with pytest.raises(RuntimeError, match="the hooks of self"):
        program(ones())


CHANGES = {
    "self.gain": lambda model, patch: patch.setattr(model, "gain", 2.0),
    "self._hidden": lambda model, patch: patch.setattr(model, "_hidden", 2.0),
    "self.mask": lambda model, patch: patch.setattr(model, "mask", ones() * 2),
    "self.activation": lambda model, patch: patch.setattr(model, "activation", torch.tanh),
    "self.dropout.p": lambda model, patch: patch.setattr(model.dropout, "p", 1.0),
    "self.options.gain": lambda model, patch: model.options.update(gain=2.0),
    "self.gains": lambda model, patch: model.gains.append(1.0),
    "self.flags": lambda model, patch: model.flags.symmetric_difference_update("ab"),
    "self.slotted.gain": lambda model, patch: patch.setattr(model.slotted, "gain", 2.0),
    "self.array": lambda model, patch: model.array.put(-1, 2),
    "self has a new attribute": lambda model, patch: setattr(model, "extra_gain", 2.0),
    "self.linear has a new attribute": lambda model, patch: setattr(model.linear, "forward", torch.neg),
    "Model.shared_gain": lambda model, patch: patch.setattr(Model, "shared_gain", 2.0),
    "Linear.forward": lambda model, patch: patch.setattr(nn.Linear, "forward", lambda self, x: x),
    "GAIN": lambda model, patch: patch.setitem(globals(), "GAIN", 2.0),
    "settings.gain": lambda model, patch: patch.setattr(settings, "gain", 2.0),
}


def runs_python(program):
    frames = []
    sys.setprofile(lambda frame, *_: frames.append(frame.f_code))
    try:
        program(ones())
    finally:
        sys.setprofile(None)
    return Model.forward.__code__ in frames


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_other_state_is_followed_by_one_more_trace(model, monkeypatch, name):
    program = torch.braid.trace(model, ones())
    traced = program(ones())
    CHANGES[name](model, monkeypatch)
    for _ in range(2):
        torch.testing.assert_close(program(ones()), model(ones()))
    assert not runs_python(program)
    assert null_cuda.IS_LOADED or not torch.equal(program(ones()), traced)


def test_a_variable_and_a_weak_reference_are_followed(model):
    gain, reference = 1.0, weakref.ref(model)
    program = torch.braid.trace(lambda x: x * gain * reference().gain, ones())
    gain = 2.0
    assert_holds(program(ones()), [2, 2])
    model.gain = 3.0
    assert_holds(program(ones()), [6, 6])


def test_a_schedule_is_followed_and_its_cost_is_told_once():
    weight = ones().requires_grad_()
    weight.grad = ones()
    optimizer = torch.optim.SGD([weight], lr=1)
    step = torch.braid.trace(optimizer.step)
    with pytest.warns(UserWarning, match=r"no faster than its function.*param_groups\[0\]\.lr has changed") as caught:
        for rate in range(2, 11):
            optimizer.param_groups[0]["lr"] = rate
            step()
    assert [warning.filename for warning in caught] == [__file__]
    step()
    assert_holds(weight, [1 - sum(range(1, 11)) - 10] * 2)


def test_what_the_function_cannot_read_may_change(model):
    program = torch.braid.trace(model, ones())
    model.epoch += 1
    model.history.append(ones())
    model.note = "new"
    model.gain = float("1.0")
    model.register_state_dict_pre_hook(print)
    model.linear.weight.register_hook(torch.neg)
    assert not runs_python(program)
    model.extra_gain = 2.0
    assert runs_python(program)


def test_a_program_that_is_out_of_date_is_not_saved(model, tmp_path):
    program = torch.braid.trace(model, ones())
    model.gain = 2.0
    with pytest.raises(RuntimeError, match=r"cannot be saved, because self\.gain has changed"):
        program.save(tmp_path / "stale.pt")
    expected = program(ones())
    program.save(tmp_path / "fresh.pt")
    torch.testing.assert_close(torch.braid.load(tmp_path / "fresh.pt")(ones()), expected)


def test_a_program_inside_a_trace_is_still_watched(model):
    inner = torch.braid.trace(model, ones())
    outer = torch.braid.trace(lambda x: inner(x) + 1, ones())
    model.linear.register_forward_hook(double)
    with pytest.raises(RuntimeError, match="the hooks of"):
        outer(ones())


def test_a_number_that_the_function_advances_goes_on_advancing():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x * count

    program = torch.braid.trace(function, ones())
    for expected in (2, 3, 4):
        assert_holds(program(ones()), [expected] * 2)


@pytest.mark.needs_values
def test_masked_arrays_are_watched_with_their_masks():
    weights, nothing = np.ma.array([1.0, 2.0], mask=[False, False]), np.ma.masked
    program = torch.braid.trace(lambda x: x * float(weights.sum()) * (nothing is not None), ones())
    weights[1] = np.ma.masked
    assert_holds(program(ones()), [1, 1])


GENERATOR = np.random.default_rng(0)


@pytest.mark.needs_values
@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: GENERATOR.random()])
def test_pythons_random_numbers_are_drawn_at_each_call(draw):
    program = torch.braid.trace(lambda x: x * draw(), ones())
    assert len({program(ones())[0].item() for _ in range(3)}) == 3
