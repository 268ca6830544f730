"""Seeded random functions of tensors with random shapes, strides and types."""

import random

import torch
from torch.nn import functional

import fatwood

NO_PASSES = fatwood.Passes(
    fold_constants=False,
    merge_duplicates=False,
    remove_dead_code=False,
    fuse=False,
    direct_kernels=False,
)

# Each rounds once at most and the same way in every implementation, so results must be equal.
EXACT = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: 2 - a,
    lambda a, b: a * 0.375,
    lambda a, b: (-a).relu(),
    lambda a, b: a.abs() + a.shape[-1],
    lambda a, b: torch.maximum(a, b),
    lambda a, b: torch.where(a > b, a, b),
    lambda a, b: a.masked_fill(b <= 0.25, float("-inf")),
    lambda a, b: a.clamp(-0.5, 1),
    lambda a, b: a**2,
    lambda a, b: a.float(),
    lambda a, b: a.to(torch.bfloat16),
    lambda a, b: a.double(),
    lambda a, b: (a * 2).add_(b.to(a.dtype) if a.shape == b.shape else 1).relu_(),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a[..., :1].neg_(),
    lambda a, b: a[..., :1],
    lambda a, b: a.flip(-1),
    lambda a, b: a.contiguous(),
    lambda a, b: a + torch.arange(3).sum(),
]

SMOOTH = [
    lambda a, b: a + b,
    lambda a, b: a * b.tanh(),
    lambda a, b: functional.gelu(a) - b.sigmoid(),
    lambda a, b: functional.silu(a).mul_(0.5),
    lambda a, b: a.softmax(-1),
    lambda a, b: a.log_softmax(-1) / 3,
    lambda a, b: a - a.mean(-1, keepdim=True),
    lambda a, b: a + b.sum(0, keepdim=True) / 9,
    lambda a, b: (a @ b.mT).tanh() @ b / 5,
    lambda a, b: a.mT.contiguous().mT,
    lambda a, b: a.clone(),
    lambda a, b: (a.square() + 1).log() + (b.abs() + 1).rsqrt(),
]

# For the operands of formulas that are no tensors.
NUMBERS = {"alpha": 0.5, "value": -2.0, "min": -1.0, "max": 2.0, "min_val": -1.0, "max_val": 2.0}
NUMBERS |= {"negative_slope": 0.25, "scale": 2.0, "threshold": 0.5}


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class FormulaCall(torch.nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, tensors):
        name, rest = (self.formula.ops or self.formula.name).split()[-1], iter(tensors)
        operands = {
            each: NUMBERS[each] if each in NUMBERS else next(rest)
            for each in self.formula.operands.split()
        }
        when = {k: v for k, v in self.formula.when.items() if v is not None and name != "_to_copy"}
        extra = {"self_is_result": False} if name == "leaky_relu_backward" else {}
        positional = [operands.pop("self")] if next(iter(operands)) == "self" else []
        return getattr(torch.ops.aten, name)(*positional, **operands, **when, **extra)


def dispatched(function):
    """The ops that reach torch's dispatcher."""
    with fatwood.profiler.profile() as profile:
        function()
    return {name for name in profile.totals() if name.startswith("aten::")}


class Chain(torch.nn.Module):
    def __init__(self, seed, steps, length=12):
        super().__init__()
        self.seed, self.steps, self.length = seed, steps, length

    def forward(self, x, y, z):
        rng, values = random.Random(self.seed), [x, y, z]
        for _ in range(self.length):
            first = rng.choice([each for each in values[-4:] if each.is_floating_point()] or [x])
            values.append(rng.choice(self.steps)(first, rng.choice(values)))
        return values[-1], rng.choice(values[3:])


def scattered(tensor, rng):
    """The same values, in another order in memory and with gaps."""
    order = rng.sample(range(tensor.dim()), tensor.dim())
    step = rng.choice([1, 1, 2])
    memory = tensor.new_zeros([tensor.shape[dim] * step + 1 for dim in order])
    view = memory[(slice(1, None, step),) * tensor.dim()]
    if rng.random() < 0.5:
        view = view.contiguous()
    return view.permute([order.index(dim) for dim in range(tensor.dim())]).copy_(tensor)


def exact_inputs(seed, batch, device="cpu"):
    """They broadcast, mix types, and hold NaNs and infinities."""
    rng = random.Random(seed)
    shape = [batch, *(rng.choice([2, 3, 17, 70]) for _ in range(rng.randrange(1, 3)))]
    floats = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]
    types = [rng.choice(floats), rng.choice(floats), rng.choice([*floats, torch.int64])]
    shapes = [
        shape,
        shape[rng.randrange(1, len(shape)) :],
        [1, *(rng.choice([1, n]) for n in shape[1:])],
    ]
    inputs = [
        (torch.randn(each) * 3).to(device, dtype) for each, dtype in zip(shapes, types, strict=True)
    ]
    for i, special in enumerate([float("nan"), float("inf"), -float("inf"), 0.0]):
        inputs[0].view(-1)[i::23] = special
    return inputs
