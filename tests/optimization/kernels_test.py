"""The direct kernels against float64, and the planned memory."""

import ctypes
import os
import random

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import fatwood
from fatwood.training import artifacts
from fatwood.training.artifacts import LossType
from tests import models
from tests.optimization.graphs import Call, dispatched, scattered
from tests.training.runs import classify, start

ANY = Dim.DYNAMIC


def allocations(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = profile.profiler.kineto_results.events()
    return [each.nbytes() for each in events if each.name() == "[memory]" and each.nbytes() > 0]


@pytest.mark.parametrize(
    "function", [torch.mm, torch.bmm, lambda a, b: torch.addmm(b[0].clone(), a, b)]
)
def test_matrix_products_of_random_sizes_and_strides(function):
    rank, rng = 3 if function is torch.bmm else 2, random.Random(0)
    example = (torch.ones([2] * rank),) * 2
    program = fatwood.export(Call(function), example, [[ANY] * rank] * 2)
    for _ in range(150):
        m, n, k = (rng.choice([1, 2, 3, 5, 8, 16, 31, 33, 64, 100, 257, 530]) for _ in range(3))
        batch = [rng.choice([1, 3])] * (rank - 2)
        a, b = (
            scattered(torch.randint(-9, 9, (*batch, *s)).float(), rng) for s in ((m, k), (k, n))
        )
        assert torch.equal(program(a, b), function(a, b)), (m, n, k, a.stride(), b.stride())
    assert not any("mm" in name for name in dispatched(lambda: program(*example)))


@pytest.mark.parametrize("layout", ["rows", "columns", "neither"])
def test_a_product_with_more_rows_and_depth_than_are_kept_packed(layout):
    a, b = (torch.randint(-9, 9, sizes).float() for sizes in ((1601, 1606), (803, 211)))
    a = a[:, ::2]
    a = {"rows": a.contiguous(), "columns": a.t().contiguous().t(), "neither": a}[layout]
    program = fatwood.export(Call(torch.addmm), (b[0], a, b))
    assert torch.equal(program(b[0], a, b), torch.addmm(b[0], a, b))


@pytest.mark.parametrize(("m", "n"), [(50, 60), (200, 200)])
def test_a_product_does_not_depend_on_the_threads(m, n):
    a, b = torch.randn(m, 300), torch.randn(300, n)
    program, threads = fatwood.export(Call(torch.mm), (a, b)), torch.get_num_threads()
    results = []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        results.append(program(a, b))
    assert torch.equal(results[0], results[1])


def labels_for(x):
    return torch.arange(len(x)) % 4 - 1


def indices_for(x):
    return torch.arange(50).view(5, 10) % min(len(x), 7)


ROWS = {
    "softmax": (lambda x: x.softmax(-1), None),
    "log_softmax": (lambda x: (x * 30).log_softmax(1), None),
    "layer_norm": (lambda x: functional.layer_norm(x, x.shape[1:], x[0].exp(), x[0].neg()), None),
    "sum": (lambda x: x.sum(0).exp().sum() + x.sum(1, keepdim=True), None),
    "mean": (lambda x: x.view(-1, 3, x.shape[1] // 3).mean(1) * x.mean(), None),
    "nll_loss": (lambda x, y: functional.cross_entropy(x, y, ignore_index=-1), labels_for),
    "embedding": (lambda x, y: functional.embedding(y, x, padding_idx=1), indices_for),
}


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("shape", [(3, 3), (9, 48), (200, 1203)], ids=str)
def test_row_kernels_and_their_gradients(name, shape, tmp_path):
    torch.manual_seed(0)
    (function, make), x = ROWS[name], torch.randn(shape) / 4
    inputs = [x, make(x)] if make else [x]
    options = {"loss": LossType.External, "optimizer": None, "requires_grad": ["args_0"]}
    module = start(tmp_path, Call(function), inputs, dynamic_shapes={}, **options).module
    precise = x.double().requires_grad_()
    theirs = function(precise, *inputs[1:])
    seed, ours = torch.randn(theirs.shape), []
    theirs.backward(seed.double())
    used = dispatched(lambda: (ours.append(module(*inputs)), module.backward(seed)))
    assert not any(name in each for each in used)
    for found, expected in [(ours[0], theirs), (module.input_gradients()["args_0"], precise.grad)]:
        scale = expected.abs().max().item()
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-5 * scale + 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_attention_and_its_gradients(seed, tmp_path):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    batch, heads, rows, columns, width = (rng.choice([1, 2, 5, 19]) for _ in range(5))
    mask = torch.rand(rng.choice([1, batch]), 1, rows, columns) > 0.4
    mask[0, 0, 0] = False
    options = rng.choice(
        [{"is_causal": True}, {"attn_mask": mask}, {"attn_mask": mask[0, 0]}, {"scale": 2}]
    )
    function = lambda *qkv: functional.scaled_dot_product_attention(*qkv, **options)  # noqa: E731
    inputs = [torch.randn(batch, n, heads, width).transpose(1, 2) for n in (rows, columns, columns)]
    names = [f"args_{i}" for i in range(3)]
    settings = {"loss": LossType.External, "optimizer": None, "requires_grad": names}
    module = start(tmp_path, Call(function), inputs, dynamic_shapes={}, **settings).module
    precise = [each.double().requires_grad_() for each in inputs]
    theirs, given, ours = function(*precise), torch.randn_like(inputs[0]), []
    theirs.backward(given.double())
    used = dispatched(lambda: (ours.append(module(*inputs)), module.backward(given)))
    assert not any("attention" in each for each in used)
    ours += module.input_gradients().values()
    expected = [theirs, *(each.grad for each in precise)]
    torch.testing.assert_close(ours, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_the_gradients_of_a_deep_convolution(seed, tmp_path):
    torch.manual_seed(seed)
    rng = random.Random(seed)
    size, stride, padding, dilation = ([rng.choice([1, 2]) for _ in "yx"] for _ in range(4))
    model = nn.Conv2d(rng.choice([1, 5]), 100, size, stride, padding, dilation, bias=seed % 2)
    x = torch.randn(2, model.in_channels, 4, 5)
    names = ["input", *dict(model.named_parameters())]
    run = start(tmp_path, model, x, loss=LossType.External, requires_grad=names)
    given = torch.randn_like(run.module(x))
    assert not any("convolution" in each for each in dispatched(lambda: run.module.backward(given)))
    precise = x.double().requires_grad_()
    model.double()(precise).backward(given.double())
    run.assert_gradients(model, atol=1e-4, rtol=1e-4)
    ours = run.module.input_gradients()["input"].double()
    torch.testing.assert_close(ours, precise.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
def test_softmax_of_special_values(function):
    inf, nan = float("inf"), float("nan")
    x = torch.tensor(
        [[0, -inf, 1], [-inf] * 3, [inf, 0, 0], [nan, 0, 0], [-nan, 1, 2], [-9e9, -1e9, -2e9]]
    )
    model = Call(lambda x: function(x, 1))
    torch.testing.assert_close(fatwood.export(model, x)(x), model(x), equal_nan=True)


def test_an_index_out_of_range_is_torchs_error():
    program = fatwood.export(nn.Embedding(4, 2), torch.tensor([0]))
    for index in (-1, 4):
        with pytest.raises(IndexError, match="index out of range"):
            program(torch.tensor([index]))


@pytest.mark.parametrize("optimizer", [artifacts.AdamW(), artifacts.SGD(momentum=0.9)], ids=type)
def test_a_steady_step_allocates_only_its_loss(optimizer, tmp_path):
    model = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), models.mlp(8, 16, 3))
    batch = (torch.arange(6), torch.arange(6) % 3)
    run = start(tmp_path, model, batch[0], optimizer=optimizer)
    run.step(*batch)
    assert allocations(lambda: run.step(*batch)) == [4]
    assert not dispatched(lambda: run.step(*batch))


def test_lifetimes_share_the_arena():
    model = nn.Sequential(*(models.mlp(256, 256, 256) for _ in range(10)))
    x = torch.randn(64, 256)
    program = fatwood.export(model, x)
    packed = 256 * 256 * 4  # Each weight gets one such copy.
    sizes = allocations(lambda: program(x))
    assert sizes.count(packed) <= 20
    assert sum(size for size in sizes if size != packed) <= 3 * x.nbytes


def test_a_scatter_does_not_copy_the_arena():
    model = models.Function(lambda x: (x @ x).sum(0).softmax(0).slice_scatter(x[0, :2], end=2))
    x = torch.randn(64, 64)
    result = fatwood.export(model, x)(x)
    torch.testing.assert_close(result, model(x))
    assert result.untyped_storage().nbytes() == result.nbytes


def test_more_shapes_than_there_are_plans_with_gradients_that_add_up(tmp_path):
    model = models.mlp(4, 8, 3)
    run = start(tmp_path, model, torch.ones(2, 4))
    for size in [*range(1, 50), *range(50, 0, -3)]:
        batch = (torch.randn(size, 4), torch.arange(size) % 3)
        run.module(*batch)
        classify(model, *batch).backward()
    del run.module, run.optimizer
    run.assert_gradients(model)


def test_an_op_that_keeps_its_argument_is_given_memory_of_its_own():
    kept = []
    with torch.library._scoped_library("keeper", "DEF") as library:
        library.define("keep(Tensor x) -> ()")
        library.impl("keep", kept.append, "CPU")
        library.impl("keep", lambda x: None, "Meta")
        model = Call(lambda x: (torch.ops.keeper.keep((x @ x).t()), x + 1)[1])
        program = fatwood.export(model, torch.eye(2))
        for factor in (2, 3):
            program(torch.eye(2) * factor)
    assert [each[0, 0] for each in kept] == [4, 9]


def test_the_instruction_set_is_the_one_asked_for():
    wanted = (
        os.environ.get("ATEN_CPU_CAPABILITY") or torch.backends.cpu.get_cpu_capability().lower()
    )
    assert fatwood._C.instruction_set() == wanted


@pytest.mark.parametrize("changes", [False, True], ids=["fixed", "changing"])
@pytest.mark.parametrize("seed", range(4))
def test_a_weight_is_packed_once_unless_it_changes(seed, changes):
    class Twice(torch.nn.Linear):
        def forward(self, x):
            if changes:
                self.weight.data.mul_(0.5)
            return super().forward(x) @ self.weight

    torch.manual_seed(seed)
    # With 5 rows, a product this small is ours on every processor, and never BLAS's.
    k, n = torch.randint(100, 400, (2,)).tolist()
    model = Twice(k, n)
    program = fatwood.export(model, torch.ones(2, k), ({0: torch.export.Dim("rows")},))
    copies = []
    for rows in (5, 5, 1, 16, 250):
        x, results = torch.randn(rows, k), []
        sizes = allocations(lambda: results.append(program(x)))  # noqa: B023
        copies.append(sum(size >= model.weight.nbytes for size in sizes))
        torch.testing.assert_close(results[0], model(x), atol=1e-4, rtol=1e-4)
    assert copies[:4] == [0 if changes else 1, 0, 0, 0]


@torch.library.custom_op("kernels_test::region", mutates_args=())
def region(x: torch.Tensor) -> torch.Tensor:
    return x + ctypes.CDLL("libgomp.so.1").omp_in_parallel()


region.register_fake(torch.empty_like)


def test_torchs_threads_are_free_again_for_its_ops_and_after_an_error():
    def function(x, indices):
        return torch.embedding(region(x.softmax(1)).softmax(1), indices)

    x, indices = torch.randn(600, 600), torch.tensor([3])
    program = fatwood.export(Call(function), (x, indices))
    torch.testing.assert_close(program(x, indices), function(x, indices))
    with pytest.raises(IndexError):
        program(x, indices + 600)
    assert not region(torch.zeros(1))
