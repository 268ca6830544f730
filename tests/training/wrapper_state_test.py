"""What a wrapped model's Python reads and changes, beside its tensors."""

import functools
import logging
import os
import random
import sys
import types
import warnings

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.nn.modules import module as modules

from tests.training.wrapper_pairs import Custom, check, compiled_pair, pair

SCALE = 1.0


def step(model, *extra):
    y = model(torch.randn(3, 4), *extra)
    y.square().mean().backward()
    return y


def test_it_reads_what_is_there_now(monkeypatch):
    class Reader(Custom):
        shift = 0

        def finish(self, y):
            return y

    def forward(m, x):
        m.a.weight.data = m.a.weight.data * 0.9
        try:
            x = x + m.later
        except AttributeError:
            x = x - 1
        x = x * len(os.environ.get("WRAPPER_TEST", "1"))
        y = m.a(x) * m.config.heat * m.sizes[1] * m.table["key"][0] * SCALE + m.shift
        return m.finish(m.act(y)) * m.level.item() + len(m.sizes)

    def use(model):
        with monkeypatch.context() as patch:
            changes = [
                lambda: None,
                lambda: setattr(model.config, "heat", 2.0),
                lambda: setattr(model.config, "heat", -0.5),
                lambda: model.sizes.__setitem__(1, 3),
                lambda: model.sizes.append(0),
                lambda: model.table["key"].insert(0, 0.25),
                lambda: patch.setitem(globals(), "SCALE", 3.0),
                lambda: patch.setattr(Reader, "shift", 5),
                lambda: patch.setenv("WRAPPER_TEST", "12"),
                lambda: setattr(model, "later", 2),
                lambda: model.level.add_(1),
                lambda: model.level.data.mul_(0.25),
                lambda: model.a.weight.data.mul_(2),
                lambda: setattr(model.a.bias, "data", torch.ones(4)),
                lambda: setattr(model, "act", torch.cos),
                lambda: patch.setattr(Reader, "finish", lambda self, y: -y),
                lambda: patch.setattr(nn.Linear, "forward", lambda self, x: x @ self.weight),
                lambda: setattr(model.a, "forward", lambda x: x + model.a.bias),
            ]
            return [(change(), step(model))[1] for change in changes]

    state = {"config": types.SimpleNamespace(heat=1.0), "sizes": [1, 1], "table": {"key": [1.0]}}
    check(Reader(forward, act=torch.sin, level=torch.ones(()), **state), use, atol=1e-4, rtol=1e-4)


def test_counters_logs_and_attributes_change(tmp_path):
    def forward(m, x):
        m.count += 1
        m.log.append(y := m.a(x) * min(1.0, m.count / 30))
        m.penalty = y.abs().mean()
        del m.log[:-1]
        return m.b(y)

    def use(model):
        for _ in range(40):
            (model(torch.randn(3, 4)).sum() + model.penalty).backward()
        return model.count, model.log

    check(Custom(forward, count=0, log=[]), use, wrap=lambda m: pair(m, save_to=tmp_path))
    assert len(list(tmp_path.glob("*.fw"))) <= 6


@pytest.mark.parametrize(
    "draw",
    [
        lambda m: random.random(),
        lambda m: random.choice([0.1, 0.9]),
        lambda m: random.sample([0.1, 0.2, 0.8, 0.9], 2)[0],
        lambda m: m.python.uniform(0, 1),
        lambda m: np.random.rand(),
        lambda m: m.numpy.random(),
    ],
    ids=["random", "choice", "sample", "Random", "numpy", "Generator"],
)
def test_layers_are_dropped_at_random(draw):
    def forward(m, x):
        if draw(m) < 0.5:
            x = m.a(x)
        return m.b(x) * draw(m)

    def use(model):
        random.seed(0)
        np.random.seed(0)
        return [step(model) for _ in range(12)], random.random(), np.random.rand()

    check(Custom(forward, python=random.Random(0), numpy=np.random.default_rng(0)), use)


def test_a_log_that_keeps_growing_is_not_captured_for_each_length():
    def use(model):
        log = []
        model.a.register_forward_hook(lambda module, inputs, output: log.append(output.detach()))
        return [step(model) for _ in range(40)], log

    assert check(Custom(lambda m, x: m.b(m.a(x))), use).totals()["backward"].calls >= 40


def test_fixed_messages_are_written_and_do_not_end_the_program(tmp_path, capsys):
    logger = logging.Logger("model")
    logger.addHandler(logging.StreamHandler(sys.stdout))

    def announce():
        logger.warning("Logged at %d.", 1)
        warnings.warn("Warned.")  # noqa: B028, since a keyword would end the program.
        return print("Printed.")

    model = Custom(lambda m, x: m.b((m.a(x), announce())[0]))
    ours, _ = pair(model, save_to=tmp_path)
    for _ in range(3):
        with pytest.warns(UserWarning, match="Warned"):
            ours(torch.randn(3, 4))
    assert capsys.readouterr().out == "Logged at 1.\nPrinted.\n" * 3
    assert len(list(tmp_path.glob("*.fw"))) == 1


def test_other_messages_are_written_as_in_eager_torch(capsys):
    def recomputed(x):
        print("Again in the backward pass.")
        return x.sin()

    def forward(m, x):
        stages = ["a"]
        print("First.")
        print(stages)
        stages.append("b")
        return m.b(torch.utils.checkpoint.checkpoint(recomputed, m.a(x), use_reentrant=False))

    def printed(model):
        for _ in range(2):
            model(torch.randn(3, 4)).sum().backward()
        return capsys.readouterr().out

    ours, eager = pair(Custom(forward))
    assert printed(ours) == printed(eager)


def test_a_cached_function_runs_once():
    noise = functools.cache(lambda: torch.randn(4))

    def use(model):
        noise.cache_clear()
        return step(model), step(model)

    check(Custom(lambda m, x: m.a(x) * noise()), use)


class Reversed(torch.autograd.Function):
    strength = 1.0

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -Reversed.strength


def test_a_functions_backward_reads_what_is_true_when_it_runs():
    def use(model):
        for strength in (2.0, 3.0):
            y = model(torch.randn(3, 4))
            Reversed.strength = strength
            y.sum().backward()

    check(Custom(lambda m, x: m.b(Reversed.apply(m.a(x)))), use)


def forked(m, x):
    y = m.a(x) + torch.randn(4)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(7)
        y = y + torch.randn(4)
    return m.b(y) + torch.randn(4)


def rewound(m, x):
    state = torch.get_rng_state()
    y = m.a(x) + torch.randn(4)
    torch.set_rng_state(state)
    return y * torch.randn(4)


def seeded(m, x):
    y = m.a(x) + torch.randn(4)
    torch.manual_seed(3)
    return y * torch.randn(4)


@pytest.mark.parametrize("wrap", [pair, compiled_pair])
@pytest.mark.parametrize("forward", [forked, rewound, seeded])
def test_generators_are_seeded_and_restored(forward, wrap):
    check(Custom(forward), lambda model: [step(model), step(model), torch.rand(1)], wrap=wrap)


@pytest.mark.parametrize("wrap", [pair, compiled_pair])
def test_module_hooks_come_and_go(wrap):
    def use(model):
        calls = []

        def double(module, inputs, output):
            calls.append(1)
            return output * 2 if type(module) is nn.Linear else None

        seen = [step(model)]
        for register, hook in [
            (model.a.register_forward_hook, double),
            (model.b.register_forward_pre_hook, lambda module, inputs: inputs[0] + 1),
            (model.b.register_full_backward_hook, lambda module, given, _: (given[0] * 3,)),
            (modules.register_module_forward_hook, double),
        ]:
            with register(hook):
                seen += [step(model), step(model)]
            seen.append(step(model))
        return seen, calls

    check(Custom(lambda m, x: m.b(m.a(x).tanh())), use, wrap=wrap)


@pytest.mark.parametrize("wrap", [pair, compiled_pair])
def test_hooks_on_tensors_run_in_each_backward_pass(wrap):
    def forward(m, x):
        hidden = m.a(x)
        hidden.register_hook(lambda gradient: m.seen.append(gradient))
        y = m.b(hidden)
        y.register_hook(lambda gradient: gradient * 2)
        return y.tanh()

    check(Custom(forward, seen=[]), lambda m: ([step(m) for _ in range(3)], m.seen), wrap=wrap)


def test_contexts_inside_the_model():
    def forward(m, x):
        with torch.no_grad():
            m.a.weight.clamp_(-0.3, 0.3)
            scale = m.a(x).abs().max()
        with torch.autocast("cpu", torch.bfloat16):
            low = m.b(x)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            y = nn.functional.scaled_dot_product_attention(*[m.a(x)[None, None]] * 3)
        return y * scale + low

    def use(model):
        return step(model), step(model), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    check(Custom(forward), use, atol=0.02, rtol=0.02)


def test_a_model_that_turns_gradients_on():
    def use(model):
        with torch.no_grad():
            y = model(torch.randn(3, 4))
        y.sum().backward()

    check(Custom(torch.enable_grad()(lambda m, x: m.a(x))), use)
