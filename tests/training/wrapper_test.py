import concurrent.futures
import contextlib
import copy
import gc
import math
import pickle
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.testing import assert_close

import fatwood
from fatwood.training import TorchModule
from fatwood.training._wrapper import parts
from fatwood.training._wrapper.capture import Captured
from tests import masks, models
from tests.devices import on_each_device
from tests.profiler.traces import trace_of
from tests.training.wrapper_pairs import Custom, assert_same_state, check, noisy, pair


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.left, self.right = noisy(), nn.Linear(2, 1), nn.Linear(2, 1)
        self.unused = nn.Linear(1, 1)

    def forward(self, x, *, scale=1.0):
        y = self.body(x) * scale
        return {"left": self.left(y), "right": (self.right(y) * 0).sqrt(), "rows": x.shape[0]}


@on_each_device
def test_a_loop_with_new_shapes_modes_and_no_grad(device):
    def use(model):
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1, 0.9), []
        for batch, length in [(4, 6), (4, 6), (3, 6), (5, 9), (1, 7), (8, 2)]:
            tokens = torch.randint(99, (batch, length), device=device)
            optimizer.zero_grad()
            model.train()(tokens).square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            seen.append(model.eval()(tokens))
        with torch.inference_mode():
            seen.append(model(tokens.clone()))
        return seen

    check(models.Encoder().to(device), use, atol=1e-4, rtol=1e-4)


def test_sizes_become_symbolic_and_programs_are_saved(tmp_path):
    ours, eager = pair(models.mlp(4, 8, 2), save_to=tmp_path / "saved")
    with torch.no_grad():
        for batch in range(2, 50):
            ours(torch.randn(batch, 4))
    programs = sorted((tmp_path / "saved").glob("*.fw"), key=lambda path: path.stat().st_mtime_ns)
    assert len(programs) == 2
    assert "float32[s0, 4]" in programs[1].with_suffix(".txt").read_text()
    x = torch.randn(70, 4)
    assert_close(fatwood.load(programs[1])(x), eager(x))


def test_two_forwards_before_one_backward():
    def use(model):
        a, b = (torch.randn(6, 4, requires_grad=True) for _ in range(2))
        (model(a) * model(b)).sum().backward()
        return a.grad, b.grad

    check(noisy(), use, atol=1e-4, rtol=1e-4)


def test_an_unused_output_gives_no_gradient_and_no_nan():
    def use(model):
        for _ in range(2):
            outputs = model(torch.randn(6, 4), scale=2.0)
            model.eval()  # The backward pass must not depend on it.
            outputs["left"].sum().backward()
            model.train()
        assert model.right.weight.grad is model.unused.weight.grad is None
        return outputs, torch.rand(1)

    check(Heads(), use, atol=1e-4, rtol=1e-4)


def test_retain_graph():
    def use(model):
        y = model(torch.randn(6, 4))
        y[0].sum().backward(retain_graph=True)
        y.square().sum().backward()
        with pytest.raises(RuntimeError, match="second"):
            y.sum().backward()
        return torch.rand(1)

    check(noisy(), use, atol=1e-4, rtol=1e-4)


def test_activation_checkpointing_over_attention():
    class Recomputed(models.Encoder):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

    check(Recomputed(), lambda model: model(torch.randint(99, (2, 5))).sum().backward())


def test_autocast():
    def use(model):
        x = torch.randn(8, 4)
        with torch.autocast("cpu", torch.bfloat16):
            low = model(x)
        low.float().sum().backward()
        assert (low.dtype, model(x).dtype) == (torch.bfloat16, torch.float32)
        return low

    check(models.mlp(4, 8, 2), use, atol=0.05, rtol=0.02)


def test_it_follows_changes_to_the_model():
    def use(model):
        x, seen = torch.randn(6, 4), []
        changes = [
            lambda: None,
            lambda: setattr(model[2], "p", 0.0),
            lambda: model[0].requires_grad_(False),
            lambda: model.append(nn.Tanh()),
            lambda: model.double(),
        ]
        for change in changes:
            change()
            seen.append(model(x.to(model[0].weight.dtype)))
            seen[-1].square().sum().backward()
        return seen

    check(noisy(), use, atol=1e-4, rtol=1e-4)


def test_a_plain_tensor_that_changes_is_read_again():
    offset = torch.zeros(2)
    ours, _ = pair(models.Function(lambda x: x + offset))
    assert ours(torch.ones(2)).tolist() == [1, 1]
    offset += 1
    assert ours(torch.ones(2)).tolist() == [2, 2]


def test_it_shares_the_models_state_and_class():
    model = noisy()
    ours = TorchModule(model)
    assert isinstance(ours, TorchModule)
    assert isinstance(ours, nn.Sequential)
    assert list(ours.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(ours.parameters(), model.parameters(), strict=True))
    assert not (ours.eval(), model.training)[1]
    assert type(ours[:2]) is nn.Sequential
    x = torch.randn(3, 4)
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), TorchModule(ours)):
        assert isinstance(other, TorchModule)
        assert_close(other(x), model(x))


def test_gradients_share_no_memory():
    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(4))

        def forward(self, x):
            return ((self.a.flatten() + self.b) * x).sum()

    check(Twins(), lambda model: [model(torch.randn(4)).backward() for _ in range(3)])


def test_an_object_among_the_outputs():
    class Policy(nn.Linear):
        def forward(self, x):
            return torch.distributions.Normal(super().forward(x), 1.0, validate_args=False)

    check(Policy(3, 2), lambda m: m(torch.randn(4, 3)).log_prob(torch.ones(2)).sum().backward())


def test_what_eager_torch_refuses():
    ours, _ = pair(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Sigmoid()))
    for change in (lambda y: y.mul_(2), lambda y: ours[1].weight.detach().mul_(2)):
        y = ours(torch.randn(3, 2))
        change(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_forward_pass_that_is_dropped_frees_its_memory():
    ours, _ = pair(nn.Sequential(nn.Linear(2, 2), nn.Sigmoid()))
    ours(torch.randn(3, 2))
    x = torch.randn(3, 2)
    held = [weakref.ref(x), weakref.ref(ours(x))]
    del x
    assert [each() for each in held] == [None, None]


class Cube(torch.autograd.Function):
    calls = 0

    @staticmethod
    def forward(ctx, x, factor):
        ctx.x, ctx.factor = x.detach().numpy(), factor
        Cube.calls += 1
        return torch.from_numpy(ctx.x**3 * factor), torch.from_numpy(ctx.x.argmax(1))

    @staticmethod
    def backward(ctx, gradient, _):
        return gradient * torch.from_numpy(3 * ctx.factor * ctx.x**2), None


class Clipped(torch.autograd.Function):
    """Only its backward pass leaves torch."""

    @staticmethod
    def forward(x, factor=1):
        return x * factor

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(np.clip(gradient.numpy(), -0.1, 0.1)), None


clipped = Clipped.apply


def with_python():
    inner = models.Function(lambda x: clipped(Cube.apply(x, 0.5)[0]))
    return nn.Sequential(noisy(), inner, nn.Linear(2, 1))


def test_functions_that_cannot_be_traced_run_in_python():
    def use(model):
        for batch in (4, 6, 4):
            (model(torch.randn(batch, 4)) * model(torch.randn(batch, 4))).sum().backward()
        before = Cube.calls
        model(torch.randn(4, 4))
        return Cube.calls - before

    check(with_python(), use, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m, x: m.b(x if m.a(x).sum() > 0 else -x), "a tensor's values"),
        (lambda m, x: m.b(x * float(m.a(x).detach().numpy().max())), "a tensor's values"),
        (lambda m, x: m.b(torch.cond(x.sum() > 0, torch.sin, torch.cos, [x])), "cond"),
    ],
)
def test_the_policy_for_what_cannot_be_captured(function, reason):
    model, x = Custom(function), torch.randn(3, 4)
    with pytest.raises(fatwood.CaptureError, match=reason):
        TorchModule(model, on_failure="error")(x)
    ours = TorchModule(model)
    with warnings.catch_warnings(record=True) as caught, fatwood.profiler.profile() as profile:
        warnings.simplefilter("always")
        for given in (x, -x, x):
            assert_close(ours(given), model(given))
    assert [reason in str(warning.message) for warning in caught] == [True]
    assert caught[0].filename == __file__
    assert "forward" in profile.totals()


def test_a_wrong_input_raises_the_models_own_error_and_spoils_nothing():
    def forward(model, x):
        if x.dim() != 2:
            raise ValueError("Not a matrix.")
        return model.a(x)

    ours = TorchModule(Custom(forward))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            ours(torch.ones(2, 3))
        with pytest.raises(ValueError, match="Not a matrix"):
            ours(torch.ones(4))
        assert "TorchModuleBackward" in ours(torch.ones(2, 4)).grad_fn.name()


def test_numbers_that_keep_changing_become_inputs(tmp_path):
    model = Custom(lambda m, x, scale, rows: m.a(x)[:rows] * scale + rows)

    def use(model):
        for step in range(40):
            model(torch.randn(50, 4), step / 7, step + 2).square().mean().backward()

    check(model, use, wrap=lambda model: pair(model, save_to=tmp_path))
    assert len(list(tmp_path.glob("*.fw"))) == 2


def test_numbers_that_no_program_can_compute_with_are_fixed():
    model = Custom(lambda m, x, phase: m.a(x) * math.cos(phase))
    profile = check(model, lambda m: [m(torch.ones(4), n / 3).sum().backward() for n in range(3)])
    assert profile.totals()["forward"].calls == 3


def test_a_check_of_values_is_no_failure():
    def forward(model, x):
        has_root = (x >= 0).all()  # Or Dynamo would follow pytest's report of the comparison.
        assert has_root, "It is negative."
        return model.a(x.sqrt())

    def use(model):
        model(torch.ones(4)).sum().backward()
        with pytest.raises(AssertionError, match="negative"):
            model(-torch.ones(4))

    check(Custom(forward), use)


def test_a_call_that_a_program_refuses_runs_eagerly():
    def use(model):
        return [model(torch.randn(4, rows).t()) for rows in (3, 4, 5)]

    model = Custom(lambda m, x: m.a(x.as_strided((2, 4), (1, 2))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check(model, use, native=["forward"], wrap=lambda m: pair(m, on_failure="warn"))


def test_each_wrapper_has_a_limit_of_its_own():
    def forward(model, x, text):
        torch._dynamo.graph_break()  # So that the cache is on code which the wrappers share.
        return x * len(text)

    first, x = TorchModule(Custom(forward)), torch.ones(())
    with pytest.warns(UserWarning, match="captured 32 times"):
        assert [first(x, "a" * n).item() for n in range(35)] == list(range(35))
    check(Custom(forward), lambda model: model(x, "a" * 50), native=["forward"])


def test_a_dropped_wrapper_frees_its_model_and_programs():
    def count_programs():
        gc.collect()
        return sum(type(item) is Captured for item in gc.get_objects())

    def forward(model, x):
        y = model.a(x)
        torch._dynamo.graph_break()
        return model.b(y)

    before, ours = count_programs(), TorchModule(Custom(forward))
    ours(torch.ones(4)).sum().backward()
    held = weakref.ref(ours.a.weight)
    assert count_programs() == before + 2
    del ours
    gc.collect()
    assert (count_programs(), held()) == (before, None)


def test_dynamo_keeps_its_settings_for_others():
    before, seen = torch._dynamo.config.get_config_copy(), []
    model = Custom(lambda m, x: (seen.append(torch.compiler.is_compiling()), m.a(x))[1])
    TorchModule(model)(torch.ones(4))
    model(torch.ones(4))
    assert seen == [True, False]
    assert torch._dynamo.config.get_config_copy() == before


def test_threads_make_their_first_calls_at_once():
    ours, eager = pair(models.mlp(4, 8, 2))
    batches, barrier = [torch.randn(rows, 4) for rows in (2, 2, 3)], threading.Barrier(3)

    def gradients(model, x):
        return torch.autograd.grad(model(x).square().sum(), list(model.parameters()))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        got = list(pool.map(lambda x: (barrier.wait(), gradients(ours, x))[1], batches))
    assert_close(got, [gradients(eager, x) for x in batches])
    assert {type(weight) for weight in ours.parameters()} == {nn.Parameter}


def test_a_saved_program_is_called_as_the_model_and_keeps_its_branches(tmp_path):
    def forward(model, x, unused, y):
        z = model.a(y) - x if x.shape[0] < model.limit else x
        return z, z[0]

    ours, eager = pair(Custom(forward), save_to=tmp_path)
    with torch.no_grad():
        for rows in (2, 3):
            ours.limit = eager.limit = rows * 2
            ours(*torch.randn(3, rows, 4))
    program = fatwood.load(max(tmp_path.glob("*.fw"), key=lambda path: path.stat().st_mtime_ns))
    inputs = torch.randn(3, 5, 4)
    assert_close(program(*inputs), eager(*inputs))
    with pytest.raises(ValueError, match="holds only for"):
        program(*torch.randn(3, 6, 4))


def test_a_wrapper_inside_a_wrapper_or_an_export():
    model, x = nn.Sequential(TorchModule(nn.Linear(4, 4)), nn.Tanh()), torch.randn(3, 4)
    check(model, lambda model: model(x).sum().backward())
    assert_close(fatwood.export(model, (x,))(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.lstm(m.a(x)[None])[0],
        lambda m, x: m.b(m.a(x)[x[:, 0] > 0]),
        lambda m, x: m.a(x) * x.max().item(),
        lambda m, x: torch.vmap(lambda row: m.a(row).sin())(x),
    ],
    ids=["lstm", "mask", "item", "vmap"],
)
def test_what_dynamo_leaves_to_python_by_default_is_one_program(function, tmp_path):
    def use(model):
        for _ in range(3):
            model(torch.randn(6, 4)).sum().backward()

    model = Custom(function, lstm=nn.LSTM(4, 4, batch_first=True))
    check(model, use, wrap=lambda model: pair(model, save_to=tmp_path))
    assert len(list(tmp_path.glob("*.fw"))) == 1


def test_a_recurrent_layer_takes_any_length(tmp_path):
    def use(model):
        for length in (3, 4, 5, 6):
            output, state = model(torch.randn(2, length, 4))
            (output.square().sum() + state.sum()).backward()

    model = nn.GRU(4, 3, bidirectional=True, batch_first=True)
    check(model, use, wrap=lambda model: pair(model, save_to=tmp_path))
    assert len(list(tmp_path.glob("*.fw"))) == 2


def test_a_pool_takes_any_size_whatever_its_stride_leaves_over(tmp_path):
    def use(model):
        for size in (6, 7, 8, 9):
            model(torch.randn(2, 2, size, size)).square().sum().backward()

    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(3))
    check(model, use, wrap=lambda model: pair(model, save_to=tmp_path), atol=1e-4, rtol=1e-4)
    assert len(list(tmp_path.glob("*.fw"))) == 2


def test_the_back_end_of_torch_compile(tmp_path):
    model = noisy()
    eager = copy.deepcopy(model)
    options = {"on_failure": "error", "save_to": tmp_path}
    for each in (torch.compile(model, backend="fatwood", options=options), eager):
        torch.manual_seed(1)
        with masks.in_eager_torch() if each is eager else contextlib.nullcontext():
            for batch in range(3, 9):
                each(torch.randn(batch, 4)).square().sum().backward()
    assert_same_state(model, eager, atol=1e-4, rtol=1e-4)
    assert 1 <= len(list(tmp_path.glob("*.fw"))) <= 3


def test_gradients_arrive_while_the_backward_pass_goes_on(monkeypatch):
    """A hook that steps a weight at once must not disturb the gradients that are still to come."""
    monkeypatch.setattr(parts, "LEAST_BYTES", 1)
    model, x = models.mlp(*[8] * 7), torch.randn(5, 8)
    sides = copy.deepcopy(model), TorchModule(model, on_failure="error")

    def step(weight):
        with fatwood.profiler.span("ready"):
            weight.data -= weight.grad.mul_(3)

    for side in sides:
        for weight in side.parameters():
            weight.register_post_accumulate_grad_hook(step)
        with fatwood.profiler.profile(record_ops=False) as recording:
            side(x).square().sum().backward()
    assert_close(*(side.state_dict() for side in sides))
    slices = sorted(trace_of(recording).slices, key=lambda each: each.start)
    order = "".join(each.name[0] for each in slices if each.name in ("backward", "ready"))
    assert order.count("r") == 12
    assert order.count("rb") >= 5


RANK = """
import copy, os, sys, torch._dynamo, fatwood.training._wrapper.parts
from torch import distributed, nn
other = os.fork()  # After the imports, which take longer than the rest.
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=int(not other))
torch.manual_seed(0)
fatwood.training._wrapper.parts.LEAST_BYTES = 1
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
model.unused = nn.Parameter(torch.ones(1))
sides = [copy.deepcopy(model), fatwood.training.TorchModule(model, on_failure="error")]
for side in sides:
    torch.manual_seed(distributed.get_rank())
    shared = nn.parallel.DistributedDataParallel(side, find_unused_parameters=True)
    optimizer = torch.optim.SGD(shared.parameters(), 0.1, weight_decay=0.1)
    for step in range(4):
        optimizer.zero_grad()
        shared(torch.randn(5 + step, 4)).square().mean().backward()
        optimizer.step()
torch.testing.assert_close(*(side.state_dict() for side in sides))
distributed.destroy_process_group()
assert torch.distributions.Distribution._validate_args, "torch.compile's patches were applied"
assert not other or os.waitpid(other, 0)[1] == 0
"""


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run([sys.executable, "-c", RANK, tmp_path / "store"], check=True, timeout=200)
