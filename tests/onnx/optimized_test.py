"""Files that onnxruntime has optimized or quantized."""

import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import fatwood
from tests import models
from tests.onnx.graphs import assert_agrees, exported, parse

LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(4, 8, 3), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.LeakyReLU(0.2), nn.Flatten(2)
        )
        self.first, self.second, self.norm = nn.Linear(9, 9), nn.Linear(9, 9), nn.LayerNorm(9)
        self.scale = nn.Parameter(torch.randn(9))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.Hardsigmoid())

    def forward(self, x):
        x = self.image(x)
        x = self.norm(x + self.second(nn.functional.gelu(self.first(x))))
        x = x / (x.pow(2).mean(-1, True) + 1e-6).sqrt() * self.scale
        return self.head(nn.functional.silu(x) @ x.transpose(1, 2) / 3)


def mixed():
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 14}
    return exported(Mixed(), torch.randn(2, 4, 5, 5), **options)


def optimized(model, level, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "optimized.onnx")


@pytest.mark.parametrize(
    ("level", "ops"),
    [
        (LEVELS.ORT_ENABLE_BASIC, set()),
        (LEVELS.ORT_ENABLE_EXTENDED, {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"}),
    ],
)
def test_an_optimized_model(level, ops, tmp_path):
    model = optimized(mixed(), level, tmp_path)
    assert ops <= {node.op_type for node in model.graph.node}
    assert_agrees(model, torch.randn(1, 4, 5, 5), torch.randn(3, 4, 5, 5))


@pytest.mark.parametrize("is_dynamic", [True, False])
def test_a_quantized_model(is_dynamic, tmp_path):
    class Samples(quantization.CalibrationDataReader):
        rest = iter([{"x": torch.randn(8, 4, 5, 5).numpy()}])

        def get_next(self):
            return next(self.rest, None)

    onnx.save(mixed(), base := tmp_path / "base.onnx")
    unsigned = {"weight_type": quantization.QuantType.QUInt8}  # Signed products may saturate.
    if is_dynamic:
        quantization.quantize_dynamic(base, base, **unsigned)
    else:
        unsigned["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(base, base, Samples(), **unsigned)
    model = optimized(onnx.load(base), LEVELS.ORT_ENABLE_EXTENDED, tmp_path)
    assert any(node.domain == "com.microsoft" for node in model.graph.node)
    assert_agrees(model, torch.randn(3, 4, 5, 5), atol=0.01)


def test_a_quantized_lstm(tmp_path):
    onnx.save(exported(models.Lstm(), x := torch.randn(1, 5, 16)), path := tmp_path / "lstm.onnx")
    quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(path).graph.node}
    assert_agrees(path, x, atol=0.005)


def floats(*shapes):
    return [torch.randn(shape) if shape is not None else None for shape in shapes]


def whole(high, *shape, dtype=torch.int32):
    return torch.randint(high, shape, dtype=dtype)


def attention(mask, past=None):
    return [*floats((2, 3, 8), (8, 24), (24,)), mask, *floats(past)]


PADDED = torch.tensor([[1, 1, 0], [1, 1, 1]], dtype=torch.int32)
BYTE = {"dtype": torch.uint8}


@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        ("y = Attention<num_heads=2>", lambda: attention(PADDED)),
        ("y = Attention<num_heads=2, scale=0.3>", lambda: attention(PADDED.sum(1).int())),
        ("y = Attention<num_heads=4>", lambda: attention(torch.tensor([3, 2, 1, 0]).int())),
        (
            "y, z = Attention<num_heads=2, unidirectional=1>",
            lambda: attention(None, (2, 2, 2, 5, 4)),
        ),
        (
            "y = MultiHeadAttention<num_heads=2>",
            lambda: [
                *floats((2, 4, 8), (2, 3, 8), (2, 3, 6), (22,)),
                PADDED,
                *floats((1, 2, 4, 3)),
            ],
        ),
        (
            "y, z = EmbedLayerNormalization",
            lambda: [whole(9, 2, 3), whole(2, 2, 3), *floats((9, 4), (5, 4), (2, 4), 4, 4), PADDED],
        ),
        ("y, , , z = SkipLayerNormalization", lambda: floats((2, 3, 4), (2, 3, 4), 4, 4, 4)),
        ("y, , , z = SkipSimplifiedLayerNormalization", lambda: floats((2, 3, 4), (2, 3, 4), 4)),
        ("y = FastGelu", lambda: floats((2, 4), 4)),
        ("y = BiasGelu", lambda: floats((2, 4), 4)),
        ("y = FusedMatMul<transBatchA=1, transA=1>", lambda: floats((4, 2, 3), (2, 4, 5))),
        (
            "y = MatMulNBits<K=24, N=3, block_size=16, bits=4>",
            lambda: [
                *floats((2, 24)),
                whole(256, 3, 2, 8, **BYTE),
                *floats(6),
                whole(256, 3, **BYTE),
            ],
        ),
    ],
)
def test_one_of_onnxruntimes_ops(node, inputs):
    given = {"" if x is None else f"x{i}": x for i, x in enumerate(inputs())}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs())]
    types = {torch.float32: "float", torch.int32: "int32", torch.uint8: "uint8"}
    declared = [f"{types[x.dtype]}{list(x.shape)} {name}" for name, x in given.items() if name]
    call = f"{node.replace('= ', '= com.microsoft.', 1)}({', '.join(names).rstrip(', ')})"
    model = parse(f"({', '.join(declared)}) => (y{', z' * ('z =' in node)}) {{ {call} }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_agrees(model, tuple(x for x in given.values() if x is not None), atol=1e-4)


def test_a_layout_for_one_processor_is_refused_with_the_fix():
    model = parse("(float[1,8,2,2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }")
    with pytest.raises(fatwood.onnx.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        fatwood.onnx.load(model)
