"""Runs every signature of the op table on pieces, and compares the whole with eager torch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fatwood.distributed import _decompositions, _patterns, _signatures
from fatwood.distributed._layout import Layout, Placement
from fatwood.distributed._planning import factors
from ops import sharding
from tests.distributed import simulation

LABELS = torch.tensor([0, 2, 1, -100, 3, 1])
CLASSES = LABELS.clamp(0)


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def batch_norm(x, w, b, training=True):
    statistics = torch.zeros(4, dtype=x.dtype), torch.ones(4, dtype=x.dtype)
    return functional.batch_norm(x, *statistics, w, b, training) + statistics[1][:, None]


# A function, and the shapes of its inputs. Its backward pass is checked too.
CASES = {
    "arithmetic": (lambda a, b: (a + b) * b - a / (b * b + 1) + 2 - (1 - a) * 3, (4, 6), (6,)),
    "broadcasting": (lambda a, b: a.where(a > 0, -b).masked_fill(b > 1, 2), (4, 1), (3, 1, 6)),
    "activations": (lambda x: functional.silu(functional.gelu(x).relu().float()), (4, 6)),
    "like": (lambda x: torch.ones_like(x) + torch.zeros(4, 6) + x.new_full((6,), 2) * x, (4, 6)),
    "reshape": (lambda x: x.view(4, 6).view(2, 2, 3, 2).flatten(1)[:, None].squeeze(), (6, 4)),
    "permute": (lambda x: x.permute(2, 0, 1).transpose(0, -1).contiguous()[0].t(), (2, 4, 6)),
    "expand": (lambda x: x.expand(4, 6, -1), (1, 4)),
    "select": (lambda x: torch.stack([x[:, 1], *x.unbind(1)], -1)[1:, :, ::2], (4, 3, 6)),
    "split": (lambda x: torch.cat(x.split(4, 1)[::-1], 1).split([2, 10], 1)[1], (4, 12)),
    "cat": (lambda a, b: torch.cat([a, b, torch.empty(0)], 1), (4, 2), (4, 6)),
    "sum": (lambda x: x.sum(1) + x.sum((0, 1), True).sum() + x.mean(1) + x.mean(), (4, 6, 2)),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(0) + x.cumsum(1).flip(0), (4, 6)),
    "extremes": (lambda x: x.max(1)[0] + x.amin(1) + x.max() + x.var(1) + x.argmax(1), (4, 6)),
    "order": (lambda x: x.sort(1)[0][:, :2] + x.topk(2)[0] + x.roll(1)[:, :2], (4, 6)),
    "gather": (lambda x: x.gather(1, CLASSES[:, None]) + x.gather(1, CLASSES[None, :1]), (6, 4)),
    "tril": (lambda x: x.tril() + x.triu(1), (4, 4, 6)),
    "layer_norm": (lambda x, w, b: functional.layer_norm(x, (6,), w, b), (4, 2, 6), (6,), (6,)),
    "linear": (functional.linear, (4, 6), (2, 6), (2,)),
    "batched": (lambda c, a, b: torch.baddbmm(c, a, b, beta=2) + a @ b, (6,), (2, 4, 2), (2, 2, 6)),
    "vectors": (lambda a, v: (a @ v) * v.dot(v), (4, 6), (6,)),
    "convolution": (functional.conv2d, (4, 2, 5, 5), (6, 2, 3, 3), (6,)),
    "grouped": (lambda x, w, b: functional.conv1d(x, w, b, groups=2), (4, 4, 5), (6, 2, 3), (6,)),
    "transposed": (functional.conv_transpose1d, (4, 4, 5), (4, 4, 3), (4,)),
    "attention": (attention, (2, 4, 6, 2), (2, 4, 6, 2), (2, 4, 6, 2)),
    "embedding": (lambda w: functional.embedding(CLASSES.view(2, 3), w, 1), (4, 6)),
    "pooling": (lambda x: functional.max_pool2d(x, 2) + functional.avg_pool2d(x, 2), (2, 4, 4, 4)),
    "upsampling": (lambda x: functional.interpolate(x, scale_factor=2), (2, 4, 2, 2)),
    "weighted": (lambda x, w: functional.cross_entropy(x, LABELS, w.detach().abs()), (6, 4), (4,)),
    "each_entropy": (lambda x: functional.cross_entropy(x, LABELS, reduction="none"), (6, 4)),
    "pixels": (lambda x: functional.nll_loss(x, LABELS.repeat(4).view(2, 2, 6)), (2, 4, 2, 6)),
    "regression": (lambda a: functional.mse_loss(a, a * a) + functional.huber_loss(a, -a), (4, 6)),
    "binary": (lambda a: functional.binary_cross_entropy(a.sigmoid(), a.detach() % 1), (4, 6)),
    "batch_norm": (batch_norm, (6, 4, 2), (4,), (4,)),
    "frozen_norm": (lambda *given: batch_norm(*given, False), (6, 4, 2), (4,), (4,)),
}  # fmt: skip


def check_signatures(call, expected, positional):
    """Returns how many split something."""
    random, row = np.random.default_rng(0), _patterns.row_for(call)
    pattern, operands = _patterns.pattern_of(call, row), [each for _, each in call.operands()]
    values = list(range(len(pattern.shapes)))
    factored = factors.factor(dict(enumerate(pattern.shapes)), [(pattern, values)], {})
    splits = list(factors.splits_of(pattern, list(factored.values())))
    count = 0
    for ranks in [0, 1, 2], [[0, 1], [2, 3]]:
        placement = Placement("cpu", ranks)
        for signature in _signatures.signatures(pattern, splits, placement.shape, False):
            tilings = [
                factors.Tiling(each, Layout(factors.finer(each), placement, codes))
                for each, codes in zip(factored.values(), signature.codes, strict=True)
            ]
            scattered = [
                simulation.scatter(x.numpy().reshape(tiling.layout.shape), tiling.layout, random)
                for x, tiling in zip(operands, tilings, strict=False)
            ]
            made = [{} for _ in expected]
            for rank in np.ravel(ranks):
                pieces = iter(
                    torch.tensor(each[rank], dtype=x.dtype).reshape(tiling.local_shape(rank))
                    for x, each, tiling in zip(operands, scattered, tilings, strict=False)
                )
                named = tree_map_only(
                    torch.Tensor, lambda _, p=pieces: next(p), dict(call.arguments)
                )
                outputs = tilings[len(operands) :]
                op, changes = _patterns.for_pieces(
                    call, row, [x.local_shape(rank) for x in outputs]
                )
                named = named | changes if op is call.op else {"self": named["self"], **changes}
                names = [each.name for each in op._schema.arguments if each.kwarg_only]
                results = op(
                    *(x for k, x in named.items() if k not in names),
                    **{k: named[k] for k in names if k in positional},
                )
                results = [
                    x
                    for x, like in zip(tree_leaves(results), call.results, strict=True)
                    if like is not None
                ]
                for found, result, tiling in zip(made, results, outputs, strict=True):
                    assert result.shape == tiling.local_shape(rank), (call.op, signature)
                    found[rank] = result.numpy().reshape(tiling.layout.local_shape(rank))
            for found, whole, tiling in zip(made, expected, outputs, strict=True):
                ours = np.reshape(simulation.gather(found, tiling.layout), whole.shape)
                np.testing.assert_allclose(
                    ours, whole, 1e-5, 1e-5, err_msg=f"{call.op} {signature}"
                )
            count += signature.share < 1
    return count


class Checking(TorchDispatchMode):
    split = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        named = _decompositions.named_arguments(func, args, kwargs or {})
        with self:
            found = _decompositions.decomposed(func, named)
            if found is NotImplemented:
                found = _decompositions.composed(func, args, kwargs or {})
        if found is not NotImplemented:
            return found
        before = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), named)
        result = func(*args, **(kwargs or {}))
        results = [x.detach() if isinstance(x, torch.Tensor) else None for x in tree_leaves(result)]
        call = _patterns.Call(func, before, results)
        if "empty" not in func.name() and func.name() != "aten::lift_fresh":
            assert _patterns.row_for(call), f"{func} has no rule"
            self.split += check_signatures(
                call, [x for x in results if x is not None], kwargs or {}
            )
        return result


@pytest.mark.parametrize("name", CASES)
def test_each_signature_gives_the_whole(name):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def run():
        output = function(*inputs)
        return output, torch.autograd.grad(output.sin().sum(), inputs, allow_unused=True)

    with Checking() as checking:
        ours = run()
    torch.testing.assert_close(ours, run())
    assert checking.split


@pytest.mark.parametrize("row", sharding.SHARDINGS + sharding.APART, ids=lambda row: row.ops[:30])
def test_a_row_names_what_torch_has(row):
    for name in set(row.ops.split()) - {sharding.POINTWISE}:
        name = name if "::" in name else f"aten::{name}"
        schemas = [torch._C._jit_get_schemas_for_operator(f"{name}{x}") for x in ("", "_")]
        arguments = {x.name for each in schemas for schema in each for x in schema.arguments}
        assert arguments, name
        assert {*row.linear.split(), *row.sized.split()} - {"|"} <= arguments, name
