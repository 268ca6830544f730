"""Gives each weight of a model an initializer of its own, and chooses those to train."""

import collections
import copy
import re
from collections.abc import Collection

import onnx

from fatwood.onnx import _files, _order, _tensors
from fatwood.onnx._errors import shown
from fatwood.onnx._roles import NORMS, Role, Roles, Use

_UNLEARNT = {Role.STATISTIC, Role.SETTING}

# torch's exporters keep the names of parameters and buffers, and number what they compute.
_NUMBERED = re.compile(r"onnx::.*|/.*|(_v_|val_)?\d+")
_LIKE_A_WEIGHT = re.compile(r".*(weight|bias|gamma|beta)[^.]*|(.*\.)?[wb](\d*|_\w+)", re.IGNORECASE)
_A_LAYERS_WEIGHT = re.compile(r".+\.(weight(_[gv])?|bias)")
_LIKE_A_CONSTANT = re.compile(r"(.*[._/])?(mean|std|var|mask|window|basis|pe)([._]\w+)?")


class UnknownWeightsError(ValueError):
    """A model does not say whether the tensors `doubtful` are trained. Those in `weights` are."""

    def __init__(self, doubtful: list[str], weights: list[str]) -> None:
        super().__init__(
            "The model does not say whether these are weights or constants: "
            f"{', '.join(map(shown, doubtful))}. If all are constants, list them in frozen_params. "
            "Otherwise list all that is to be trained in requires_grad. This error has the names "
            "in `doubtful`, and those of the other weights in `weights`."
        )
        self.doubtful, self.weights = doubtful, weights


def _is_float(tensor: onnx.TensorProto) -> bool:
    return "FLOAT" in (name := onnx.TensorProto.DataType.Name(tensor.data_type)) or name == "DOUBLE"


def _is_uniform(tensor: onnx.TensorProto) -> bool:
    values = _tensors.from_proto(tensor).reshape(-1).double()
    return bool((values == values[:1]).all())


class Weights:
    """`model` is a copy in which they are initializers of the main graph.

    Exporters store equal tensors once, so that a new layer's scale may also be another's variance.
    With `parts_weights` off, only what is never learnt is parted from a weight.
    """

    def __init__(self, model: onnx.ModelProto, named: Collection[str], parts_weights: bool) -> None:
        self.model = copy.deepcopy(model)
        self.model.ir_version = max(model.ir_version, 4)  # Before, initializers had to be inputs.
        self._graph = self.model.graph
        self._is_torchs = model.producer_name == "pytorch"
        self._sources: dict[str, str] = {}  # By the name of a copy.
        self._lift_constants(named)
        if parts_weights:
            self._part_identities()
        self._shared: set[str] = set()  # Those that may or may not be tied.
        self._part_uses(parts_weights)

    def _floats(self) -> dict[str, onnx.TensorProto]:
        return {tensor.name: tensor for tensor in self._graph.initializer if _is_float(tensor)}

    def _add(self, tensor: onnx.TensorProto, name: str) -> None:
        self._graph.initializer.append(tensor)
        self._graph.initializer[-1].name = name

    def _lift_constants(self, named: Collection[str]) -> None:
        """Where torch's exporter writes initializers, its Constant nodes are no parameters."""
        has_weights = self._is_torchs and any(tensor.dims for tensor in self._floats().values())
        nodes = list(_files.all_nodes(self._graph.node))
        graphs = [self._graph, *(graph for node in nodes for graph in _files.subgraphs(node))]
        counts = collections.Counter(name for node in nodes for name in node.output)
        counts.update(name for graph in graphs for name in _order.given_to(graph))

        def lifts(name: str, tensor: onnx.TensorProto) -> bool:
            may_be_weight = bool(tensor.dims) and _is_float(tensor) and not has_weights
            is_lifted = counts[name] == 1 and (name in named or may_be_weight)
            if is_lifted:
                self._add(tensor, name)
            return is_lifted

        for graph in graphs:
            returned = {output.name for output in graph.output}
            gone = [
                index
                for index, node in enumerate(graph.node)
                if node.op_type == "Constant" and returned.isdisjoint(node.output)
                if any(a.name == "value" and lifts(node.output[0], a.t) for a in node.attribute)
            ]
            for index in reversed(gone):
                del graph.node[index]
            for index in reversed(range(len(graph.initializer) * (graph is not self._graph))):
                tensor = graph.initializer[index]
                if tensor.name not in returned and lifts(tensor.name, tensor):
                    del graph.initializer[index]

    def _part_identities(self) -> None:
        """The TorchScript exporter gives a merged tensor its name back with an Identity."""
        floats, uses, gone = self._floats(), Roles(self.model).uses, []
        for index, node in enumerate(self._graph.node):
            if node.op_type == "Identity" and (source := node.input[0]) in floats:
                only_renames = all(user.op_type == "Identity" for user, _ in uses[source])
                if not (only_renames and uses[source][0][0].output == node.output):
                    self._add(floats[source], node.output[0])
                    self._sources[node.output[0]] = source
                    gone.append(index)
        for index in reversed(gone):
            del self._graph.node[index]

    def _part_uses(self, parts_weights: bool) -> None:
        """Other exporters leave no mark. Two layers that start at all ones are seldom tied."""
        roles = Roles(self.model)
        has_scopes = any(node.metadata_props for node in self._graph.node)
        marks_merges = self._is_torchs and not has_scopes
        for name, tensor in self._floats().items():
            uses = [use for use in roles.uses[name] if roles.of_use(name, use)]
            if len(uses) < 2:
                continue
            may_be_merged = parts_weights and not marks_merges and _is_uniform(tensor)
            groups: dict[object, list[Use]] = collections.defaultdict(list)
            for node, index in uses:
                found = roles.of_use(name, (node, index))
                scope = [p.value for p in node.metadata_props if p.key.endswith("name_scopes")]
                key: object = ""
                if found <= _UNLEARNT:  # Each batch norm keeps its own statistics.
                    key = (node.output[0], index) if node.op_type in NORMS else "unlearnt"
                elif may_be_merged and tensor.dims:
                    module = [text.rpartition(",")[0] for text in scope]  # The op is last.
                    key = (node.op_type, index, *module, found == {Role.WEIGHT})
                groups[key].append((node, index))
            in_order = sorted(groups.values(), key=lambda g: roles.of_use(name, g[0]) <= _UNLEARNT)
            for number, group in enumerate(in_order):
                own = f"{name}/{group[0][0].output[0]}/{group[0][1]}" if number else name
                if may_be_merged and len(group) > 1 and not has_scopes:
                    self._shared.add(own)
                if number:
                    self._add(tensor, own)
                    self._sources[own] = name
                    for node, index in group:
                        node.input[index] = own

    def _is_weight(self, tensor: onnx.TensorProto, roles: Roles) -> bool | None:
        """None if the model does not say."""
        name, found = tensor.name, roles.of(tensor.name)
        origin = name if name not in self._sources or "/" not in name else self._sources[name]
        is_named = self._is_torchs and not _NUMBERED.fullmatch(origin)
        if found <= _UNLEARNT or name.startswith("onnxblock/"):
            return False
        if not tensor.dims:  # The TorchScript exporter writes a plain number as a Constant node.
            is_literal = not is_named or any(node.metadata_props for node in self._graph.node)
            return False if is_literal else None
        is_for_norms = all(node.op_type in NORMS for node, _ in roles.uses[name])
        if self._is_torchs and not is_named and is_for_norms and _is_uniform(tensor):
            return False  # It stands in for the scale of a norm that has none.
        if found & _UNLEARNT or name in self._shared:
            return None
        if Role.UNKNOWN in found:
            return True if is_named and _A_LAYERS_WEIGHT.fullmatch(origin) else None
        if _LIKE_A_WEIGHT.fullmatch(origin):
            return True
        return None if is_named or _LIKE_A_CONSTANT.fullmatch(origin) else True

    def choose(self, trained: list[str] | None, frozen: list[str]) -> tuple[list[str], list[str]]:
        """The names that are trained and frozen, from those that the user gave."""
        roles, floats = Roles(self.model), self._floats()
        if trained is None:
            free = [name for name in floats if name not in frozen]
            verdicts = {name: self._is_weight(floats[name], roles) for name in free}
            trained = [name for name in free if verdicts[name]]
            if doubtful := [name for name in free if verdicts[name] is None]:
                raise UnknownWeightsError(doubtful, trained)
            rest = [name for name in free if floats[name].dims and not verdicts[name]]
            return trained, frozen + [name for name in rest if Role.SETTING not in roles.of(name)]
        trained, frozen = list(trained), list(frozen)
        # A list that was made from graph.initializer has no copies, and means them too.
        if self._sources.keys().isdisjoint(trained + frozen):
            for name, source in self._sources.items():
                if source in trained and not roles.of(name) <= _UNLEARNT:
                    trained.append(name)
                elif source in trained + frozen:
                    frozen.append(name)
        return trained, frozen
