"""What can be refused before anything is traced: opsets, ops, and graphs past a limit."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import defs, helper

from fatwood._build import FormatError
from fatwood.onnx import _order
from fatwood.onnx._errors import UnsupportedError, label, shown
from fatwood.onnx._files import subgraphs
from fatwood.onnx._ops import translation_of
from fatwood.onnx._ops.registry import Translation

OLDEST_OPSET = 9
NEWEST_OPSET = 29  # The translations were checked against the ops' meanings up to this one.
MAX_DEPTH = 32
MAX_NODES = 1_000_000

_LAID_OUT = ("com.microsoft.nchwc.", "com.microsoft.Nhwc", "com.ms.internal.nhwc.")

Opsets = Mapping[str, int]
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def called_by(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((domain_of(node.domain), node.op_type, node.overload))


def name_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@dataclass(frozen=True)
class Operator:
    """A node's op in the model's opset. Without a translation, a function defines it."""

    opset: int
    schema: defs.OpSchema | None  # None for one of onnxruntime's.
    translation: Translation | None


def operator_of(node: onnx.NodeProto, opsets: Opsets) -> Operator | None:
    """None if it is not supported."""
    domain, name = domain_of(node.domain), name_of(node)
    try:
        opset = min(opsets[domain], 2**31 - 1)
        schema = defs.get_schema(node.op_type, opset, domain)
    except (KeyError, TypeError):
        return None
    except defs.SchemaError:
        is_later = defs.has(node.op_type, domain) and name != "LayerNormalization"
        translation = None if is_later else translation_of(name, opset)
        return Operator(opset, None, translation) if translation else None
    translation = translation_of(name, schema.since_version)
    return Operator(opset, schema, translation) if translation or has_body(schema) else None


def newest_released() -> int:
    """A development build of onnx knows one opset more than its table of releases does."""
    return min(NEWEST_OPSET, max(int(row[2]) for row in helper.VERSION_TABLE))


def _check_opset(version: int, allow_unreleased: bool) -> None:
    newest = newest_released()
    if version < OLDEST_OPSET:
        fix = "Export it again with a later one, or use onnx.version_converter."
    elif version <= newest or allow_unreleased:
        return
    else:
        fix = (
            "Export it again with one of those, or upgrade onnx and Fatwood. With "
            "allow_unreleased_opsets=True, each op has the newest meaning that they know."
        )
    raise UnsupportedError(
        f"The model has opset {version}, and opsets {OLDEST_OPSET} to {newest} are supported. {fix}"
    )


class _Survey:
    def __init__(self, model: onnx.ModelProto, allow_unreleased: bool) -> None:
        self.unsupported: dict[str, list[str]] = collections.defaultdict(list)
        self._allow_unreleased = allow_unreleased
        self._functions = functions_of(model)
        self._sizes: dict[int, int] = {}

    def opsets(self, imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
        opsets = opsets_of(imports)
        if "" in opsets:
            _check_opset(opsets[""], self._allow_unreleased)
        return opsets

    def count(
        self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], opsets: Opsets, depth: int
    ) -> int:
        """How many nodes there are once functions are written out."""
        if depth > MAX_DEPTH:
            raise FormatError(
                f"A function calls itself, or functions and subgraphs nest deeper than the limit "
                f"of {MAX_DEPTH} levels. Flatten the model."
            )
        total = 0
        for node in _order.needed(nodes, outputs):
            total += self._count_call(node, opsets, depth)
            for graph in subgraphs(node):
                total += self.count(graph.node, [o.name for o in graph.output], opsets, depth + 1)
        if total > MAX_NODES:
            raise FormatError(
                f"With its functions written out, the model passes the limit of {MAX_NODES:,} "
                "nodes. Split it."
            )
        return total

    def _count_call(self, node: onnx.NodeProto, opsets: Opsets, depth: int) -> int:
        if function := called_by(node, self._functions):
            if id(function) not in self._sizes:
                _order.check_defined(function.node, function.input, function.output)
                own = {**opsets, **self.opsets(function.opset_import)}
                size = self.count(function.node, function.output, own, depth + 1)
                self._sizes[id(function)] = size + 1
            return self._sizes[id(function)]
        if not domain_of(node.domain) and "" not in opsets:
            raise FormatError("The model names no opset, so it may be cut short. Export it again.")
        if not operator_of(node, opsets):
            self.unsupported[shown(name_of(node))[1:-1]].append(label(node).partition(" ")[2])
        return 1


def check(model: onnx.ModelProto, allow_unreleased: bool) -> None:
    graph, survey = model.graph, _Survey(model, allow_unreleased)
    outputs = [each.name for each in graph.output]
    opsets = survey.opsets(model.opset_import)
    _order.check_defined(graph.node, _order.given_to(graph), outputs)
    survey.count(graph.node, outputs, opsets, 0)
    lines = [
        f"\n  {op}: {', '.join(nodes[:20])}" + f" and {len(nodes) - 20} more" * (len(nodes) > 20)
        for op, nodes in sorted(survey.unsupported.items())
    ]
    if any(name.startswith(_LAID_OUT) for name in survey.unsupported):
        raise UnsupportedError(
            "onnxruntime has laid this model out for one processor. Load the original, or save it "
            f"with the optimization level ORT_ENABLE_EXTENDED.{''.join(lines)}"
        )
    if lines:
        raise UnsupportedError(
            "These ops are not supported, or are not in the model's opset. Export the model "
            f"without them, or define them as its functions.{''.join(lines)}"
        )
