"""Tells from the nodes that read a tensor whether training should change it.

An ONNX file stores weights, statistics and other constants alike.
"""

import collections
import enum
from collections.abc import Collection

import onnx
from onnx import TensorProto

from fatwood.onnx import _checks, _files

Use = tuple[onnx.NodeProto, int]  # A node, and the index of one of its inputs.


class Role(enum.Enum):
    WEIGHT = enum.auto()
    STATISTIC = enum.auto()  # Or a limit or a scale. It is never learnt.
    SETTING = enum.auto()  # The same, and the trace reads its numbers.
    UNKNOWN = enum.auto()


_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Gemm", "MatMul")
NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization")

# By op, the inputs that are a layer's weights.
_WEIGHTS: dict[str, Collection[int]] = {
    **dict.fromkeys(("Einsum", "FusedGemm", "FusedMatMul", "Gemm", "MatMul"), (0, 1, 2)),
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", *NORMS), (1, 2)),
    **dict.fromkeys(("BiasGelu", "FastGelu", "PRelu", "RMSNormalization"), (1,)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (1, 2, 3, 7)),
    "EmbedLayerNormalization": (2, 3, 4, 5, 6),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (2, 3, 4),
    "SkipSimplifiedLayerNormalization": (2, 3),
    "com.microsoft.Attention": (1, 2),
}
# By op, the first of the inputs that are never learnt.
_STATISTICS = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), 0),
    **dict.fromkeys(("NonMaxSuppression", "QLinearConv", "QLinearMatMul"), 0),
    **dict.fromkeys(("Clip", "DequantizeLinear", "OneHot", "Pad", "Pow", "QuantizeLinear"), 1),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 2),
    "BatchNormalization": 3,
    "RoiAlign": 1,
    "RotaryEmbedding": 1,
}
_SETTINGS = {"Dropout": 1, "Range": 0, "Resize": 1, "Upsample": 1}
# They hand on the elements of their first input.
_MOVES = {
    *("Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_FLOATS = (TensorProto.BFLOAT16, TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16)


class Roles:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._opsets = _checks.opsets_of(model.opset_import)
        self._functions = _checks.functions_of(model)
        self._shapes = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
        self._makers: dict[str, onnx.NodeProto] = {}
        self.uses: dict[str, list[Use]] = collections.defaultdict(list)
        for node in _files.all_nodes(model.graph.node):
            self._makers.update(dict.fromkeys(node.output, node))
            for index, name in enumerate(node.input):
                self.uses[name].append((node, index))

    def of(self, name: str) -> set[Role]:
        """One for each kind of use. It has none if only its shape is read."""
        return set().union(*(self.of_use(name, use) for use in self.uses[name]))

    def of_use(self, name: str, use: Use) -> set[Role]:
        """Follows the tensor through the nodes that only move its elements."""
        roles, pending, seen = set(), [use], set[str]()
        while pending:
            node, index = pending.pop()
            if node.op_type in ("Shape", "Size") or (node.op_type, index) == ("CastLike", 1):
                continue
            if node.op_type == "Cast" and not any(a.i in _FLOATS for a in node.attribute):
                roles.add(Role.STATISTIC)
            elif node.op_type == "Concat" or (node.op_type in _MOVES and index == 0):
                pending += [use for out in set(node.output) - seen for use in self.uses[out]]
                seen.update(node.output)
            else:
                roles.add(self._role(node, index, self._shapes.get(name, [])))
        return roles

    def _role(self, node: onnx.NodeProto, index: int, shape: list[int]) -> Role:
        op = node.op_type
        if _checks.called_by(node, self._functions):
            return Role.UNKNOWN
        operator = _checks.operator_of(node, self._opsets)
        translation = operator and operator.translation
        kind = translation.kinds_of(len(node.input))[index] if translation else ""
        if kind in ("sizes", "fixed") or index >= _SETTINGS.get(op, 2**31):
            return Role.SETTING
        if index >= _STATISTICS.get(op, 2**31):
            return Role.STATISTIC
        is_weight = index in _WEIGHTS.get(op, _WEIGHTS.get(_checks.name_of(node), ()))
        if op == "Gather":  # An embedding.
            is_weight = len(shape) == 2 and not any(attribute.i for attribute in node.attribute)
        elif op in ("Add", "Mul") and shape and sum(size > 1 for size in shape) <= 1:
            other = node.input[1 - index]
            is_weight = self._lacks_bias(other) if op == "Add" else self._is_normalised(other)
        return Role.WEIGHT if is_weight else Role.UNKNOWN

    def _source(self, name: str) -> tuple[str, onnx.NodeProto]:
        """The value whose elements it has, and the node that makes that, if any does."""
        while (node := self._makers.get(name)) and node.op_type in _MOVES:
            name = node.input[0]
        return name, node or onnx.NodeProto()

    def _is_stored(self, name: str) -> bool:
        return self._source(name)[0] in self._shapes

    def _lacks_bias(self, name: str) -> bool:
        """Whether it comes from a layer whose bias an exporter writes as an Add."""
        node = self._source(name)[1]
        inputs = list(filter(None, node.input))
        if len(inputs) != 2 or not any(map(self._is_stored, inputs)):
            return False
        is_scaled_norm = node.op_type == "Mul" and any(map(self._is_normalised, inputs))
        return node.op_type in _PRODUCTS or is_scaled_norm

    def _is_normalised(self, name: str) -> bool:
        """Whether it comes from a norm whose scale an exporter writes as a Mul."""
        node = self._source(name)[1]
        if node.op_type in ("Div", "Mul"):
            return any(map(self._is_spread, node.input))
        return node.op_type == "InstanceNormalization" and self._makers[name].op_type == "Reshape"

    def _is_spread(self, name: str) -> bool:
        """Whether it is the root of a mean, or one over that."""
        node = self._source(name)[1]
        if node.op_type == "Reciprocal" or (
            node.op_type == "Div" and self._is_constant(node.input[0])
        ):
            node = self._source(node.input[-1])[1]
        total = self._source(node.input[0])[1] if node.op_type == "Sqrt" else onnx.NodeProto()
        return any(self._source(term)[1].op_type == "ReduceMean" for term in total.input)

    def _is_constant(self, name: str) -> bool:
        return self._is_stored(name) or self._source(name)[1].op_type == "Constant"
