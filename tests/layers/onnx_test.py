"""ONNX's RNN, GRU and LSTM at any length, against onnxruntime."""

import random

import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn.utils import rnn

import fatwood
from fatwood.training import artifacts
from tests.layers.checks import seeded  # noqa: F401
from tests.onnx.graphs import assert_agrees, exported, reference
from tests.training.runs import Run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZE = 4


def layer(op, optional=(), **attributes):
    """A model of one node, which has those of its optional inputs."""
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, layout = GATES[op] * SIZE, attributes.get("layout", 0)
    weights = {"w": (rows, 3), "r": (rows, SIZE), "b": (2 * rows,), "p": (3 * SIZE,)}
    state = ["batch", count, SIZE] if layout else [count, "batch", SIZE]
    x = ["batch", "time", 3] if layout else ["time", "batch", 3]
    inputs = {"x": x, "n": ["batch"], "h": state, "c": state}
    names = [name if name in ("x", "w", "r", *optional) else "" for name in "xwrbnhcp"]
    outputs = ["y", "last_h", "last_c"][: 3 if op == "LSTM" else 2]
    graph = helper.make_graph(
        [
            helper.make_node(
                op, names[: 8 if op == "LSTM" else 6], outputs, hidden_size=SIZE, **attributes
            )
        ],
        "layer",
        [
            helper.make_tensor_value_info(
                name, onnx.TensorProto.INT32 if name == "n" else onnx.TensorProto.FLOAT, shape
            )
            for name, shape in inputs.items()
            if name in names
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [
            numpy_helper.from_array(torch.randn(count, *shape).numpy() / 2, name)
            for name, shape in weights.items()
            if name in names
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def inputs_for(model, time, batch):
    sizes = {"time": time, "batch": batch}
    return tuple(
        torch.randint(1, time + 1, (batch,), dtype=torch.int32)
        if given.name == "n"
        else torch.randn(
            [sizes.get(d.dim_param, d.dim_value) for d in given.type.tensor_type.shape.dim]
        )
        for given in model.graph.input
    )


def check(model):
    assert_agrees(
        model, *(inputs_for(model, *size) for size in [(6, 3), (1, 2), (11, 1)]), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(24))
def test_any_form_at_any_length(seed):
    draw, op = random.Random(seed), list(GATES)[seed % 3]
    optional = [name for name in ("bnhcp" if op == "LSTM" else "bnh") if draw.random() < 0.5]
    attributes = {"direction": draw.choice(["forward", "reverse", "bidirectional"])}
    if draw.random() < 0.3:
        attributes["clip"] = 0.7
    if op != "RNN":
        attributes["linear_before_reset" if op == "GRU" else "input_forget"] = draw.randrange(2)
    check(layer(op, optional, **attributes))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu", "Relu"]}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
    ],
)
def test_the_usual_forms_are_torchs_layers(op, attributes):
    model = layer(op, "bh", direction="bidirectional", **attributes)
    assert "fatwood::recurrent" in str(fatwood.onnx.load(model))
    check(model)


@pytest.mark.parametrize(
    ("op", "names", "amounts"),
    [
        ("LSTM", "HardSigmoid Softsign Elu Sigmoid LeakyRelu Softplus", ([0.3, 0.7, 0.2], [0.4])),
        ("GRU", "Sigmoid ScaledTanh HardSigmoid Affine", ([0.5, 0.2, 0.3], [2.0, 0.5, 0.1])),
        ("RNN", "ThresholdedRelu Tanh", ([0.3, 0.0], [0.0, 0.0])),
    ],
)
def test_activations(op, names, amounts):
    attributes = dict(zip(("activation_alpha", "activation_beta"), amounts, strict=True))
    check(layer(op, "b", direction="bidirectional", activations=names.split(), **attributes))


@pytest.mark.parametrize("optional", ["hc", "nhc"])
def test_the_batch_may_come_first(optional):
    models = []
    for layout in (0, 1):  # onnxruntime has only the first.
        torch.manual_seed(0)
        models.append(layer("LSTM", optional, direction="bidirectional", layout=layout))
    inputs = inputs_for(models[0], 5, 3)
    y, h, c = map(torch.from_numpy, reference(models[0], *inputs))
    found = fatwood.onnx.load(models[1])(*(x.transpose(0, x.dim() // 2) for x in inputs))
    torch.testing.assert_close(found, (y.permute(2, 0, 1, 3), h.transpose(0, 1), c.transpose(0, 1)))


@pytest.mark.parametrize("op", GATES)
def test_a_length_may_be_zero_and_not_too_long(op):
    model = layer(op, "nh", direction="bidirectional")
    (x, _, h), program = inputs_for(model, 4, 3), fatwood.onnx.load(model)
    assert_agrees(model, (x, torch.tensor([2, 0, 4], dtype=torch.int32), h), program=program)
    with pytest.raises(ValueError, match="sequence_lens must be from 0 to 4"):
        program(x, torch.tensor([2, 5, 4], dtype=torch.int32), h)


def with_length(model, length):
    for given in model.graph.input:
        for dim in given.type.tensor_type.shape.dim:
            if dim.dim_param == "time":
                dim.dim_value = length
    return model


@pytest.mark.parametrize(
    ("op", "optional", "attributes"),
    [
        ("RNN", "bn", {"direction": "reverse", "activations": ["Softsign"]}),
        ("GRU", "bnh", {"direction": "bidirectional"}),
        ("GRU", "", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", "bhcp", {"clip": 0.7}),
        ("LSTM", "n", {"input_forget": 1}),
        ("LSTM", "b", {}),
    ],
)
def test_a_portable_layer_is_unrolled(op, optional, attributes):
    model = with_length(layer(op, optional, **attributes), 3)
    program = fatwood.onnx.load(model, portable=True)
    assert "recurrent" not in str(program)
    assert_agrees(model, inputs_for(model, 3, 4), inputs_for(model, 3, 1), program=program)


def test_a_portable_layer_needs_a_fixed_length():
    with pytest.raises(
        fatwood.CaptureError, match=r"node GRU.*give that dimension .* a fixed size"
    ):
        fatwood.onnx.load(layer("GRU"), portable=True)


class Tagger(nn.Module):
    def __init__(self, kind, is_packed):
        super().__init__()
        self.layer, self.is_packed = kind(3, SIZE, bidirectional=True), is_packed

    def forward(self, x, n):
        if not self.is_packed:
            return self.layer(x)[0].sum(0) / n[:, None]
        return rnn.pad_packed_sequence(self.layer(rnn.pack_padded_sequence(x, n))[0])[0].sum(0)


@pytest.mark.parametrize(("kind", "is_packed"), [(nn.GRU, False), (nn.GRU, True), (nn.LSTM, True)])
def test_training(kind, is_packed, tmp_path):
    model, axes = Tagger(kind, is_packed), {"x": {0: "time", 1: "batch"}, "n": {0: "batch"}}
    example = (torch.ones(3, 2, 3), torch.tensor([3, 2]))
    proto = exported(model, example, input_names=["x", "n"], dynamic_axes=axes)
    (node,) = (node for node in proto.graph.node if node.op_type in GATES)
    artifacts.generate_artifacts(
        proto,
        requires_grad=["x", *node.input[1:4]],
        loss=artifacts.LossType.MSELoss,
        artifact_directory=tmp_path,
    )
    run = Run(tmp_path)
    x, n, target = torch.randn(6, 3, 3), torch.tensor([6, 4, 1]), torch.randn(3, 2 * SIZE)
    loss = nn.functional.mse_loss(model(leaf := x.clone().requires_grad_(), n), target)
    loss.backward()
    torch.testing.assert_close(run.module(x, n, target), loss.detach())
    torch.testing.assert_close(run.module.input_gradients()["x"], leaf.grad)
    for name, own in zip(node.input[1:4], ("weight_ih", "weight_hh", "bias"), strict=True):
        # The two order their gates differently.
        theirs = [p.grad.flatten() for n, p in model.layer.named_parameters() if own in n]
        ours = torch.from_numpy(run.state.parameters[name].grad).flatten()
        torch.testing.assert_close(ours.sort()[0], torch.cat(theirs).sort()[0])
