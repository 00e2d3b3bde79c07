"""torch.braid.trace: a program gives what its function would, or an error."""

import collections
import copy
import dataclasses
import threading

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_holds
from support.counters import counting
from support.device import DEFAULT_CODEGEN, TARGET, use_codegen
from torch import nn

pytestmark = pytest.mark.braid_only


def on_braid(*values):
    return torch.tensor(values, dtype=torch.float32, device="braid")


def random(*size):
    return torch.randn(size).to("braid")


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_stride=True)


def test_a_call_is_one_fused_graph_and_records_nothing(codegen):
    program = torch.braid.trace(lambda x, y: (x * y + 1).relu(), on_braid(1, 2), on_braid(3, 4))
    x, y = on_braid(5, -6), on_braid(7, 8)
    with counting() as counts:
        result = program(x, y)
    assert isinstance(program, torch.braid.Program)
    assert_holds(result, [36, 0])
    assert [counts[name] for name in ("ops_recorded", "ops_fused", "graphs_run", "kernels_launched")] == [0, 3, 1, 1]


def test_results_of_earlier_calls_are_kept():
    program = torch.braid.trace(lambda x: (x + 1, torch.zeros(2, device="braid")), on_braid(0, 0))
    first = program(on_braid(1, 2))
    first[1].add_(5)
    second = program(first[0])
    assert_holds(torch.stack([*first, *second]), [[2, 3], [5, 5], [3, 4], [0, 0]])


def written_constant(x):
    return torch.tensor([1.0, 2.0, 3.0], device=x.device).mul_(x[0])


def resized_out(x):
    return torch.add(x, 1, out=x.new_empty(0))


def grown(x):
    y = x.flatten() + 1
    y.resize_(20)[12:] = 7
    return y


def overlapping_out(x):
    y = x + 1
    return torch.mul(y, y, out=y)


def filled_piecewise(x):
    y = torch.empty_like(x)
    y[:2], y[2:] = x[2:], 5.0
    y[[0, 3]] *= 2
    return y


def moved_storage(x):
    return x.new_empty(0).set_(x * 2)


FUNCTIONS = {
    "factories": lambda x: x + torch.arange(3, device=x.device) * torch.eye(4, 3, device=x.device),
    "written constant": written_constant,
    "resized out": resized_out,
    "grown": grown,
    "overlapping out": overlapping_out,
    "filled piecewise": filled_piecewise,
    "moved storage": moved_storage,
    "deep copy": lambda x: copy.deepcopy(x).add_(1),
    "host indices": lambda x: x[torch.arange(3), torch.tensor([2, 0, 1])],
    "host number": lambda x: x * torch.tensor(3.0),
    "number that overflows": lambda x: (x.abs() * 9).to(torch.uint8) > -1,
    "builtins": lambda x: (x.cumsum(0).sort(1), x.topk(2), x.t() @ x, x.flip(0)),
    "empty tensors": lambda x: (torch.cat([x[:0], x.new_empty(0, 3) + 1, x]), x[:0] * 2),
    "other dtypes": lambda x: (x.view(torch.int32) & 255, torch.fft.fft(x).conj()),
    "data": lambda x: x.data * 2,
    "gradient": lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
    "no ops": lambda x: x.t(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_program_repeats_its_function(name):
    function = FUNCTIONS[name]
    program = torch.braid.trace(function, random(4, 3))
    for x in (random(4, 3), random(3, 4, 3)[2]):
        expected = function(x.to("cpu" if name == "gradient" else TARGET))  # plain CUDA tensors have no backward here
        torch.testing.assert_close(program(x), expected, check_device=False, check_stride=True)


def test_an_op_that_is_first_seen_in_the_trace_is_repeated():
    use_codegen(DEFAULT_CODEGEN)  # forgets every signature
    with counting() as counts:
        program = torch.braid.trace(lambda x: (x + 1).nansum() * x, on_braid(0, 0, 0))
    assert counts["ops_immediate"] == 1
    assert_holds(program(on_braid(1, 3, 2)), [9, 27, 18])


def test_a_program_outlives_the_tables_that_it_was_made_with():
    program = torch.braid.trace(lambda x: x * 2 + 1, on_braid(0, 0))
    for _ in range(2):
        use_codegen(DEFAULT_CODEGEN)
        with counting() as counts:
            assert_holds(program(on_braid(1, 2)), [3, 5])
        assert counts["ops_fused"] == 2


def test_programs_of_different_sizes_share_a_plan():
    programs = {n: torch.braid.trace(lambda x: x.neg().abs() + 3, random(n)) for n in (5, 6, 7, 9)}
    inputs = {n: random(n) for n in programs}
    for n in (5, 6):
        programs[n](inputs[n])
    with counting() as counts:
        results = [programs[n](inputs[n]) for n in (7, 9)]
    assert (counts["graphs_lowered"], counts["ops_fused"]) == (0, 6)
    assert_same(results[1], inputs[9].abs() + 3)


def test_nested_inputs_and_outputs():
    Pair = collections.namedtuple("Pair", "low high")

    def function(batch, scale, *, shift):
        low, high = batch["pair"]
        return {"pair": Pair(low * scale, high + shift), "size": low.shape, "nothing": None}

    program = torch.braid.trace(function, {"pair": [on_braid(0), on_braid(0)]}, 2, shift=on_braid(0))
    result = program({"pair": [on_braid(1), on_braid(2)]}, 2, shift=on_braid(3))
    assert_holds(torch.cat([result["pair"].low, result["pair"].high]), [2, 5])
    assert (result["size"], result["nothing"]) == ((1,), None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (random(3, 3), 2), r"input 0 was traced as a Float tensor of size \[2, 3\].*size \[3, 3\]"),
        (lambda: (random(2, 3).double(), 2), "is a Double tensor"),
        (lambda: (random(3, 2).t(), 2), r"strides \[1, 2\]"),
        (lambda: (torch.randn(2, 3), 2), "is a tensor on cpu"),
        (lambda: (random(2, 3).requires_grad_(), 2), "requires a gradient"),
        (lambda: (random(2, 3), 3), "traced with 2 for an argument, and got 3"),
        (lambda: (random(2, 3), 2.0), "got 2.0"),
        (lambda: (random(2, 3), random(1)), "got a tensor"),
        (lambda: ([random(2, 3)], 2), "nested as"),
        (lambda: (random(2, 3),), "nested as"),
    ],
)
def test_other_inputs_are_refused(arguments, message):
    program = torch.braid.trace(torch.mul, random(2, 3), 2)
    with pytest.raises(RuntimeError, match=message):
        program(*arguments())


def test_other_settings_are_refused():
    x = random(2, 2)
    program = torch.braid.trace(lambda x: x @ x, x)
    with torch.autocast("braid"), pytest.raises(RuntimeError, match="other settings"):
        program(x)


@torch.library.custom_op("braid_programs_test::twice", mutates_args=(), device_types=TARGET)
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def swallowed_read(x):
    try:
        return x * x.sum().item()
    except RuntimeError:
        return x


def on_another_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x + 1))
    thread.start()
    thread.join()
    return results[0] * 2


def with_other_default_dtype(x):
    torch.set_default_dtype(torch.float64)
    try:
        return x + 1
    finally:
        torch.set_default_dtype(torch.float32)


HOST_COUNT = torch.zeros(())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x.sum().item(), "reads a value"),
        (lambda x: x if x.sum() > 0 else -x, "reads a value"),
        (lambda x: x.cpu(), "reads a value"),
        (lambda x: x.tolist(), "reads a value"),
        (lambda x: print(x), "cannot be traced"),
        (swallowed_read, "reads a value"),
        (lambda x: x.nonzero(), "aten::nonzero"),
        (lambda x: x[x > 0], "indexes with a mask"),
        (lambda x: torch.equal(x, x + 1), "aten::equal"),
        (twice, "custom op"),
        (lambda x: x + torch.rand(2).to("braid"), "random numbers on another device"),
        (lambda x: torch.braid.manual_seed(0), "random generator"),
        (lambda x: x * HOST_COUNT.add_(1), "changes a tensor on cpu"),
        (lambda x: x.unsqueeze_(0), "changes the shape"),
        (lambda x: torch.ones(2), "returns a tensor on cpu"),
        (lambda x: torch.braid.trace(torch.neg, x), "another trace"),
        (on_another_thread, "another thread"),
        (with_other_default_dtype, "settings"),
    ],
)
def test_what_cannot_be_repeated_is_refused(function, message):
    x = on_braid(1, 2)
    with pytest.raises(RuntimeError, match=message):
        torch.braid.trace(function, x)
    assert_holds(x + 1, [2, 3])
    assert torch.is_grad_enabled()


def test_objects_that_could_hide_tensors_are_refused():
    @dataclasses.dataclass
    class Box:
        value: torch.Tensor

    with pytest.raises(TypeError, match="cannot take a Box"):
        torch.braid.trace(lambda box: box.value, Box(on_braid(1)))
    with pytest.raises(TypeError, match="cannot return a Box"):
        torch.braid.trace(lambda x: Box(x + 1), on_braid(1))
    with pytest.raises(RuntimeError, match="changes a list"):
        torch.braid.trace(lambda xs: xs.append(xs[0] + 1), [on_braid(1)])
    with pytest.raises(RuntimeError, match="input 0 is a tensor on cpu"):
        torch.braid.trace(torch.neg, torch.ones(1))


def small_model():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2)).to("braid")


def step_optimizer(model):
    model(random(5, 3)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def assign_data(model):
    for parameter in model.parameters():
        parameter.data = random(2, *parameter.shape)[1]


def flatten_parameters(model):
    nn.utils.vector_to_parameters(random(34), model.parameters())


@pytest.mark.parametrize(
    "update",
    [step_optimizer, assign_data, flatten_parameters, lambda model: model.load_state_dict(small_model().state_dict())],
)
def test_updates_to_parameters_are_seen(update):
    model, x = small_model().eval(), random(5, 3)
    program = torch.braid.trace(model, x)
    before = program(x)
    update(model)
    after = program(x)
    assert not torch.equal(before, after)
    assert_same(after, model(x).detach())


def test_a_parameter_that_is_used_through_data_is_followed():
    weight = nn.Parameter(on_braid(1, 2))
    program = torch.braid.trace(lambda x: x * weight.data, on_braid(0, 0))
    weight.data = on_braid(3, 4)
    assert_holds(program(on_braid(2, 2)), [6, 8])


def test_autocast_casts_the_present_weights():
    model, x = nn.Linear(3, 2).to("braid"), random(4, 3)
    with torch.autocast("braid", dtype=torch.bfloat16):
        model(x)
        program = torch.braid.trace(model, x)
        model.weight.data.zero_()
        model.bias.data.fill_(3)
        assert_holds(program(x), [[3, 3]] * 4, torch.bfloat16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.train(), r"was switched to train\(\)"),
        (lambda model: model[1].train(), r"\.1 was switched"),
        (lambda model: setattr(model[0], "weight", nn.Parameter(random(4, 3))), r"\.0\.weight was replaced"),
        (lambda model: setattr(model[1], "running_mean", random(4)), r"\.1\.running_mean was replaced"),
        (lambda model: model.__setitem__(2, nn.Tanh().eval()), r"\.2 was replaced"),
        (lambda model: model.append(nn.Tanh()), "submodules"),
        (lambda model: model.double(), "was replaced|is a Double tensor"),
        (lambda model: model[0].cpu(), "is a tensor on cpu"),
    ],
)
@pytest.mark.parametrize("form", [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x)])
def test_a_module_that_has_changed_is_refused(form, change, message):
    model, x = small_model().eval(), random(5, 3)
    program = torch.braid.trace(form(model), x)
    change(model)
    with pytest.raises(RuntimeError, match=message):
        program(x)


def test_a_rebound_variable_is_refused():
    weight = on_braid(1)
    program = torch.braid.trace(lambda x: x * weight, on_braid(1))
    weight = on_braid(2)
    with pytest.raises(RuntimeError, match="weight was replaced"):
        program(on_braid(1))


def test_a_changed_host_tensor_is_refused():
    scale = torch.tensor(2.0)
    program = torch.braid.trace(lambda x: x * scale, on_braid(1))
    assert_holds(program(on_braid(3)), [6])
    scale.fill_(5)
    with pytest.raises(RuntimeError, match=r"a tensor on cpu .* has changed"):
        program(on_braid(3))


def test_state_must_be_updated_in_place():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = on_braid(0)

        def replace(self, x):
            self.total = self.total + x

        def replace_data(self, x):
            self.total.data = self.total.data + x

        def update(self, x):
            self.total += x

    with pytest.raises(RuntimeError, match=r"replaces self\.total"):
        torch.braid.trace(Sum().replace, on_braid(1))
    with pytest.raises(RuntimeError, match="the storage of a tensor that it did not make"):
        torch.braid.trace(Sum().replace_data, on_braid(1))
    with pytest.raises(RuntimeError, match="the storage of a tensor that it did not make"):
        torch.braid.trace(nn.LazyLinear(2, device="braid"), on_braid(1))
    module = Sum()
    torch.braid.trace(module.update, on_braid(1))(on_braid(10))
    assert_holds(module.total, [11])


def test_state_that_the_trace_makes_is_used_by_later_calls():
    def weights_after_steps(prepare):
        weight = on_braid(1, 2).requires_grad_()
        weight.grad = on_braid(1, 1)
        step = prepare(torch.optim.SGD([weight], lr=0.1, momentum=0.9).step)
        for _ in range(4):
            step()
        return weight.detach()

    torch.testing.assert_close(weights_after_steps(torch.braid.trace), weights_after_steps(lambda fn: fn() or fn))


@pytest.mark.filterwarnings("error")
def test_a_whole_training_step():
    ours = small_model()
    models = [ours, copy.deepcopy(ours)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9) for model in models]

    def step(k, x):
        optimizers[k].zero_grad()
        with torch.enable_grad():
            loss = models[k](x).square().mean()
            loss.backward()
        optimizers[k].step()
        return loss.detach()

    x = random(5, 3)
    for k in (0, 1, 1):
        step(k, x)
    program = torch.braid.trace(step, 0, x)
    for x in (random(5, 3), random(5, 3)):
        assert_same(program(0, x), step(1, x))
    assert_same(models[0].state_dict(), models[1].state_dict())


def test_a_write_keeps_its_place_among_pending_ops():
    program = torch.braid.trace(lambda x: x.mul_(10), on_braid(0, 0))
    base = on_braid(1, 2, 3, 4)
    x = base[2:].add_(1)
    before, version = x + 0, x._version
    assert program(x) is x
    assert x._version > version
    assert_holds(torch.cat([before, base]), [4, 5, 1, 2, 40, 50])


def test_unrelated_pending_ops_stay_pending():
    x = on_braid(1)
    program = torch.braid.trace(torch.neg, x)
    with counting() as counts:
        first = x + 1
        negated = program(x)
        second = first * 2
    assert counts["graphs_run"] == 2
    assert_holds(torch.cat([negated, second]), [-1, 4])


def test_outputs_keep_their_aliasing():
    def function(x):
        y = x * 2
        return x[1:], y[:1], y, y

    x = on_braid(0, 1, 2)[1:]
    tail, head, y, again = torch.braid.trace(function, on_braid(0, 0))(x)
    tail.fill_(7)
    head.fill_(9)
    assert y is again
    assert (x._version, y._version) == (1, 1)
    assert_holds(torch.cat([x, y]), [1, 7, 9, 4])


def test_inputs_that_share_memory():
    x, y = on_braid(1, 2), on_braid(3, 4)
    assert_holds(torch.braid.trace(torch.add, x, y)(x, x), [2, 4])
    with pytest.raises(RuntimeError, match="share memory that it writes"):
        torch.braid.trace(lambda a, b: a.add_(1) * b, y, x)(x, x)
    with pytest.raises(RuntimeError, match="input 0 and input 1 shared memory"):
        torch.braid.trace(torch.add, x, x)(x, y)
    with pytest.raises(RuntimeError, match="input 0 and a parameter"):
        torch.braid.trace(lambda a: a + x, x)(y)
    longer = on_braid(0, 1, 4, 9)
    assert_holds(torch.braid.trace(torch.sub, x[1:], x[:1])(longer[3:], longer[2:3]), [5])


def test_an_absolute_offset_is_not_moved():
    base = on_braid(0, 1, 2, 3)
    program = torch.braid.trace(lambda x: x.as_strided((1,), (1,), 1) * 2, base[:2])
    assert_holds(program(on_braid(5, 6)), [12])
    with pytest.raises(RuntimeError, match="storage offset"):
        program(base[2:])
    with pytest.raises(RuntimeError, match="too small"):
        torch.braid.trace(lambda x: x.as_strided((4,), (1,)) * 2, base[:2])(base[2:])


def test_random_ops_draw_anew_and_in_order():
    def function(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    x = random(16)
    results = []
    for call in (function, torch.braid.trace(function, x)):
        torch.braid.manual_seed(3)
        results.append([torch.rand_like(x), call(x), call(x)])
    assert_same(*results)
    assert not torch.equal(results[1][1], results[1][2])


@pytest.mark.cpu_target
def test_a_bad_value_raises_at_the_call_after_the_writes_before_it():
    table, calls, total = on_braid(1, 2), on_braid(0), on_braid(0)

    def function(index):
        calls.add_(1)
        return total.add_(table[index - 1]) * 1, index + 1

    program = torch.braid.trace(function, torch.tensor([1], device="braid"))
    for _ in range(3):
        with pytest.raises(IndexError, match="out of bounds"):
            program(torch.tensor([5], device="braid"))
    assert_holds(torch.cat([calls, total]), [4, 1])
    assert_holds(program(torch.tensor([2], device="braid"))[0], [3])


def test_a_program_inside_a_trace():
    weight = on_braid(2, 3)
    inner = torch.braid.trace(lambda x: x * weight + 1, on_braid(0, 0))
    outer = torch.braid.trace(lambda x: inner(inner(x[1:])) - x[:2], on_braid(0, 0, 0))
    weight.data = on_braid(10, 20)
    assert_holds(outer(on_braid(1, 2, 3)), [210, 1219])


def test_inference_mode():
    with torch.inference_mode():
        program = torch.braid.trace(lambda x: (x.add_(1)[1:], x * 2), on_braid(0, 0))
        x = on_braid(1, 2)
        assert_holds(torch.cat(program(x)), [3, 4, 6])
    with pytest.raises(RuntimeError, match="inference tensor"):
        program(x)
    assert_holds(x, [2, 3])


@pytest.mark.needs_values
def test_threads_share_a_program():
    program = torch.braid.trace(lambda x: x * 2, on_braid(0))
    base = torch.arange(4.0).to("braid")
    totals = {}

    def work(k):
        totals[k] = sum(program(base[k : k + 1]).item() for _ in range(50))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {0: 0, 1: 100, 2: 200, 3: 300}
