"""Quantised files reach the integer kernels, and models with state keep it in sessions."""

import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import fatwood
from tests.onnx.graphs import assert_agrees, exported, reference


def ops_run_by(program, *inputs):
    """Without the nodes that torch ran, which have a span of their op inside."""
    with fatwood.profiler.profile() as profile:
        program(*inputs)
    return set(profile.totals()) - {"node " + name for name in profile.totals()}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(8, 40, 3, 2, 1), nn.ReLU(), nn.Conv2d(40, 48, 1))
        self.head = nn.Sequential(nn.Linear(48, 70), nn.ReLU(), nn.Linear(70, 33))

    def forward(self, x):
        return self.head(self.image(x).flatten(2).transpose(1, 2))


FORMS = {
    "dynamic": None,
    "QDQ": {"quant_format": quantization.QuantFormat.QDQ},
    "QDQ by channel": {"quant_format": quantization.QuantFormat.QDQ, "per_channel": True},
    "operators": {
        "quant_format": quantization.QuantFormat.QOperator,
        "per_channel": True,
        # Without VNNI, onnxruntime's QLinearConv parts from ONNX's reference on all eight bits.
        "reduce_range": True,
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_has_integer_kernels_and_onnxruntimes_answers(form, tmp_path):
    torch.manual_seed(0)
    x, path = torch.randn(3, 8, 9, 9), tmp_path / "model.onnx"
    onnx.save(exported(Network(), x, input_names=["x"], dynamic_axes={"x": {0: "batch"}}), path)

    class Samples(quantization.CalibrationDataReader):
        rest = iter([{"x": x.numpy()}])

        def get_next(self):
            return next(self.rest, None)

    unsigned = quantization.QuantType.QUInt8  # onnxruntime's signed products may saturate.
    if FORMS[form]:
        types = {"weight_type": unsigned, "activation_type": unsigned}
        quantization.quantize_static(path, path, Samples(), **types, **FORMS[form])
    else:
        quantization.quantize_dynamic(path, path, weight_type=unsigned)
    program = fatwood.onnx.load(path, portable=True)
    assert {"node fatwood::integer_mm", "node fatwood::integer_convolution"} <= ops_run_by(
        program, x
    )
    assert "aten::mm" not in str(program)
    assert "aten::convolution" not in str(program)
    # One value that is rounded the other way moves a few outputs by a step.
    errors = (program(x) - torch.as_tensor(reference(path, x)[0])).abs()
    assert errors.max() < 0.01
    assert (errors > 1e-5).float().mean() < 0.05


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_matmul_n_bits_keeps_its_inputs_whole(bits, has_zeros):
    torch.manual_seed(0)
    tensors = {
        "b": torch.randint(256, (40, 2, 8 * bits), dtype=torch.uint8),
        "scales": torch.randn(80) / 2**bits,
        **({"zeros": torch.randint(256, (10 * bits,), dtype=torch.uint8)} if has_zeros else {}),
    }
    settings = {"K": 128, "N": 40, "bits": bits, "block_size": 64}
    node = onnx.helper.make_node(
        "MatMulNBits", ["a", *tensors], ["y"], None, None, "com.microsoft", **settings
    )
    given, made = (
        onnx.helper.make_tensor_value_info(*x) for x in (("a", 1, [3, 128]), ("y", 1, [3, 40]))
    )
    weights = [onnx.numpy_helper.from_array(x.numpy(), name) for name, x in tensors.items()]
    opsets = [onnx.helper.make_opsetid(*pair) for pair in (("", 21), ("com.microsoft", 1))]
    graph = onnx.helper.make_graph([node], "graph", [given], [made], weights)
    model, x = (
        onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10),
        torch.randn(3, 128),
    )
    assert_agrees(model, x, atol=1e-4)
    program = fatwood.onnx.load(model)
    assert "node fatwood::quantized_mm" in ops_run_by(program, x)
    assert f"[40, 128, {bits}, 64]" in str(program)


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(3, 4)

    def forward(self, chunk, state):
        return self.cell(chunk, state)


def test_a_session_carries_outputs_to_the_next_call():
    model, chunks = Streaming(), torch.randn(3, 5, 1, 3)
    names = {"input_names": ["chunk", "state"], "output_names": ["y", "next"]}
    proto = exported(model, (chunks[0], torch.zeros(1, 1, 4)), **names)
    session = fatwood.onnx.load(proto, state={"state": "next"}).session()
    for _ in range(2):
        found = torch.cat(list(map(session, chunks)))
        torch.testing.assert_close(found, model(chunks.flatten(0, 1), None)[0].detach())
        session.reset()
    first = torch.randn(1, 1, 4)
    program = fatwood.onnx.load(proto, state={"state": "next"}, constants={"state": first})
    torch.testing.assert_close(program(chunks[0]), model(chunks[0], first)[0].detach())
    with pytest.raises(ValueError, match=r"with the output from \['y', 'next'\]"):
        fatwood.onnx.load(proto, state={"state": "last"})
    with pytest.raises(ValueError, match="its next value has"):
        fatwood.onnx.load(proto, state={"state": "y"})
    proto.graph.initializer.append(onnx.numpy_helper.from_array(first.numpy(), "state"))
    program = fatwood.onnx.load(proto, state={"state": "next"})
    torch.testing.assert_close(program(chunks[0]), model(chunks[0], first)[0].detach())
