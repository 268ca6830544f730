"""Sets out what a plan has to choose for a step, and what each option costs.

Each node chooses a signature, each input a layout, and each weight a home. A value that several
nodes read also chooses a layout to be boxed to once, and so does one that is kept for the backward
pass. Times are for one micro-batch, if there are such.

The options follow from stand-ins for the sizes, and so hold for any batch. An example gives costs.
"""

import collections
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fatwood._graph import Given, Graph, Node, Stage, Value, values_in
from fatwood._graph.expressions import Expression, evaluate
from fatwood._rows.sizes import Sizes
from fatwood.distributed import _patterns, _signatures, _sizes
from fatwood.distributed._costs import Times
from fatwood.distributed._layout import BROADCAST, PARTIAL, Codes, Layout, Shape, largest_piece
from fatwood.distributed._planning import factors, homes, nodes, work
from fatwood.distributed._planning.factors import Factored, Tiling, finer
from fatwood.distributed._planning.homes import SUM, Home
from fatwood.distributed._planning.mesh import Mesh, layouts_of
from fatwood.distributed._planning.problem import Picks, Problem
from fatwood.distributed._planning.routes import Hop, Routes
from fatwood.distributed._planning.step import UPDATE

_Options = Sequence[Sequence[Codes]]  # Each has codes for each of a choice's values.


class Port(NamedTuple):
    """A value as one choice has it."""

    choice: int
    tensor: int  # Its place among that choice's tensors.


@dataclass(frozen=True)
class Choice:
    values: Sequence[Value]  # Operands first.
    options: _Options
    reads: Sequence[Port] = ()
    node: Node | None = None  # With none, its one value is given, or is boxed from `reads`.


class Delivery(NamedTuple):
    """A gradient or a buffer's new value, which ends at its weight's home."""

    port: Port
    weight: Given
    is_gradient: bool


def read_by(node: Node) -> list[Value]:
    """In the order of the op's schema."""
    return values_in(list(node.arguments.values()))


class Form(NamedTuple):
    """What equal nodes share."""

    call: _patterns.Call
    row: _patterns.Row | None
    pattern: _patterns.Pattern
    flops: float


def _follow_from_weights(step: Graph) -> set[Value]:
    """The weights that never change in a step, with their views and conversions."""
    found = {weight.value for weight in step.weights if weight.role in ("parameter", "frozen")}
    found -= {value for node in step.nodes for value in node.writes}
    for node in step.nodes:
        if (node.is_view or node.op == "aten::_to_copy") and found.issuperset(node.reads):
            found.update(node.defines)
    return found


def _permuted(step: Graph) -> set[Value]:
    """The transposes of matrices, which products read as they lie."""
    found: set[Value] = set()
    for node in step.nodes:
        if node.op == "aten::t" and node.reads[0] not in found and len(node.reads[0].shape) == 2:
            found.update(node.defines)
    return found


class Choices:
    def __init__(
        self,
        step: Graph,
        example: _sizes.Symbols,
        mesh: Mesh,
        trained: Collection[str],
        moments: int,
        settled: Mapping[str, Home],
    ) -> None:
        """Each of `trained` has that many `moments`. Homes that are `settled` leave no choice."""
        self.step, self.example, self.mesh, self._moments = step, example, mesh, moments
        self.problem = Problem()
        self.all: list[Choice] = []
        self.stages: list[list[int | Delivery]] = []  # What each does, in order.
        self.outputs: list[list[Port]] = []  # Of each stage, but for the weights' gradients.
        self.given: dict[Value, int] = {}  # The choice of each weight and input.
        self.saving: list[int] = []  # The choices of what is kept for the backward pass.
        self.unsplit: set[str] = set()  # Ops with no rule.

        self._stand_ins = Sizes(())
        self._extent = functools.cache(self._extent_of)
        self._at_example = functools.cache(lambda found: self._factored_at(found, example))
        self._routes = functools.cache(functools.partial(Routes, mesh.costs))
        self._held = functools.cache(self._held_options)
        self._homes = functools.cache(self._home_options)
        self._signatures: dict[object, tuple[_Options, Times]] = {}
        self._link_times: dict[object, Times] = {}

        self._weights = {weight.value: weight for weight in step.weights}
        self._common, self._permuted = _follow_from_weights(step), _permuted(step)
        self.forms = self._find_forms()
        by_name = {weight.name: weight for weight in step.weights}
        gradients = [(x.value, by_name[x.name]) for x in step.stages[1].outputs if not x.of_input]
        self._factors = self._factor(gradients, settled)
        self.factored = {value: self._at_example(own) for value, own in self._factors.items()}
        self._hidden = self._hidden_share([x.value for x in step.weights if x.name in trained])

        for held in step.given:
            self.given[held.value] = self._add_given(held, held.name in trained, settled)
        self._add_stages(gradients)

    def _counts(self, *values: Value) -> Shape:
        """The ranks along each axis among which they can be split."""
        if not self.step.on_host.isdisjoint(values):
            return (1,) * len(self.mesh.shape)
        is_common = values and self._common.issuperset(values)
        return self.mesh.shape if is_common else self.mesh.sharing_rows

    def _find_forms(self) -> dict[Node, Form]:
        known: dict[tuple[str, bool], Form] = {}

        def form_of(node: Node) -> Form:
            key = nodes.form_of(node), math.prod(self._counts(*node.defines)) > 1
            if key not in known:
                call = nodes.call_of(node, self.example)
                row = _patterns.row_for(call) if key[1] else None
                if key[1] and not row and node.op != UPDATE:
                    self.unsplit.add(node.op)
                pattern = _patterns.pattern_of(nodes.call_of(node, self.example, self._shaped), row)
                known[key] = Form(call, row, pattern, work.flops_of(call))
            return known[key]

        return {node: form_of(node) for node in self.step.nodes}

    def _shaped(self, value: Value) -> _patterns.Shaped:
        return _patterns.Shaped(value, tuple(map(self._stand_ins.of, value.shape)), value.dtype)

    def _extent_of(self, stand_in: int) -> Expression:
        found = self._stand_ins.factors_of(stand_in)
        return _sizes.product(
            [*found, -1 if math.prod(_sizes.shape_at(found, self.example)) < 0 else 1]
        )

    def extents(self, value: Value) -> tuple[tuple[Expression, ...], ...]:
        """The factors of each of its dimensions, for any batch."""
        return tuple(tuple(map(self._extent, own)) for own in self._factors[value])

    def _factored_at(self, stand_ins: Factored, symbols: _sizes.Symbols) -> Factored:
        return tuple(_sizes.shape_at(map(self._extent, own), symbols) for own in stand_ins)

    def _factor(
        self, gradients: list[tuple[Value, Given]], settled: Mapping[str, Home]
    ) -> dict[Value, Factored]:
        uses: list[factors.Use] = [
            (form.pattern, read_by(node) + node.defines) for node, form in self.forms.items()
        ]
        shapes = {value: self._shaped(value).shape for value in self.step.defined_at}
        for gradient, weight in gradients:
            shape = shapes[gradient]
            labels = tuple((d, n, ((0, d, 1), (1, d, 1))) for d, n in enumerate(shape) if n > 1)
            uses.append((_patterns.Pattern((shape, shape), 1, labels), (gradient, weight.value)))
        pairs = [*gradients, *self._weights.items()]
        known = {value: settled[x.name].factored for value, x in pairs if x.name in settled}
        return factors.factor(shapes, uses, known)

    def _hidden_share(self, trained: Sequence[Value]) -> float:
        """Of the time that weights and gradients travel for. Work can hide only its own length."""
        costs, shape = self.mesh.costs, self.mesh.shape
        flops = sum(form.flops for form in self.forms.values())
        working = flops / math.prod(self.mesh.sharing_rows) / costs.flops
        size = sum(value.nbytes for value in trained) / math.prod(shape[1:])
        travelling = 2 * size / min(link.bandwidth for link in costs.links)
        return min(costs.overlap, 0.9) * min(working / (travelling or 1), 1)

    def _add_stages(self, gradients: list[tuple[Value, Given]]) -> None:
        given = {value: Port(choice, 0) for value, choice in self.given.items()}
        readers = [
            collections.Counter([v for node in stage.nodes for v in node.reads] + stage.returned)
            for stage in self.step.stages
        ]
        forward, backward = self.step.stages
        self._ports = dict(given)
        self._saved: dict[Value, Port] = {}
        self._add_stage(forward, readers[0], readers[1].keys() - given.keys())
        self.outputs.append(list(map(self._whole, forward.returned)))
        self._ports = given | self._saved
        self._add_stage(backward, readers[1], set())
        self.outputs.append([self._whole(x.value) for x in backward.outputs if x.of_input])
        for value, weight in gradients:
            self._deliver(
                self._whole(value) if value in self._common else self._ports[value], weight, True
            )

    def _add_stage(self, stage: Stage, readers: Mapping[Value, int], saved: set[Value]) -> None:
        self.stages.append([])
        shared = {value for value, count in readers.items() if count + (value in saved) > 1}

        def hold(value: Value, copies: int) -> Port:
            return self._hold(value, self._counts(value), True, copies, self._ports[value])

        def share(value: Value) -> None:
            if value in shared:
                shared.remove(value)
                self._ports[value] = hold(value, 0)

        for node in stage.nodes:
            if node.op == UPDATE:
                weight, source = read_by(node)
                self._deliver(self._ports[source], self._weights[weight], False)
                continue
            for value in read_by(node):
                share(value)
            self._add_node(node)
            for value in filter(saved.__contains__, node.defines):
                share(value)
                self._saved[value] = hold(value, self.mesh.under_way)
                self.saving.append(self._saved[value].choice)

    def routes_of(self, value: Value, is_gradient: bool = False) -> Routes:
        is_hidden = is_gradient or value in self._common
        counts = self.mesh.shape if is_hidden else self.mesh.sharing_rows
        shape, hidden = finer(self.factored[value]), self._hidden if is_hidden else None
        return self._routes(shape, value.dtype.itemsize, counts, hidden, value in self._permuted)

    def _sent(self, codes: Codes, is_gradient: bool) -> Codes:
        return (PARTIAL, *codes[1:]) if is_gradient and self.mesh.has_replicas else codes

    def _link(self, source: Port, target: Port, is_gradient: bool = False) -> None:
        routes = self.routes_of(self.value_at(source), is_gradient)
        sending, taking = self.all[source.choice].options, self.all[target.choice].options
        key = id(routes), id(sending), source.tensor, id(taking), target.tensor, is_gradient
        if key not in self._link_times:
            rows = [routes.places[self._sent(x[source.tensor], is_gradient)] for x in sending]
            columns = [routes.places[option[target.tensor]] for option in taking]
            self._link_times[key] = routes.times[np.ix_(rows, columns)]
        self.problem.link(source.choice, target.choice, self._link_times[key])

    def _add(self, choice: Choice, times: Times, memories: Times) -> int:
        index = self.problem.add(times, memories)
        self.all.append(choice)
        for tensor, port in enumerate(choice.reads):
            self._link(port, Port(index, tensor))
        if self.stages:
            self.stages[-1].append(index)
        return index

    def _bytes(self, shape: Shape, dtype: torch.dtype, codes: Codes) -> int:
        return largest_piece(shape, self.mesh.shape, codes) * dtype.itemsize

    def _held_options(
        self, shape: Shape, dtype: torch.dtype, counts: Shape, with_sums: bool, copies: int
    ) -> tuple[_Options, Times, Times]:
        layouts = layouts_of(shape, counts, with_sums and dtype != torch.bool)
        sizes = np.array([copies * self._bytes(shape, dtype, codes) for codes in layouts], float)
        return [[codes] for codes in layouts], np.zeros(len(layouts)), sizes

    def _hold(
        self, value: Value, counts: Shape, with_sums: bool, copies: int, source: Port | None
    ) -> Port:
        shape = finer(self.factored[value])
        options, times, sizes = self._held(shape, value.dtype, counts, with_sums, copies)
        return Port(
            self._add(Choice([value], options, [source] if source else []), times, sizes), 0
        )

    def _whole(self, value: Value) -> Port:
        return self._hold(value, (1,) * len(self.mesh.shape), False, 0, self._ports[value])

    def _home_options(
        self, shape: Shape, dtype: torch.dtype, counts: Shape, is_trained: bool, home: Home | None
    ) -> tuple[_Options, Times, Times]:
        layouts, mesh = layouts_of(shape, counts, False), self.mesh
        options: list[tuple[Codes, ...]] = [(codes,) * 3 for codes in layouts]
        if is_trained:
            options = list(homes.for_training(layouts, mesh.has_replicas))
        if home:
            options = [x for x in options if x[: 1 + is_trained] == home[1 : 2 + is_trained]]
        weights, states, sums = np.array(
            [[self._bytes(shape, dtype, codes) for codes in option] for option in options], float
        ).T
        if not is_trained:
            return options, np.zeros(len(options)), weights
        adding, gathering = (
            self._routes(shape, dtype.itemsize, mesh.shape, hidden)
            for hidden in (self._hidden, 0.0)
        )
        moves = [
            adding.times[adding.places[total], adding.places[state]]
            + gathering.times[gathering.places[state], gathering.places[weight]]
            for weight, state, total in options
        ]
        # The optimizer reads a parameter, its gradient and its moments, and writes all but one.
        once = moves + (2 * self._moments + 3) * states / mesh.costs.memory_bandwidth
        each = 3 * sums / mesh.costs.memory_bandwidth * bool(mesh.micro_batches)
        memories = weights + self._moments * states + sums + states * (states != sums)
        return options, once / (mesh.micro_batches or 1) + each, memories

    def _add_given(self, given: Given, is_trained: bool, settled: Mapping[str, Home]) -> int:
        value, is_stage = given.value, bool(self.mesh.micro_batches)
        if given.role in ("input", "constant"):
            is_whole = is_stage or given.role == "constant"
            counts = (1,) * len(self.mesh.shape) if is_whole else self._counts(value)
            return self._hold(value, counts, False, 1, None).choice
        kind = finer(self.factored[value]), value.dtype, self._counts(value)
        options, times, memories = self._homes(*kind, is_trained, settled.get(given.name))
        return self._add(Choice([value] * 3, options), times, memories)

    def _deliver(self, port: Port, weight: Given, is_gradient: bool) -> None:
        if self.factored[weight.value] != self.factored[self.value_at(port)]:
            raise ValueError(
                f"The step reshapes `{weight.name}` in ways that have no common split."
            )
        self._link(port, Port(self.given[weight.value], SUM * is_gradient), is_gradient)
        self.stages[-1].append(Delivery(port, weight, is_gradient))

    def _signatures_of(self, node: Node, values: Sequence[Value]) -> tuple[_Options, Times]:
        (call, _, pattern, flops), costs = self.forms[node], self.mesh.costs
        splits = [
            split._replace(size=evaluate(self._extent(split.size), self.example))
            for split in factors.splits_of(pattern, [self._factors[value] for value in values])
        ]
        counts = self._counts(*node.defines)
        found, times = list(_signatures.signatures(pattern, splits, counts, False)), []
        for codes, share in found:
            sizes = [
                self._bytes(finer(self.factored[value]), value.dtype, each)
                for value, each in zip(values, codes, strict=True)
            ]
            touched = 0 if node.is_view else sum(sizes)
            times.append(costs.node + work.seconds_for(flops * share, touched, costs))
            if call.is_random():  # Ranks that hold the same piece take the first one's draw.
                times[-1] += sum(
                    link.latency + sizes[-1] / link.bandwidth
                    for link, code, count in zip(costs.links, codes[-1], counts, strict=True)
                    if code == BROADCAST and count > 1
                )
        return [each.codes for each in found], np.array(times)

    def _add_node(self, node: Node) -> None:
        form, values = self.forms[node], read_by(node) + node.defines
        key = id(form), self._counts(*node.defines), *(self._factors[value] for value in values)
        if key not in self._signatures:
            self._signatures[key] = self._signatures_of(node, values)
        options, times = self._signatures[key]
        reads = [self._ports[value] for value in values[: form.pattern.operands]]
        index = self._add(Choice(values, options, reads, node), times, np.zeros(len(times)))
        for tensor in range(form.pattern.operands, len(values)):
            self._ports[values[tensor]] = Port(index, tensor)

    def value_at(self, port: Port) -> Value:
        return self.all[port.choice].values[port.tensor]

    def codes_at(self, port: Port, picks: Picks) -> Codes:
        return self.all[port.choice].options[picks[port.choice]][port.tensor]

    def route(
        self, source: Port, target: Port, picks: Picks, is_gradient: bool = False
    ) -> tuple[Codes, list[Hop]]:
        """Where it starts, and its hops."""
        start, end = (
            self._sent(self.codes_at(source, picks), is_gradient),
            self.codes_at(target, picks),
        )
        if start == end:
            return start, []
        return start, self.routes_of(self.value_at(source), is_gradient).hops(start, end)

    def homes_at(self, picks: Picks) -> dict[str, Home]:
        options = {x: self.all[self.given[x]].options[picks[self.given[x]]] for x in self._weights}
        return {
            weight.name: Home(self.factored[value], *options[value])
            for value, weight in self._weights.items()
            if weight.role != "constant"
        }

    def tiling(self, port: Port, option: int, symbols: _sizes.Symbols | None = None) -> Tiling:
        """By default at the example's sizes."""
        value, codes = self.value_at(port), self.all[port.choice].options[option][port.tensor]
        factored = self._factored_at(self._factors[value], symbols or self.example)
        return Tiling(factored, Layout(finer(factored), self.mesh.placement, codes))
