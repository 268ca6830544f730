"""A wrapped model in autograd's graph: what is asked of its outputs after the forward pass."""

import random
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.training.wrapper_pairs import Custom, check, compiled_pair, noisy, pair

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def related(m, x):
    """Outputs that feed, view and repeat one another and the input."""
    flat = x.view(-1)
    first = nn.functional.dropout(m.a(flat.view(3, 4)), 0.2) + 1
    row = first[1]
    second = m.b(first).tanh() + row
    return flat, first, row, second, (second * first).sum(), first.contiguous(), m.b.bias * 2


@pytest.mark.parametrize("wrap", [pair, compiled_pair])
def test_any_question_about_the_outputs_gets_eagers_answer(wrap):
    def use(model):
        choices, answers = random.Random(0), []
        for _ in range(30):
            x = torch.randn(3, 4, requires_grad=True)
            outputs = model(x * 1)
            retained = choices.sample(outputs, choices.randint(0, 2))
            for output in retained:
                output.retain_grad()
            seen = [[] for _ in outputs]
            for index in choices.sample(range(len(outputs)), choices.randint(0, 2)):
                outputs[index].register_hook(lambda g, log=seen[index]: (log.append(g), g * 3)[1])
            used = choices.choice([[4], [3], [1, 4], [6], [0, 2, 3]])
            loss = sum(outputs[index].square().mean() for index in used)
            if choices.random() < 0.3:
                asked = choices.sample(outputs, 2)
                answers.append(torch.autograd.grad(loss, asked, allow_unused=True))
            else:
                loss.backward()
            answers += [x.grad, seen, [output.grad for output in retained]]
        return answers

    check(Custom(related), use, wrap=wrap, atol=1e-3, rtol=1e-4)


def test_heads_are_independent():
    def use(model):
        model.b.weight.register_hook(lambda gradient: gradient * 2)
        left, right = model(torch.randn(3, 4))
        left.sum().backward()
        assert model.b.weight.grad is None
        right.sum().backward()

    check(Custom(lambda m, x: (m.a(x), m.b(x))), use)


def test_outputs_that_share_memory_change_together():
    def forward(m, x):
        y = m.a(x + 1) + 1
        return y, y.t()[1:], *y.split(2, 1), y.detach(), x[0], x + 2, x + 2

    def use(model):
        x = torch.randn(3, 4, requires_grad=True)
        outputs = model(inner := x * 1)
        for index in (1, 5, 6):
            outputs[index].mul_(index + 1)
        (outputs[0].square().sum() + inner.square().sum() + outputs[7].sum()).backward()
        return [output.detach() for output in outputs], x.grad

    check(Custom(forward), use, **CLOSE)


def test_inputs_that_are_changed_shared_or_strided():
    def forward(m, x, y):
        x.mul_(2)
        return m.a(x.contiguous() + y)

    def use(model):
        seen = []
        for requires_grad in (False, True):
            for split in [
                lambda z: (z[0], z[1]),
                lambda z: (z[0], z[0].t()),
                lambda z: [z[0].t()] * 2,
            ]:
                leaf = torch.randn(2, 4, 4, requires_grad=requires_grad)
                whole = leaf * 1
                (model(*split(whole)).square().sum() + whole.sum()).backward()
                seen += [whole, leaf.grad]
        return seen

    check(Custom(forward), use, **CLOSE)


def test_a_penalty_on_the_gradient_of_an_output():
    def slope_of(model):
        hidden, y = model(torch.randn(3, 4))
        return hidden, y, torch.autograd.grad(y.square().sum(), hidden, create_graph=True)[0]

    def use(model):
        _, y, slope = slope_of(model)
        (y.sum() + slope.square().sum()).backward()

    model = Custom(lambda m, x: (hidden := m.a(x).tanh(), m.b(hidden).sin()))
    check(model, use, **CLOSE)
    hidden, _, slope = slope_of(pair(model)[0])
    with pytest.raises(RuntimeError, match="second derivative at an output"):
        torch.autograd.grad(slope.sum(), hidden)


def test_a_gradient_penalty():
    def use(model):
        x = torch.randn(6, 4, requires_grad=True)
        y = model(x)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        (y.mean() + slope.square().mean()).backward()
        return x.grad, torch.rand(1)

    check(noisy(), use, **CLOSE)


@pytest.mark.parametrize(
    ("inside", "reentrant", "wrap"),
    [
        (False, False, pair),
        (False, True, pair),
        (True, False, pair),
        (True, True, pair),
        (True, False, compiled_pair),
    ],
)
def test_checkpoints(inside, reentrant, wrap):
    def forward(m, x):
        return m.b(checkpoint(m.body, m.a(x), use_reentrant=reentrant).repeat(1, 2))

    def use(model):
        for _ in range(2):
            x = torch.randn(5, 4, requires_grad=True)
            y = model(x) if inside else checkpoint(model, x, use_reentrant=reentrant)
            y.square().sum().backward()
        return x.grad, torch.rand(1)

    model = Custom(forward if inside else lambda m, x: m.body(x), body=noisy())
    check(model, use, wrap=wrap, **CLOSE)


def test_a_checkpoint_frees_what_the_backward_pass_reads():
    ours, _ = pair(nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()))
    held = []

    def region(x):
        y = ours(x)
        held.append(weakref.ref(y.untyped_storage()))
        return y + 1

    results = [region(torch.ones(4)), checkpoint(region, torch.ones(4), use_reentrant=False)]
    assert [storage() is None for storage in held] == [False, True]
    sum(results).sum().backward()


def test_hooks_that_copy_saved_tensors():
    def use(model):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            y = model(torch.randn(6, 4))
        y.square().sum().backward()

    check(noisy(), use, **CLOSE)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_a_function_that_returns_a_view_keeps_its_backward():
    def forward(m, x):
        y = m.a(x)
        return y, Reversed.apply(y), m.b(Reversed.apply(y))

    check(Custom(forward), lambda m: sum(y.sin().sum() for y in m(torch.randn(3, 4))).backward())


def test_batched_gradients():
    def use(model):
        x = torch.randn(3, 4, requires_grad=True)
        return torch.autograd.grad(model(x), x, torch.randn(2, 3, 4), is_grads_batched=True)

    check(Custom(lambda m, x: m.a(x).tanh()), use, native=["forward"])


def test_functional_transforms():
    def use(model):
        x = torch.randn(3, 4)
        return model(x), torch.vmap(model)(x), torch.func.jacfwd(model)(x[0])

    check(Custom(lambda m, x: m.a(x).tanh()), use, native=["forward"])
