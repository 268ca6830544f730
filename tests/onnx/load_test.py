import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import fatwood
from fatwood.onnx import UnsupportedError, _table, backend
from tests import models
from tests.onnx.graphs import assert_agrees, exported, ints, parse


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("opset", [9, 11, 13, 17])
def test_a_convolutional_model_at_any_size(opset):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.ReLU6(),
        nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2),
        nn.ReflectionPad2d(1),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(2, 5),
        nn.Softmax(1),
    )
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": opset}
    proto = exported(model, torch.randn(1, 3, 16, 16), **options)
    assert_agrees(proto, torch.randn(1, 3, 16, 20), torch.randn(3, 3, 37, 23))


@pytest.mark.parametrize("opset", [14, 20])
def test_an_encoder_at_any_size_from_a_saved_program(opset, tmp_path):
    options = {"input_names": ["tokens"], "dynamic_axes": {"tokens": {0: "batch"}}}
    proto = exported(models.Encoder(), torch.randint(99, (2, 6)), opset_version=opset, **options)
    onnx.save(proto, tmp_path / "model.onnx")
    fatwood.onnx.load(tmp_path / "model.onnx").save(tmp_path / "model.fw")
    program = fatwood.load(tmp_path / "model.fw")
    assert "%tokens: int64[batch, 6]" in str(program)
    assert "# MatMul `/layers/layers.0/linear1/MatMul`" in str(program)
    assert_agrees(proto, torch.randint(99, (1, 6)), torch.randint(99, (5, 6)), program=program)


LAYERS = """(float[N,2,4,4] x, float[4] g, float[4,4] m) => (norm, gelu, mixed)
    <float two = {%s}, float tiny = {0.01}, float root = {%s},
     float one = {1}, float half = {0.5}> {
    mean = ReduceMean<axes=[%s]>(x) d = Sub(x, mean) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
    e = Add(v, tiny) s = Sqrt(e) n = Div(d, s) scaled = Mul(n, g) norm = Add(scaled, g)
    a = Div(x, root) b = Erf(a) c = Add(b, one) f = Mul(x, c) gelu = Mul(f, half)
    k = Transpose<perm=[0,1,3,2]>(norm) q = MatMul(x, k)
    r = Div(q, root) t = Add(r, m) u = Softmax<axis=%s>(t)
    mixed = MatMul(u, x) }"""


@pytest.mark.parametrize(
    ("numbers", "found"),
    [
        ((2, 1.4142135, 3, -1), [True] * 3),
        ((4, 1.5, 3, 2), [False] * 3),
        ((2, 2, 2, 1), [False] * 3),
    ],
)
def test_written_out_layers_become_ops_and_lookalikes_do_not(numbers, found):
    model = parse(LAYERS % numbers, 13)
    program = fatwood.onnx.load(model)
    assert [name in str(program) for name in ("layer_norm(", "gelu(", "attention")] == found
    assert_agrees(
        model, (torch.randn(3, 2, 4, 4), torch.randn(4), torch.randn(4, 4)), program=program
    )


def test_a_plain_lstm_takes_any_length():
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}
    proto = exported(models.Lstm(), torch.randn(1, 5, 16), **options)
    assert_agrees(proto, torch.randn(2, 3, 16), torch.randn(1, 9, 16))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (13, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (12, "y = Hardmax(x)"),
        (10, "y = Clip<min=-0.5>(x)"),
        (9, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[3,1]>(x)"),
        (10, "y = Pad<pads=[0,0,1,-1,0,1,0,2], value=2.0>(x)"),
        (9, "y, i = TopK<k=2, axis=1>(x)"),
        (12, "y = ReduceSum<axes=[1,-1], keepdims=0>(x)"),
        (12, "a, y = Split<axis=1, split=[1,3]>(x)"),
        (11, "a = Unsqueeze<axes=[-1,0]>(x) y = Squeeze<axes=[0]>(a)"),
        (9, 's = Constant<value=float[4]{1,1,2,1.5}>() y = Upsample<mode="linear">(x, s)'),
        (10, "s = Constant<value=float[4]{1,1,0.7,0.6}>() y = Resize(x, s)"),
        (10, "y = Dropout<ratio=0.5>(x)"),
        (13, "y = LRN<size=3, alpha=0.5>(x)"),
    ],
)
def test_an_op_has_the_meaning_of_its_opset(opset, body):
    model = parse(f"(float[N,4,10,5] x) => (y) {{ {body} }}", opset)
    assert_agrees(model, torch.randn(1, 4, 10, 5), torch.randn(3, 4, 10, 5))


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    choose = random.Random(seed).choice
    kernel = [choose([2, 3]), choose([2, 3])]
    pads = f"pads={[choose(range(k)) for k in kernel * 2]}"
    padding = choose([pads, pads, 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"'])
    window = f"kernel_shape={kernel}, strides={[choose([1, 2]), 2]}, {padding}"
    pool = f"{window}, ceil_mode={choose([0, 1]) * (padding == pads)}"
    model = parse(
        f"""(float[2,3,8,7] x, float[3,3,{kernel[0]},{kernel[1]}] w) => (a, i, b, c, d) {{
        a, i = MaxPool<{pool}>(x)
        b = AveragePool<{pool}, count_include_pad={choose([0, 1])}>(x)
        c = Conv<{window}>(x, w)
        d = ConvTranspose<{window}>(x, w) }}""",
        22,
    )
    assert_agrees(model, (torch.randn(2, 3, 8, 7), torch.randn(3, 3, *kernel)))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths_in_both_directions(op, gates):
    model = parse(f"""(float[4,3,2] x, float[2,{5 * gates},2] w, float[2,{5 * gates},5] r,
        float[2,{10 * gates}] b, int32[3] n) => (y, h) {{
        y, h = {op}<hidden_size=5, direction="bidirectional", clip=0.8>(x, w, r, b, n) }}""")
    shapes = [(4, 3, 2), (2, 5 * gates, 2), (2, 5 * gates, 5), (2, 10 * gates)]
    assert_agrees(model, (*map(torch.randn, shapes), torch.tensor([4, 1, 2], dtype=torch.int32)))


def test_shape_arithmetic_stays_symbolic():
    model = parse(f"""(float[N,M] x) => (y, z, count) {{
        s = Shape(x) one = {ints([1])} two = {ints([2])} m = Gather(s, one) n = Shape<end=1>(x)
        twice = Mul(m, two) half = Div(twice, two) rest = Mod(m, two)
        shape = Concat<axis=0>(half, one, n) y = Reshape(x, shape)
        wide = Concat<axis=0>(twice, rest) z = ConstantOfShape(wide)
        count = ReduceProd<keepdims=0>(s) }}""")
    program = fatwood.onnx.load(model)
    assert "_local_scalar_dense" not in str(program)
    assert_agrees(model, torch.randn(2, 3), torch.randn(1, 8), program=program)


def test_sizes_can_come_from_a_tensors_values():
    model = parse("""(float[12] x, int64[2] shape, int64 n) => (y, z) {
        y = Reshape(x, shape) zero = Constant<value=int64{0}>() one = Constant<value=int64{1}>()
        z = Range(zero, n, one) }""")
    x = torch.randn(12)
    sets = [
        (x, torch.tensor(s), torch.tensor(n)) for s, n in [([3, 4], 5), ([-1, 1], 0), ([0, 1], 1)]
    ]
    assert_agrees(model, *sets)


def test_functions_with_attributes_and_nesting():
    functions = """
        <domain: "local", opset_import: ["": 18]>
        Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <k> (a) => (c) { b = local.Leaky<slope: float = @k>(a) c = local.Leaky(b) }"""
    model = parse("(float[N] x) => (y) { y = local.Twice<k=0.25>(x) }", functions=functions)
    x = torch.randn(9)
    torch.testing.assert_close(fatwood.onnx.load(model)(x), torch.where(x < 0, x / 8, x))


def test_an_input_can_be_fixed_at_the_load_and_the_backend_does_that_itself():
    model = parse("""(float[N] x, int64 count) => (y, rows) {
        y, rows = Loop(count, , x) <body = b (int64 i, bool go, float[N] a) => (bool on, c, d) {
            on = Identity(go) c = Add(a, x) d = Neg(c) }> }""")
    x = torch.randn(3)
    y, rows = fatwood.onnx.load(model, constants={"count": 2})(x)
    torch.testing.assert_close((y, rows), (3 * x, torch.stack([-2 * x, -3 * x])))
    prepared = backend.prepare(model)
    for count in (1, 4, 1):
        assert len(prepared.run([x.numpy(), np.array(count)])["rows"]) == count


def test_inputs_go_by_position_or_by_any_name():
    model = parse(
        '(float[2] self, float[2] "a/b:0", float[2] w = {1,2}) => (y) { y = Sum(self, w) }'
    )
    program, x = fatwood.onnx.load(model), torch.zeros(2)
    assert program(x, x).tolist() == program(**{"a/b:0": x, "self": x}).tolist() == [1, 2]


def test_nodes_may_be_in_any_order():
    program = fatwood.onnx.load(parse("(float[2] x) => (y) { y = Neg(a) a = Abs(x) }"))
    assert program(torch.tensor([1.0, -2])).tolist() == [-1, -2]


@pytest.mark.parametrize("opset", [8, 30, 1000])
def test_an_opset_outside_the_range(opset):
    model = parse("(float[2] x) => (y) { y = Neg(x) }", opset)
    with pytest.raises(UnsupportedError, match=f"has opset {opset}, and opsets 9 to 29 are"):
        fatwood.onnx.load(model)
    assert not backend.is_compatible(model)
    assert backend.is_compatible(model, allow_unreleased_opsets=True) == (opset > 8)


def test_an_opset_that_onnx_knows_and_has_not_released(monkeypatch):
    monkeypatch.setattr(onnx.helper, "VERSION_TABLE", onnx.helper.VERSION_TABLE[:-1])
    model = parse("(float[1] x) => (y) { y = Expm1(x) }", 29)
    with pytest.raises(UnsupportedError, match=r"9 to 28 .* allow_unreleased_opsets"):
        fatwood.onnx.load(model)
    assert fatwood.onnx.load(model, allow_unreleased_opsets=True)(torch.zeros(1)) == 0


def test_all_unsupported_ops_are_listed_with_their_nodes():
    functions = (
        '<domain: "local", opset_import: ["": 18]> F (a) => (b) { [third] b = MaxRoiPool(a) }'
    )
    body = "[first] a = MaxRoiPool(x) [second] b = local.Magic(a) c = local.F(b) [late] y = Gelu(c)"
    with pytest.raises(UnsupportedError) as caught:
        fatwood.onnx.load(parse(f"(float[2] x) => (y) {{ {body} }}", functions=functions))
    listed = str(caught.value).splitlines()[1:]
    assert listed == ["  Gelu: `late`", "  MaxRoiPool: `first`, `third`", "  local.Magic: `second`"]


def test_the_backend_runs_a_node():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert backend.run_node(node, [np.array([3]), np.array([1])])[0].tolist() == [2]
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")


def test_onnx_is_optional():
    code = "import sys, fatwood; assert 'onnx' not in sys.modules; sys.modules['onnx'] = None\n"
    done = subprocess.run([sys.executable, "-c", code + "fatwood.onnx"], capture_output=True)
    assert b"pip install 'fatwood[onnx]'" in done.stderr


def test_the_table_of_ops_is_current():
    assert Path("docs/onnx-ops.md").read_text() == _table.render()
