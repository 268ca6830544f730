"""Which of a model's tensors fine-tuning changes."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from torch import nn

import fatwood
from fatwood.onnx._weights import Weights
from fatwood.training import api, artifacts
from tests import models
from tests.onnx.graphs import exported, parse, reference


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def tuned(model, x, target, folder, **names):
    settings = {"loss": artifacts.LossType.MSELoss, "optimizer": artifacts.SGD(lr=0.05)}
    artifacts.generate_artifacts(model, artifact_directory=folder, **settings, **names)
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.fw", state, folder / "eval_model.fw")
    optimizer = api.Optimizer(folder / "optimizer_model.fw", module)
    for _ in range(10):
        module(x, target)
        optimizer.step()
        module.lazy_reset_grad()
    module.export_model_for_inferencing(folder / "tuned.onnx", [model.graph.output[0].name])
    return reference(folder / "tuned.onnx", x)[0]


def merged_directly(model):
    """As exporters other than TorchScript's merge."""
    sources = {n.output[0]: n.input[0] for n in model.graph.node if n.op_type == "Identity"}
    for index, node in reversed(list(enumerate(model.graph.node))):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            del model.graph.node[index]
    model.producer_name = "another"
    return model


def in_constant_nodes(model):
    graph = model.graph
    for tensor in graph.initializer:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del graph.initializer[:]
    return model


@pytest.mark.parametrize("change", [lambda model: model, merged_directly, in_constant_nodes])
def test_a_new_model_with_merged_tensors_trains_as_in_torch(change, tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4), nn.LayerNorm(4)).eval()
    x, target = torch.randn(8, 4), torch.randn(8, 4)
    proto = exported(model, x, opset_version=17)
    assert len(proto.graph.initializer) == 4
    got, sgd = tuned(change(proto), x, target, tmp_path), torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(10):
        nn.functional.mse_loss(model(x), target).backward()
        sgd.step()
        sgd.zero_grad()
    np.testing.assert_allclose(got, model(x).detach(), atol=1e-5)


def image_layers():
    layers = nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.Flatten(2)
    return nn.Sequential(*layers, nn.LayerNorm(9, elementwise_affine=False), nn.Linear(9, 2))


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize(
    ("make", "x"),
    [
        (models.Encoder, torch.ones(2, 6, dtype=torch.int64)),
        (models.Lstm, torch.ones(1, 5, 16)),
        (image_layers, torch.ones(2, 2, 3, 3)),
    ],
)
def test_ordinary_layers_need_no_list(make, x, opset):
    model = make()
    weights = Weights(exported(model, x, opset_version=opset), [], True)
    trained, _ = weights.choose(None, [])
    sizes = [np.prod(t.dims) for t in weights.model.graph.initializer if t.name in trained]
    folded = 8 * (make is image_layers)  # The exporter folds batch norm into the convolution.
    assert sum(sizes) == sum(weight.numel() for weight in model.parameters()) - folded


class WithBuffer(nn.Module):
    def __init__(self, shape, use):
        super().__init__()
        self.register_buffer("table", torch.rand(shape) + 1)
        self.layer, self.use = nn.Linear(3, 3), use

    def forward(self, x):
        return self.use(self.layer(x), self.table)


@pytest.mark.parametrize(
    ("shape", "use"),
    [
        (3, torch.div),
        (3, torch.add),
        ((), torch.mul),
        ((2, 3), torch.add),
        ((3, 3), torch.matmul),
        ((3, 3), lambda y, table: y + table[y.argmax(-1)]),
        ((2, 2, 1), torch.conv1d),
    ],
)
def test_a_buffer_is_asked_about(shape, use, tmp_path):
    x = torch.randn(4, 2, 3)
    proto = exported(WithBuffer(shape, use), x)
    with pytest.raises(fatwood.onnx.UnknownWeightsError, match=r"`table`.*frozen") as caught:
        tuned(proto, x, x, tmp_path)
    assert (caught.value.doubtful, len(caught.value.weights)) == (["table"], 2)


@pytest.mark.parametrize("answer", ["frozen_params", "requires_grad"])
def test_the_answer_is_followed(answer, tmp_path):
    model, x = WithBuffer(3, torch.div), torch.randn(4, 3)
    tuned(exported(model, x), x, x, tmp_path, **{answer: ["table"]})
    after = {t.name: t for t in onnx.load(tmp_path / "tuned.onnx").graph.initializer}["table"]
    is_same = np.array_equal(onnx.numpy_helper.to_array(after), model.table)
    assert is_same == (answer == "frozen_params")


def test_a_tensor_that_two_like_layers_read_is_tied_unless_it_is_all_one_number():
    text = "(float[N,2] x) => (y) <float[2,2] w = {1,1,1,%d}> { a = MatMul(x, w) y = MatMul(a, w) }"
    assert Weights(parse(text % 2), [], True).choose(None, []) == (["w"], [])
    with pytest.raises(ValueError, match="`w`"):
        Weights(parse(text % 1), [], True).choose(None, [])
