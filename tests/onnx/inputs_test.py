"""A plain load takes the inputs that onnxruntime takes."""

import concurrent.futures
import itertools
import random

import pytest
import torch
from torch import nn

import fatwood
from fatwood.onnx import _growing, _search
from tests.onnx.graphs import assert_agrees, exported, ints, parse, saved


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def graph_count(program):
    return len(program._native.stored().graphs())


class Shrinking(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(2, 2, 3, 4, 1) for _ in range(3))

    def forward(self, x):
        for convolution in self.convolutions:
            x = convolution(x)
        x = x * x.mean((2, 3), True)
        return x.reshape(x.size(0), 2, x.size(2) * x.size(3))


def test_a_network_that_shrinks_its_input_to_one_element_or_more(tmp_path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n", 2: "side", 3: "side"}}}
    model = exported(Shrinking(), torch.randn(1, 2, 32, 32), **options)
    shapes = [(1, 2, 224, 224), (3, 2, 32, 200), (2, 2, 1, 1), (1, 2, 700, 65)]
    program = saved(fatwood.onnx.load(model), tmp_path)
    assert_agrees(model, *map(torch.randn, shapes), program=program)


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        (
            "(float[B,S] a, float[B,S] b) => (y) { y = Concat<axis=1>(a, b) }",
            [[(2, 5), (2, 3)], [(1, 0), (1, 1)]],
        ),
        (
            "(float[N,3] a, float[N,3] b) => (y) { y = Sub(a, b) }",
            [[(4, 3), (4, 3)], [(1, 3), (4, 3)], [(4, 3), (1, 3)]],
        ),
        (
            "(float[?,?] a, float[2,?,7] b) => (y) { y = Add(a, b) }",
            [[(5, 7), (2, 5, 7)], [(1, 7), (2, 1, 7)]],
        ),
        (
            """(float[B,P] a, float[B,S] b, float[B,T] c) => (y) {
            d = Concat<axis=1>(a, b) y = Mul(c, d) }""",
            [[(2, 5), (2, 1), (2, 6)], [(1, 0), (1, 4), (1, 4)]],
        ),
        (
            "(float[1,1,T] a, float[1,1,5000] w) => (y) { y = Conv(a, w) }",
            [[(1, 1, 5000), (1, 1, 5000)], [(1, 1, 5003), (1, 1, 5000)]],
        ),
        (
            f"(float[N,M] a) => (y) {{ s = {ints([1, 77])} y = Reshape(a, s) }}",
            [[(1, 77)]],
        ),
        (
            "(float[N,2,H,W] a) => (y) { y = SpaceToDepth<blocksize=2>(a) }",
            [[(1, 2, 2, 2)], [(2, 2, 4, 6)]],
        ),
        (
            "(float[N,T,1] a, float[8] w) => (y) <int64 step = {4}> { y = STFT(a, step, w) }",
            [[(1, 8, 1), (8,)], [(1, 41, 1), (8,)], [(3, 100, 1), (8,)]],
        ),
        (
            """(float[1,1,T] a) => (y, z) { y = MaxPool<kernel_shape=[3], strides=[2]>(a)
            z = AveragePool<kernel_shape=[3], strides=[2]>(a) }""",
            [[(1, 1, 2)], [(1, 1, 3)], [(1, 1, 8)]],
        ),
        ("(float[N,M] a) => (y) { y = Squeeze(a) }", [[(2, 3)], [(1, 3)], [(2, 1)], [(1, 1)]]),
    ],
)
def test_sizes_that_no_first_guess_has(graph, shapes, tmp_path):
    model = parse(graph)
    inputs = [tuple(map(torch.rand, row)) for row in shapes]
    assert_agrees(model, *inputs, program=saved(fatwood.onnx.load(model), tmp_path))


@pytest.mark.parametrize("seed", range(10))
def test_a_slice_or_a_pool_is_one_graph_for_every_size(seed):
    choose = random.Random(seed).choice
    edges = [0, 1, 3, -1, -2, -5, 100, -100, 2**31 - 1, 2**62, -(2**62)]
    kernel, stride = choose([1, 2, 3]), choose([1, 2, 3])
    pads = [choose(range(kernel)), choose(range(kernel))]
    window = f"kernel_shape=[{kernel}], strides=[{stride}], pads={pads}, ceil_mode=1"
    model = parse(
        f"""(float[1,1,M] x, float[1,1,K] u) => (y, z, w) {{
        a = {ints([choose(edges)])} b = {ints([choose(edges)])} c = {ints([2])}
        d = {ints([choose([1, 2, -1, -3])])} y = Slice(x, a, b, c, d)
        z = MaxPool<{window}>(u) w = AveragePool<{window}>(u) }}""",
        22,
    )
    first = fatwood.onnx.load(model)._native.stored().graphs()[0]
    inputs = [(torch.randn(1, 1, n), torch.randn(1, 1, n + 2)) for n in (1, 2, 3, 4, 5, 6, 150)]
    assert_agrees(model, *inputs, program=fatwood.Program(first, "cpu", False))


def branch(test, then, otherwise):
    return f"""If({test}) <then_branch = a () => (u) {{ u = {then} }},
                           else_branch = b () => (v) {{ v = {otherwise} }}>"""


@pytest.mark.parametrize(("test", "number"), [("Equal", 1), ("Equal", 13), ("Greater", 6000)])
def test_a_branch_on_a_size(test, number, tmp_path):
    model = parse(f"""(float[N] x) => (y) <int64 k = {{{number}}}> {{
        n = Size(x) t = {test}(n, k) y = {branch("t", "Neg(x)", "Abs(x)")} }}""")
    inputs = [torch.rand(n) for n in (1, 2, 13, 14, 6000, 6001)]
    assert_agrees(model, *inputs, program=saved(fatwood.onnx.load(model), tmp_path))


def test_branches_on_values_that_each_need_other_sizes(tmp_path):
    model = parse(f"""(float[N,M] x, int64 rate, float[3,2] a3, float[5,2] a5) => (y)
        <int64 k = {{8000}}, float zero = {{0}}> {{
        t = Equal(rate, k) h = {branch("t", "MatMul(x, a3)", "MatMul(x, a5)")}
        s = ReduceSum<keepdims=0>(h) p = Greater(s, zero)
        y = {branch("p", "Exp(h)", "Neg(h)")} }}""")
    matrices = torch.rand(3, 2), torch.rand(5, 2)
    inputs = [
        (torch.rand(rows, width) * sign, torch.tensor(rate), *matrices)
        for (rate, width), sign, rows in itertools.product([(8000, 3), (7, 5)], [1, -1], [1, 4])
    ]
    assert_agrees(model, *inputs, program=saved(fatwood.onnx.load(model), tmp_path))


COUNTED = """(float[N] x, int64 count) => (y, rows) {
    y, rows = Loop(count, , x) <body = b (int64 i, bool go, float[N] a) => (bool on, c, d) {
        on = Identity(go) c = Add(a, x) d = Neg(c) }> }"""


def test_a_loop_learns_its_counts_from_threads_and_saves_them(tmp_path):
    program, x = fatwood.onnx.load(parse(COUNTED)), torch.randn(3)
    before, counts = graph_count(program), [0, 1, 12, 15] * 4
    with pytest.raises(ValueError, match="holds only"):
        saved(program, tmp_path)(x, torch.tensor(12))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: program(x, torch.tensor(count)), counts))
    assert graph_count(program) == before + 2
    again = saved(program, tmp_path)
    for count, result in zip(counts, results, strict=True):
        expected = x * (count + 1), -x * torch.arange(2, count + 2)[:, None]
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(again(x, torch.tensor(count)), expected)


def test_the_oldest_learnt_graph_makes_room(monkeypatch):
    monkeypatch.setattr(_growing, "MAX_LEARNT", 2)
    monkeypatch.setattr(_search, "MAX_GRAPHS", 1)
    program, x = fatwood.onnx.load(parse(COUNTED)), torch.ones(3)
    before = graph_count(program)
    for count in (2, 3, 4, 2):
        assert program(x, torch.tensor(count))[0].tolist() == [count + 1] * 3
    assert graph_count(program) == before + 2


def test_a_loop_that_ends_on_a_value_and_a_scan_of_any_length(monkeypatch):
    monkeypatch.setattr(_search, "MAX_GRAPHS", 2)
    model = parse("""(float[1,T] x, float[1] s) => (y, z) <float limit = {1000}, bool yes = {1}> {
        y = Scan<num_scan_inputs=1, scan_input_axes=[1],
                 body = b (float[1] a) => (float[1] c) { c = Neg(a) }>(x)
        z = Loop(, yes, s) <body = b (int64 i, bool go, float[1] a) => (bool[1] on, float[1] c) {
            c = Add(a, a) on = Less(c, limit) }> }""")
    inputs = [(torch.randn(1, n), torch.tensor([s])) for n, s in [(3, 900.0), (5, 0.001)]]
    assert_agrees(model, *inputs)


def test_axes_from_an_input_and_inputs_with_no_shape(tmp_path):
    model = parse("(float[] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    program = fatwood.onnx.load(model)
    with pytest.raises(fatwood.CaptureError, match="Call it once"):
        program.save(tmp_path / "model.fw")
    inputs = [(torch.randn(2, 3), torch.tensor([-1])), (torch.randn(2, 3, 4), torch.tensor([0]))]
    assert_agrees(model, *inputs, program=program)
    inputs.append((torch.randn(5, 6), torch.tensor([-1])))
    assert_agrees(model, *inputs, program=saved(program, tmp_path))


def test_wrong_inputs_are_refused_and_add_no_graph():
    program = fatwood.onnx.load(parse("(float[N,3] a, float[M,3] b) => (y) { y = Add(a, b) }"))
    before = graph_count(program)
    with pytest.raises(ValueError, match=r"does not take these inputs\. Add `y`"):
        program(torch.ones(2, 3), torch.ones(4, 3))
    with pytest.raises(ValueError, match="The input `b` must be"):
        program(torch.ones(2, 3), torch.ones(2, 1))
    with pytest.raises(TypeError, match="The input `a` must be"):
        program(torch.ones(2, 3).double(), torch.ones(2, 3))
    assert graph_count(program) == before
