"""memory_limit, and the recomputation that needs none."""

import collections
import copy
import itertools
import os
import random
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood import _C
from fatwood._graph import file
from fatwood._passes import memory
from fatwood.training import artifacts
from fatwood.training.artifacts import LossType
from tests.training import runs

EITHER = pytest.mark.parametrize("portable", [False, True], ids=["libtorch", "portable"])


def least_limit(folder, model, example, limit=1, **options):
    with pytest.raises(ValueError, match="least memory_limit that would do") as raised:
        runs.start(folder / "refused", model, example, memory_limit=limit, **options)
    assert not (folder / "refused").exists()
    return int(re.search(r"\d+", str(raised.value))[0])


def graph_of(run):
    return file.graph_of(_C.load_program(os.fsencode(run.folder / "training_model.fw"), "training"))


def ops_of(run, stage):
    return collections.Counter(node.name for node in graph_of(run).stages[stage].nodes)


def outcome(run, batch):
    """All that two steps give and change."""
    run.state.seed = 7
    losses = [run.step(*batch) for _ in range(2)]
    gradients = {
        name: torch.tensor(p.grad) for name, p in run.state.parameters if p.grad is not None
    }
    return losses, gradients, run.state.state_dict()


def assert_same_bits(first, second, batch):
    torch.testing.assert_close(outcome(first, batch), outcome(second, batch), rtol=0, atol=0)


def measured_peak(run, model, batch):
    """By the count of torch's allocator, which has the arena too. The Module must be new."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        run.step(*batch)
        run.step(*batch)
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    held = [*list(model.parameters()) * 3, *model.buffers(), *batch]
    return max(itertools.accumulate(changes)) + sum(tensor.nbytes for tensor in held)


class Residual(nn.Sequential):
    def forward(self, x):
        out = super().forward(x)
        out += x
        return out.relu_()


def convolutional():
    def block():
        return Residual(
            nn.Conv2d(8, 8, 3, padding=1),
            nn.BatchNorm2d(8),
            nn.Hardswish(inplace=True),
            nn.Conv2d(8, 8, 1),
            nn.BatchNorm2d(8),
        )

    layers = [nn.Conv2d(3, 8, 1), *(block() for _ in range(4)), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten()), (torch.randn(8, 3, 24, 24), torch.randint(8, (8,)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        mixed = mixed + (q @ k.mT).softmax(-1) @ v
        out = self.out(functional.gelu(mixed.transpose(1, 2).contiguous().flatten(2)))
        return x + functional.dropout(out, 0.2, self.training)


def attentive():
    model = nn.Sequential(*(Attention() for _ in range(4)), nn.Flatten())
    return model, (torch.randn(32, 24, 16), torch.randint(8, (32,)))


def chain(depth, width=16):
    pairs = [(nn.Linear(width, width), nn.Tanh()) for _ in range(depth)]
    return nn.Sequential(*itertools.chain(*pairs))


@EITHER
@pytest.mark.parametrize("make", [convolutional, attentive])
def test_the_least_limit_holds_and_changes_no_bit(tmp_path, make, portable):
    torch.manual_seed(0)
    model, batch = make()
    least = least_limit(tmp_path, model, batch[0], portable=portable)
    whole = runs.start(tmp_path / "whole", model, batch[0], portable=portable)
    runs.start(tmp_path / "least", model, batch[0], portable=portable, memory_limit=least)
    peak = measured_peak(runs.Run(tmp_path / "least"), model, batch)
    assert 0.8 * least < peak <= least
    assert peak < 0.65 * measured_peak(runs.Run(whole.folder), model, batch)
    assert_same_bits(whole, runs.Run(tmp_path / "least"), batch)
    smaller = [tensor[:3] for tensor in batch]
    assert_same_bits(runs.Run(whole.folder), runs.Run(tmp_path / "least"), smaller)


def test_batch_norm_follows_eager_torch_when_it_runs_twice(tmp_path):
    torch.manual_seed(0)
    model, batch = convolutional()
    options = {"optimizer": artifacts.SGD(lr=0.1)}
    least = least_limit(tmp_path, model, batch[0], **options)
    run = runs.start(tmp_path, model, batch[0], memory_limit=least, **options)
    assert ops_of(run, 1)["native_batch_norm"]
    runs.follow(
        run, model, lambda weights: torch.optim.SGD(weights, 0.1), [batch] * 2, rtol=1e-3, atol=1e-4
    )


def test_a_chain_keeps_about_the_root_of_its_length(tmp_path):
    model, x = chain(36), torch.randn(4096, 16)
    least = least_limit(tmp_path, model, x)
    assert least < 16 * x.nbytes
    assert least_limit(tmp_path, model, x, least - 1) == least


def test_the_cheapest_go_first(tmp_path):
    pairs = [(nn.Linear(64, 64), nn.GELU()) for _ in range(6)]
    model, x = nn.Sequential(*itertools.chain(*pairs)), torch.randn(2048, 64)
    ample, tight, tighter = (
        ops_of(runs.start(tmp_path / str(size), model, x, memory_limit=size * x.nbytes), 1)
        for size in (100, 13, 10)
    )
    assert ample["fatwood::fused"] < tight["fatwood::fused"]
    assert (ample["addmm"], tight["addmm"]) == (0, 0)
    assert tighter["addmm"]


def test_with_no_limit_only_cheap_results_of_large_steps_are_recomputed(tmp_path):
    pairs = [(nn.Linear(1024, 1024), nn.GELU()) for _ in range(4)]
    model = nn.Sequential(*itertools.chain(*pairs))

    def backward(rows, **passes):
        x, folder = torch.empty(rows, 1024), tmp_path / f"{rows}{len(passes)}"
        return ops_of(runs.start(folder, model, x, passes=fatwood.Passes(**passes)), 1)

    large, plain = backward(8192), backward(8192, recompute=False)
    assert list(large - plain) == ["fatwood::fused"]
    assert backward(8) == plain


@torch.library.custom_op("memory_test::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    counted.calls += 1
    return x.sin()


counted.register_fake(torch.empty_like)
counted.register_autograd(lambda _, gradient: gradient)


def write_part(x, _):
    y = x * 2
    y[:, :4] = x[:, 4:8].sin()
    return y.cos()


def read_before_write(x, _):
    y = x + 1
    before = (y * 3).sin()
    return y.mul_(0.5).tanh() + before


def change_buffer(x, model):
    y = (x + model.shift).sin()
    model.shift.add_(0.25)
    return y


def write_through_view(x, _):
    y = x.clone()
    y.t()[2:].mul_(2)
    return y.add_((y + 1).sin()).sigmoid_()


MOVES = [
    write_part,
    read_before_write,
    change_buffer,
    write_through_view,
    lambda x, _: (x + torch.rand_like(x)).sin(),
    lambda x, _: functional.dropout(x, 0.3).cos(),
    lambda x, _: counted(x).cos(),
    lambda x, _: x.t().contiguous().sin().t(),
    lambda x, _: torch.cat(x.sin().chunk(2, 1)[::-1], 1).cos(),
    lambda x, model: model.norm(x).relu_(),
]


class Moves(nn.Module):
    def __init__(self, moves):
        super().__init__()
        self.moves, self.layer, self.norm = moves, nn.Linear(16, 16), nn.BatchNorm1d(16)
        self.register_buffer("shift", torch.ones(16))

    def forward(self, x):
        for move in self.moves:
            x = move(self.layer(x), self)
        return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "3"))))
def test_writes_draws_and_custom_ops_happen_once(tmp_path, seed):
    torch.manual_seed(seed)
    model = Moves(random.Random(seed).sample(MOVES, len(MOVES)))
    batch = torch.randn(512, 16), torch.randint(16, (512,))
    options = {"passes": fatwood.Passes(fuse=seed % 3 != 1, direct_kernels=seed % 3 != 2)}
    least = least_limit(tmp_path, model, batch[0], **options)
    whole = runs.start(tmp_path / "whole", model, batch[0], **options)
    limited = runs.start(tmp_path / "least", model, batch[0], memory_limit=least, **options)
    assert ops_of(limited, 1)["addmm"]
    undone = memory.undo(graph_of(limited))
    assert [len(stage.nodes) for stage in undone.stages] == [
        len(stage.nodes) for stage in graph_of(whole).stages
    ]
    file.assemble(undone)
    counted.calls = 0
    assert_same_bits(whole, limited, batch)
    assert counted.calls == 4


def test_an_external_loss(tmp_path):
    torch.manual_seed(0)
    model, x, slopes = chain(9), torch.randn(256, 16), torch.randn(256, 16)
    least = least_limit(tmp_path, model, x, loss=LossType.External)
    run = runs.start(tmp_path, model, x, loss=LossType.External, memory_limit=least)
    assert ops_of(run, 1)["addmm"]
    eager = copy.deepcopy(model)
    eager(x).backward(slopes)
    run.module(x).zero_()
    x.zero_()
    run.module.backward(slopes)
    run.assert_gradients(eager)


def test_sizes_that_depend_on_values_are_named(tmp_path):
    def loss(output, target):
        return (output - target)[target > 0].square().mean()

    with pytest.warns(UserWarning, match="leaves out tensors whose sizes are known only"):
        runs.start(tmp_path, chain(2), torch.randn(8, 16), loss=loss, memory_limit=1e9)


@pytest.mark.parametrize("limit", [0, -1, 0.5, float("nan"), float("inf"), True, "2GB", [1]])
def test_a_bad_limit_is_refused(tmp_path, limit):
    error = TypeError if isinstance(limit, bool | str | list) else ValueError
    with pytest.raises(error, match=r"^memory_limit is .*number of bytes"):
        runs.start(tmp_path, chain(1), torch.randn(2, 16), memory_limit=limit)
