"""What a model keeps or draws in Python: eager's results, or an error with the line."""

import functools
import inspect
import itertools
import queue
import random
import threading
import time
import types
from random import random as draw

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fatwood
from fatwood.training import api, artifacts

STEP = 0
NOISE = np.random.default_rng(0)
TICKS = itertools.count()
SETTINGS = types.SimpleNamespace(warm=False)
SEEN = {}


class Model(nn.Module):
    calls = 0

    def __init__(self, function):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.n, self.rate, self.kept, self.log = 0, 0.0, None, []
        self.config = types.SimpleNamespace(counts={"n": 0})
        self.rng, self.cycle, self.drop = random.Random(0), itertools.cycle([1, 2]), nn.Dropout(0)
        self.function = function

    def forward(self, x):
        return self.function(self, self.layer(x))


def counter(self, x):
    self.n += 1  # here
    return x * self.n


def late_switch(self, x):
    self.n += 1  # here
    return x * 2 if self.n > 1000 else x


def nested_counter(self, x):
    self.config.counts["n"] += 1  # here
    return x * self.config.counts["n"]


def class_counter(self, x):
    type(self).calls += 1  # here
    return x * self.calls


def global_counter(self, x):
    global STEP
    STEP += 1  # here
    return x * STEP


def first_call(self, x):
    was, SETTINGS.warm = SETTINGS.warm, True  # here
    return x if was else -x


def history(self, x):
    self.log.append(1)  # here
    return x * len(self.log)


def schedule(self, x):
    self.drop.p += 0.001  # here
    return self.drop(x)


def previous(self, x):
    before, self.kept = self.kept, x  # here
    return x if before is None else x - before


def first_input(self, x):
    if self.kept is None:
        self.kept = x.mean()  # here
    return x - self.kept


def first_number(self, x):
    if self.kept is None:
        self.kept = x.mean().item()  # here
    return x - self.kept


def seeded(self, x):
    torch.manual_seed(7)  # here
    return x + torch.randn(3)


def forked(self, x):
    with torch.random.fork_rng(devices=[]):  # here
        return x + torch.randn(3)


def swallowed(self, x):
    try:
        return x * random.random()  # here
    except Exception:
        return x


def enclosed():
    count = 0

    def forward(self, x):
        nonlocal count
        count += 1  # here
        return x * count

    return forward


REFUSED = [
    *(counter, late_switch, nested_counter, class_counter, global_counter, first_call, history),
    *(schedule, previous, first_input, first_number, seeded, forked, swallowed, enclosed()),
    lambda self, x: x * random.random(),  # here
    lambda self, x: x if random.random() < 0.001 else -x,  # here
    lambda self, x: x if draw() < 0.5 else -x,  # here
    lambda self, x: x * random.choice([1, 2]),  # here
    lambda self, x: x * np.random.beta(1, 1),  # here
    lambda self, x: x + torch.tensor(np.random.rand(3)),  # here
    lambda self, x: x if self.rng.random() < 0.001 else -x,  # here
    lambda self, x: x if NOISE.random() < 0.001 else -x,  # here
    lambda self, x: x * np.random.default_rng().random(),  # here
    lambda self, x: x * random.Random().random(),  # here
    lambda self, x: x * next(self.cycle),  # here
    lambda self, x: x * next(TICKS),  # here
    lambda self, x: x * time.time(),  # here
    lambda self, x: x if torch.rand([]) < 0.1 else -x,  # here
]


@pytest.mark.parametrize("function", REFUSED)
def test_what_a_program_would_freeze_is_refused_with_its_line(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if text.endswith("# here\n"))
    model = Model(function)
    states = random.getstate(), torch.get_rng_state()
    with pytest.raises(fatwood.CaptureError, match=rf"python_state_test.py:{line}\n"):
        fatwood.export(model, torch.ones(2, 3))
    assert (model.n, model.kept, model.log, model.config.counts) == (0, None, [], {"n": 0})
    assert next(model.cycle) == 1
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])


def unused_count(self, x):
    self.n += 1
    self.log.append(x)
    return x


def cache(self, x):
    if self.kept is None:
        self.kept = torch.arange(3.0).sin() * self.layer.bias
    return x * self.kept


def last_result(self, x):
    self.kept = SEEN["last"] = x.tanh()
    return self.kept + 1


@functools.lru_cache
def ramp(size):
    return torch.arange(size)


def timed(self, x):
    self.kept = time.time()
    return x


def own_seed(self, x):
    np.random.seed(3)
    return x * np.random.rand()


KEPT = [
    *(unused_count, cache, last_result, timed, own_seed),
    lambda self, x: x * ramp(3),
    lambda self, x: -x if random.random() < self.rate else x,
    lambda self, x: x if draw() > self.rate else -x,
    lambda self, x: -x if np.random.uniform(0, 1) < self.rate else x,
    lambda self, x: -x if torch.rand([]) < self.rate else x + torch.rand(3),
    lambda self, x: -x if torch.rand(1).item() < self.rate else x,
    lambda self, x: x if torch.empty(2).uniform_()[1] > self.rate else -x,
    lambda self, x: x * random.Random(1).random(),
]


@pytest.mark.parametrize("function", KEPT)
def test_what_changes_no_result_is_captured(function):
    model = Model(function)
    SEEN.clear()
    program = fatwood.export(model, torch.ones(2, 3))
    assert (model.n, model.kept, model.log, SEEN) == (0, None, [], {})
    for seed in range(3):
        x, results = torch.randn(2, 3), []
        for call in (program, model):
            torch.manual_seed(seed)
            results.append(call(x))
        torch.testing.assert_close(*results)


def test_another_thread_uses_the_model_while_it_is_captured():
    class Pausing(nn.Linear):
        def forward(self, x):
            if threading.current_thread() is not other and not inside.is_set():
                inside.set()
                done.wait()
            return super().forward(x)

    def use():
        inside.wait(60)
        try:
            with torch.no_grad():
                answers.put((model(x), torch.compiler.is_compiling(), random.random()))
        finally:
            done.set()

    inside, done, answers = threading.Event(), threading.Event(), queue.Queue()
    model, x, other = Pausing(3, 3), torch.randn(2, 3), threading.Thread(target=use, daemon=True)
    other.start()
    fatwood.export(model, x)
    result, was_compiling, number = answers.get_nowait()
    assert torch.equal(result, nn.functional.linear(x, model.weight, model.bias))
    assert was_compiling is False
    assert type(number) is float


def test_closures_and_hooks_reach_the_copy():
    model = nn.Sequential(nn.Linear(3, 3), nn.utils.weight_norm(nn.Linear(3, 3)))
    model[0].weight.scale = 3
    outputs = {}
    model[0].register_forward_hook(lambda module, _, y: outputs.update(y=y * module.weight.scale))
    model.register_forward_hook(lambda *args: args[2] + outputs["y"] + model[0].bias)
    program, x = fatwood.export(model, torch.ones(2, 3)), torch.randn(2, 3)
    assert not outputs
    assert type(model[1].weight) is torch.Tensor
    torch.testing.assert_close(program(x), model(x))


def test_a_compiled_model_is_captured_as_itself():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3)
    outer = nn.Sequential(torch.compile(model, backend="eager"))
    torch.testing.assert_close(fatwood.export(outer, x)(x), model(x))


def trained(model, folder, loss=artifacts.LossType.MSELoss):
    x = torch.ones(2, 3)
    artifacts.generate_artifacts(model, loss=loss, example_inputs=x, artifact_directory=folder)
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    return api.Module(folder / "training_model.fw", state, folder / "eval_model.fw"), state


def warming_gradient(self, x):
    def hook(gradient):
        self.n += 1
        return gradient * self.n

    if x.requires_grad:
        x.register_hook(hook)
    return x


def noisy_gradient(self, x):
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient * random.random())
    return x


@pytest.mark.parametrize("function", [counter, warming_gradient, noisy_gradient])
def test_artifacts_refuse_state_in_either_pass(function, tmp_path):
    with pytest.raises(fatwood.CaptureError, match=r"python_state_test.py:\d+\n"):
        trained(Model(function), tmp_path)


def test_artifacts_keep_hooks_checkpointing_and_a_loss_that_reads_the_model(tmp_path):
    def loss(output, target):
        return (output - target).square().mean() * (2 if model.training else 1)

    model = Model(lambda self, x: checkpoint(self.layer, x, use_reentrant=False))
    model.layer.weight.register_hook(lambda gradient: gradient.tril())
    module, state = trained(model, tmp_path, loss)
    x, target = torch.randn(4, 3), torch.randn(4, 3)
    module(x, target)
    loss(model(x), target).backward()
    ours = torch.from_numpy(state.parameters["layer.weight"].grad)
    torch.testing.assert_close(ours, model.layer.weight.grad)
    assert float(module.eval()(x, target)) == pytest.approx(loss(model.eval()(x), target).item())


def test_the_default_type_is_that_of_the_capture():
    program = fatwood.export(Model(lambda self, x: torch.rand(2)), torch.ones(2, 3))
    torch.set_default_dtype(torch.float64)
    try:
        assert program(torch.ones(2, 3, dtype=torch.float32)).dtype == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)


def test_nodes_know_their_module_in_both_passes(tmp_path):
    module, _ = trained(nn.Sequential(nn.Linear(3, 5), nn.Sequential(nn.Linear(5, 3))), tmp_path)
    with fatwood.profiler.profile() as profile:
        module(torch.ones(2, 3), torch.ones(2, 3))
    found = profile.totals(group_by=["op", "module"]).keys()
    assert found >= {(f"aten::{op}", name) for op in ("addmm", "mm") for name in ("0", "1.0")}
