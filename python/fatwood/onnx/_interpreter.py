"""Walks a graph and calls each node's translation, while the tracer records what they do."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Any

import onnx
import torch
from onnx import AttributeProto, helper

from fatwood._capture import errors, modes, suppositions
from fatwood._capture.errors import CaptureError
from fatwood._internals.eager import tree_leaves
from fatwood.onnx import _arithmetic, _checks, _order, _tensors, _values
from fatwood.onnx._draws import Draws
from fatwood.onnx._errors import UnsupportedError, label, shown
from fatwood.onnx._ops.registry import Call, Folding, Translation
from fatwood.onnx._paths import Path
from fatwood.onnx._patterns import Made, Patterns

MAX_ITERATIONS = 10_000


@dataclasses.dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Any]
    opsets: _checks.Opsets
    attributes: Mapping[str, AttributeProto]  # Those of the function that is being run.


class _Body:
    """A subgraph, as the op that holds it calls it."""

    def __init__(self, owner: "Interpreter", graph: onnx.GraphProto, scope: _Scope) -> None:
        self._owner, self._graph, self._scope = owner, graph, scope
        self.output_count = len(graph.output)

    def __call__(self, *inputs: Any, of: int = 1) -> list[Any]:
        """`of` is how many such calls are to come, so that too many are refused at the first."""
        self._owner.spend_iteration(of)
        with modes.untraced():
            own = _tensors.initializers(self._graph)
        own.update(zip((each.name for each in self._graph.input), inputs, strict=False))
        scope = dataclasses.replace(
            self._scope, values=collections.ChainMap(own, self._scope.values)
        )
        return self._owner.run(self._graph.node, [o.name for o in self._graph.output], scope)


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(next(iter(value), None)))
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(_tensors.CODES[value.dtype], shape)


def _definition(
    schema: Any, node: onnx.NodeProto, opset: int, inputs: Sequence[Any]
) -> onnx.FunctionProto:
    """The function by which the standard defines an op."""
    varying = schema.context_dependent_function_opset_versions
    versions = [*varying, *schema.function_opset_versions]
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in varying:
        types = [_type_of(each).SerializeToString() for each in inputs]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        text = schema.get_function_with_opset_version(version)
    if not text:
        raise UnsupportedError("onnx has no definition of it for these attributes and inputs.")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
    return function


def _apart(value: Any, taken: set[object]) -> Any:
    """With memory of its own, of which no two elements are the same, for the caller to change."""
    if isinstance(value, list):
        return [_apart(item, taken) for item in value]
    if value is None:
        return None
    if (
        suppositions.is_expanded(value)
        or _values.is_real(value)
        or suppositions.memory_of(value) in taken
    ):
        return value.clone(memory_format=torch.contiguous_format)
    taken.add(suppositions.memory_of(value))
    return value


class Interpreter:
    """For one trace. In `training` None, Dropout and BatchNormalization do as the model says."""

    def __init__(
        self,
        model: onnx.ModelProto,
        training: bool | None,
        weights: Collection[int],
        path: Path,
        draws: Draws,
    ) -> None:
        self._model = model
        self._functions = _checks.functions_of(model)
        self._training = training
        self._weights = weights
        self._path = path
        self._draws = draws
        self._iterations = 0
        self._patterns = Patterns()
        # By a value's id: the value, and the model's inputs on whose elements it depends.
        self._origins: dict[int, tuple[Any, frozenset[str]]] = {}

    def run_model(
        self, given: Mapping[str, Any], inputs: Mapping[str, Any], outputs: Sequence[str]
    ) -> list[Any]:
        self._path.start(inputs)
        self._origins = {id(each): (each, frozenset([name])) for name, each in inputs.items()}
        scope = _Scope({**given, **inputs}, _checks.opsets_of(self._model.opset_import), {})
        results = _values.tensor(self.run(self._model.graph.node, outputs, scope))
        given_tensors = filter(torch.is_tensor, tree_leaves(list(inputs.values())))
        results = _apart(results, set(map(suppositions.memory_of, given_tensors)))
        self._draws.end_call()
        return list(results)

    def spend_iteration(self, coming: int) -> None:
        if self._iterations + coming > MAX_ITERATIONS:
            raise UnsupportedError(
                f"Loops are unrolled, and the model's pass the limit of {MAX_ITERATIONS:,} "
                "iterations. Export the body alone, and loop outside the model."
            )
        self._iterations += 1

    def run(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope
    ) -> list[Any]:
        for node in _order.needed(nodes, outputs):
            with errors.within(label(node)):
                inputs = [scope.values[name] if name else None for name in node.input]
                run = functools.partial(self._run_node, self._resolved(node, scope), inputs, scope)
                results = self._path.visit(tuple(node.output), inputs, run)
                if any(node.output[len(results) :]):
                    raise UnsupportedError(f"Only its first {len(results)} outputs are supported.")
                origins = self._origins_of(inputs)
                for name, result in zip(node.output, results, strict=False):
                    scope.values[name] = result
                    self._note(result, origins)
        return [scope.values[name] for name in outputs]

    def _origins_of(self, values: Sequence[Any]) -> frozenset[str]:
        found = (self._origins[id(each)][1] for each in values if id(each) in self._origins)
        return frozenset().union(*found)

    def _note(self, result: Any, origins: frozenset[str]) -> None:
        if isinstance(result, torch.Tensor) and modes.is_traced(result):
            self._origins.setdefault(id(result), (result, origins))
            sizes = [size for size in result.shape if isinstance(size, int)]
            _tensors.check_shape(sizes, "Its result")

    @staticmethod
    def _resolved(node: onnx.NodeProto, scope: _Scope) -> onnx.NodeProto:
        """With the values of the attributes that refer to its function's."""
        if not any(each.ref_attr_name for each in node.attribute):
            return node
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for each in node.attribute:
            if given := scope.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
                copy.attribute.append(given)
                copy.attribute[-1].name = each.name
        return copy

    def _run_node(self, node: onnx.NodeProto, inputs: list[Any], scope: _Scope) -> Sequence[Any]:
        given = {each.name: each for each in node.attribute}
        if function := _checks.called_by(node, self._functions):
            return self._call(function, given, inputs, scope)
        if not (operator := _checks.operator_of(node, scope.opsets)):
            raise UnsupportedError("That op is not supported.")
        schema, defaults = operator.schema, {}
        if schema:
            for name in given.keys() - schema.attributes.keys():
                raise UnsupportedError(f"In this opset it has no attribute {shown(name)}.")
            declared = schema.attributes.items()
            defaults = {name: a.default_value for name, a in declared if a.default_value.type}
        if not (translation := operator.translation):
            function = _definition(schema, node, operator.opset, inputs)
            return self._call(function, defaults | given, inputs, scope)
        attributes = {n: self._attribute(a, scope) for n, a in (defaults | given).items()}
        for name in attributes.keys() - translation.parameters.keys():
            if name not in defaults or attributes[name] != self._attribute(defaults[name], scope):
                raise UnsupportedError(f"Its attribute {shown(name)} is not supported.")
            del attributes[name]
        while inputs and inputs[-1] is None and not schema:
            inputs = inputs[:-1]
        uniform = functools.partial(self._draws.uniform, tuple(node.output))
        call = Call(
            operator.opset, list(node.output), self._training, self._weights, self._fixed, uniform
        )
        return self._translate(translation, _checks.name_of(node), inputs, attributes, call)

    def _call(
        self,
        function: onnx.FunctionProto,
        given: Mapping[str, AttributeProto],
        inputs: Sequence[Any],
        outer: _Scope,
    ) -> list[Any]:
        scope = _Scope(
            dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            {**outer.opsets, **_checks.opsets_of(function.opset_import)},
            {**{each.name: each for each in function.attribute_proto}, **given},
        )
        # A definition leaves out the optional outputs that its node does not ask for.
        defined = set(function.input).union(*(node.output for node in function.node))
        outputs = [name for name in function.output if name in defined]
        results = dict(zip(outputs, self.run(function.node, outputs, scope), strict=True))
        return [results.get(name) for name in function.output]

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            return _Body(self, value, scope)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            is_dense = attribute.type == AttributeProto.TENSOR
            with modes.untraced():
                return (_tensors.from_proto if is_dense else _tensors.from_sparse)(value)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def _fixed(self, value: Any) -> list[Any]:
        self._path.inputs_read |= self._origins_of([value])
        return self._path.fixed(value)

    def _translate(
        self,
        translation: Translation,
        name: str,
        inputs: list[Any],
        attributes: dict[str, Any],
        call: Call,
    ) -> Sequence[Any]:
        present = [each for each in inputs if each is not None]
        is_known = bool(present) and all(map(_values.is_known, present))
        is_symbolic = is_known and any(isinstance(each, _values.Symbolic) for each in present)
        result = _arithmetic.compute(name, inputs, attributes, call) if is_symbolic else None
        if result is not None:
            return [result]

        kinds = translation.kinds_of(len(inputs))
        arguments = [self._argument(*each) for each in zip(kinds, inputs, strict=True)]
        data = [i for i, kind in enumerate(kinds) if kind == "tensor" and inputs[i] is not None]

        def apply(*tensors: Any) -> Any:
            replaced = dict(zip(data, tensors, strict=False))
            given = [replaced.get(i, each) for i, each in enumerate(arguments)]
            return translation.apply(given, attributes, call)

        if is_known and translation.folds(arguments):
            if not is_symbolic:
                with modes.untraced():
                    return list(apply())
            moved = data[:1] if translation.folding is Folding.PICKS else data
            others = (each for i, each in enumerate(inputs) if i not in moved)
            if translation.moves and not any(isinstance(x, _values.Symbolic) for x in others):
                return list(_values.rearranged(apply, [inputs[i] for i in moved]))
        made = Made(name, inputs, attributes)
        if (result := self._patterns.rewrite(made)) is not None:
            return [result]
        results: Sequence[Any] = apply(*(_values.tensor(inputs[i]) for i in data))
        self._patterns.note(made, results[0])
        return results

    def _argument(self, kind: str, value: Any) -> Any:
        if value is None or kind in ("tensor", "any"):
            return value
        if isinstance(value, list):
            raise CaptureError("It takes a tensor, and is given a sequence.")
        self._path.inputs_read |= self._origins_of([value])
        return self._path.numbers(value) if kind == "sizes" else self._path.fixed(value)
