"""A program whose function runs backward leaves in `.grad` what the function would."""

import copy

import pytest
import torch
from support.compare import assert_holds
from support.counters import counting
from torch import nn
from torch.autograd import forward_ad

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("error:braid"), pytest.mark.usefixtures("codegen")]


class Trainer:
    """Does actions, by name, to a model with one layer that no gradient reaches."""

    def __init__(self, model):
        self.model = copy.deepcopy(model).to("braid")
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, weight_decay=0.1)

    def run(self, actions, x):
        for action in actions.split():
            if action == "backward":
                with torch.enable_grad():
                    self.model[:3](x).square().mean().backward()
            elif action == "step":
                self.optimizer.step()
            elif action == "clip":
                nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
            elif action == "forget":
                for parameter in self.model.parameters():
                    parameter.grad = None
            else:
                self.optimizer.zero_grad(set_to_none={"clear": True, "zero": False}[action])

    def state(self):
        return [(p.detach(), p.grad) for p in self.model.parameters()]


def small_model():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2), nn.Linear(2, 2))


def batch():
    return torch.randn(5, 3).to("braid")


def assert_same_state(ours, eager):
    assert [grad is None for _, grad in ours.state()] == [grad is None for _, grad in eager.state()]
    torch.testing.assert_close(ours.state(), eager.state())


def follow(first, inside, loop):
    """Does `first`, traces `inside`, and then repeats `loop`, in which "call" is the program, beside plain Python."""
    model = small_model()
    ours, eager = Trainer(model), Trainer(model)
    x = batch()
    ours.run(first, x)
    eager.run(f"{first} {inside}", x)
    program = torch.braid.trace(ours.run, inside, x)
    for action in loop.split() * 3:
        x = batch()
        program(inside, x) if action == "call" else ours.run(action, x)
        eager.run(inside if action == "call" else action, x)
        assert_same_state(ours, eager)


@pytest.mark.parametrize("first", ["", "backward"], ids=["no gradients", "gradients"])
@pytest.mark.parametrize(
    ("inside", "loop"),
    [
        ("clear backward", "call step"),
        ("zero backward", "call step"),
        ("forget backward", "call call step"),
        ("clear backward clip", "backward call step clear"),
        ("zero backward", "clear call step"),
        ("backward", "clear call step"),
        ("backward", "zero call step"),
        ("backward", "call call step clear"),
        ("backward backward", "backward call step zero"),
        ("backward step", "clear call"),
        ("clear backward step", "call"),
        ("backward step clear", "call"),
    ],
)
def test_a_training_loop_matches_plain_python(first, inside, loop):
    follow(first, inside, loop)


@pytest.mark.parametrize("inside", ["step", "clip step clear", "step zero"])
def test_a_traced_optimizer_follows_new_gradients(inside):
    follow("backward", inside, "clear backward call")


def test_accumulating_before_a_traced_step():
    follow("backward", "backward clip step clear", "backward call call")


def test_a_gradient_that_is_read_must_exist():
    trainer = Trainer(small_model())
    trainer.run("backward", batch())
    program = torch.braid.trace(trainer.optimizer.step)
    trainer.optimizer.zero_grad()
    with pytest.raises(RuntimeError, match="which has none now"):
        program()


@pytest.mark.parametrize("first", ["", "backward"], ids=["no gradients", "gradients"])
def test_a_backward_whose_gradients_are_read_still_accumulates(first):
    follow(first, "backward clip", "call call step clear")


def test_a_traced_optimizer_steps_a_parameter_that_has_gained_a_gradient():
    trainer = Trainer(small_model())
    trainer.run("backward", batch())
    step = torch.braid.trace(trainer.optimizer.step)
    bias = trainer.model[3].bias
    expected = bias.detach().cpu()
    for _ in range(2):
        bias.grad = torch.ones(2).to("braid")
        step()
        expected = expected - 0.1 * (1 + 0.1 * expected)
    torch.testing.assert_close(bias.detach().cpu(), expected)


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.vmap])
def test_a_transform_of_a_program_is_refused(transform):
    x = batch()
    program = torch.braid.trace(torch.square, x)
    with pytest.raises(RuntimeError, match=r"braid: a program cannot be called inside torch\.func"):
        transform(lambda x: program(x).sum())(x)


def test_a_tangent_is_refused_by_a_program_and_kept_by_the_compile_backend():
    x = batch()
    program, compiled = torch.braid.trace(torch.square, x), torch.compile(lambda x: x * x, backend="braid")
    compiled(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        with pytest.raises(RuntimeError, match=r"braid.*tangent"):
            program(dual)
        for _ in range(3):
            torch.testing.assert_close(forward_ad.unpack_dual(compiled(dual)).tangent, 2 * x)


def test_a_gradient_that_the_function_holds_must_stay():
    weight = nn.Parameter(torch.ones(2).to("braid"))
    held = weight.grad = torch.ones(2).to("braid")
    program = torch.braid.trace(lambda: weight * held)
    weight.grad = torch.zeros(2).to("braid")
    with pytest.raises(RuntimeError, match=r"weight\.grad was replaced"):
        program()


def weight_and_gradient_program(wrap=lambda function: function):
    weight = nn.Parameter(torch.ones(2).to("braid"))
    loss = wrap(lambda x: (weight * x).sum())

    def gradient(x):
        weight.grad = None
        with torch.enable_grad():
            loss(x).backward()
        return weight.grad

    return weight, torch.braid.trace(gradient, torch.ones(2).to("braid"))


def test_earlier_gradients_are_kept_and_nothing_is_recorded():
    weight, program = weight_and_gradient_program()
    x, y = torch.tensor([[1.0, 2], [3, 4]]).to("braid")
    with counting() as counts:
        first, second = program(x), program(y)
    assert second is weight.grad
    assert counts["ops_recorded"] == 0
    assert_holds(torch.cat([first, second]), [1, 2, 3, 4])


def test_a_compiled_function_inside_a_traced_backward():
    torch._dynamo.reset()
    weight, program = weight_and_gradient_program(lambda function: torch.compile(function, backend="braid"))
    program(torch.tensor([3.0, 4]).to("braid"))
    assert_holds(weight.grad, [3, 4])


def test_a_program_with_gradients_inside_a_trace():
    weight, inner = weight_and_gradient_program()
    outer = torch.braid.trace(lambda x: inner(x * 2) + 1, torch.ones(2).to("braid"))
    assert_holds(outer(torch.tensor([3.0, 4]).to("braid")), [7, 9])
    assert_holds(weight.grad, [6, 8])


@pytest.mark.parametrize("leaf_of", [lambda x: x, lambda x: x.data, torch.Tensor.detach, torch.Tensor.clone])
def test_the_functions_own_leaves_start_anew(leaf_of):
    def slope(x):
        leaf = leaf_of(x).requires_grad_()
        with torch.enable_grad():
            leaf.square().sum().backward()
        return leaf.grad

    program = torch.braid.trace(slope, torch.ones(2).to("braid"))
    for _ in range(2):
        assert_holds(program(torch.tensor([3.0, 4]).to("braid")), [6, 8])


@pytest.mark.parametrize("was_frozen", [False, True])
@pytest.mark.parametrize("inside", ["clear backward", "clear backward step"])
def test_freezing_or_thawing_a_parameter_is_refused(inside, was_frozen):
    trainer = Trainer(small_model())
    weight = trainer.model[0].weight.requires_grad_(not was_frozen)
    program = torch.braid.trace(trainer.run, inside, batch())
    before = copy.deepcopy(trainer.state())
    weight.requires_grad_(was_frozen)
    with pytest.raises(RuntimeError, match=f"requires_grad was turned {'on' if was_frozen else 'off'}"):
        program(inside, batch())
    torch.testing.assert_close(trainer.state(), before)


def test_freezing_means_nothing_to_inference():
    model, x = small_model().to("braid"), batch()
    program = torch.braid.trace(model, x)
    model.requires_grad_(False)
    torch.testing.assert_close(program(x), model(x))


def test_a_function_may_set_requires_grad_itself():
    weight = nn.Parameter(torch.ones(2).to("braid"))

    def gradient(x):
        weight.requires_grad_(True).grad = None
        with torch.enable_grad():
            (weight * x).sum().backward()

    program = torch.braid.trace(gradient, torch.ones(2).to("braid"))
    weight.requires_grad_(False)
    program(torch.tensor([3.0, 4]).to("braid"))
    assert_holds(weight.grad, [3, 4])


@pytest.mark.parametrize(
    "add_hook",
    [
        lambda trainer: trainer.model[0].weight.register_hook(torch.neg),
        lambda trainer: trainer.model[0].weight.register_post_accumulate_grad_hook(print),
        lambda trainer: trainer.model[2].register_full_backward_hook(print),
        lambda trainer: trainer.optimizer.register_step_pre_hook(print),
    ],
)
def test_a_later_hook_on_training_is_refused(add_hook):
    trainer, inside = Trainer(small_model()), "clear backward step"
    program = torch.braid.trace(trainer.run, inside, batch())
    with add_hook(trainer), pytest.raises(RuntimeError, match="the hooks of"):
        program(inside, batch())
    program(inside, batch())
