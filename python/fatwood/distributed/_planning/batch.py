"""Finds how micro-batches can add up to a whole batch's step, and refuses it if they cannot.

A step is work on each row alone, sums over the rows, and work on those sums. A sum of the inputs
alone, such as a count of labels, is taken from the whole batch. Any other is estimated from the
micro-batch, in such a way that the estimates' mean is exact. So is that of whatever is affine in
them. A loss that is not, such as the root of a mean, takes an earlier pass to find their totals.
The backward pass of a micro-batch then has the whole batch's gradients for its own rows.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fatwood._graph import Graph, Node, Output, Value
from fatwood._graph.operators import CHECK_STRIDES
from fatwood._rows.checks import Checks
from fatwood._rows.flow import Descendants, described, has_rule
from fatwood._rows.states import ANY, Cause, Mixed, Rows, State
from fatwood._rows.walk import Walk
from fatwood.distributed._decompositions import MEAN
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning import affine

_ADVICE = "fd.plan keeps the batch whole, and so does one micro-batch with one replica."
_FIXES = {
    Cause.NORMALISES: "Put that layer in eval mode, or use group norm or layer norm. ",
}


def batch_symbols(graph: Graph, shapes: Sequence[Shape]) -> list[str]:
    """The first size to vary in dimension 0 of an input, and the others there that equal it."""
    firsts = [
        (given.value.shape[0], shape[0])
        for given, shape in zip(graph.stages[0].inputs, shapes, strict=True)
        if shape and isinstance(given.value.shape[0], str)
    ]
    if not firsts:
        raise ValueError(
            "No input's first dimension varies, so there are no micro-batches. Generate the "
            "artifacts without dynamic_shapes."
        )
    return list(dict.fromkeys(symbol for symbol, size in firsts if size == firsts[0][1]))


def _refuse(fault: Mixed | str) -> ValueError:
    fix = _FIXES.get(fault.cause, "") if isinstance(fault, Mixed) else ""
    return ValueError(f"Micro-batches would change this step: {fault}. {fix}{_ADVICE}")


def _blame(node: Node, states: dict[Value, State], cause: Cause) -> None:
    """Unless an earlier node is at fault."""
    for value, state in states.items():
        if not isinstance(state, Mixed) or state.node is node:
            states[value] = Mixed(node, cause)


@dataclass
class Handling:
    """Of one node."""

    on_whole: bool = False  # It reads only the inputs, and so can run on the whole batch.
    on_part: bool = True  # If not, the micro-batch takes its results from the whole.
    is_void: bool = False  # On a micro-batch its results would mean nothing.
    sums: list[Value] = field(default_factory=list)  # Its results that add up the rows.
    means: list[Value] = field(default_factory=list)  # Those that average them.
    shares: list[Value] = field(default_factory=list)  # Gradients of such a mean.


class Division:
    """How a step divides into micro-batches.

    Attributes:
        handlings: One for each node of both passes.
        cuts: For each input, the dimension that has the batch, if one does.
        joins: The same for each output.
        state: The weights that it changes.
        needs_totals: Whether estimates do not suffice.
        averages_gradients: Or else they are added. It is so if a part of one comes from no row.
    """

    def __init__(self, step: Graph, batch: Collection[str]) -> None:
        forward, backward = step.stages
        self._walk = walk = Walk(step, batch, takes_numbers=True)
        aliases, self._checks = step.aliases, Checks(walk)
        states = [walk.state(given.value) for given in forward.inputs]
        self.cuts = [state.dim if isinstance(state, Rows) else None for state in states]
        self.needs_totals = self.averages_gradients = False

        changing = [given.value for given in step.given if walk.is_written(given.value)]
        self.state = [weight.value for weight in step.weights if weight.value in changing]
        sources = [x.value for x in step.weights if x.role in ("parameter", "frozen")]
        sources += [value for value in changing if not walk.state(value)]
        self._own = Descendants(aliases, sources)  # What only a micro-batch computes.
        self._estimates, self._terms = Descendants(aliases, ()), Descendants(aliases, ())
        self._batched = aliases.memories(filter(self._has_batch, step.defined_at))

        self.handlings = [self._handle(node, False) for node in forward.nodes]
        self.handlings += [self._handle(node, True) for node in backward.nodes]
        for value in [*forward.returned, *self.state, *backward.returned]:
            if isinstance(fault := walk.settled(value), Mixed):
                raise _refuse(fault)
        self.joins = list(map(self._join_of, forward.outputs))
        self.needs_totals |= any(value in self._estimates for value in self.state)
        self.needs_totals |= any(value in self._estimates for value in backward.returned)
        self.averages_gradients |= any(value not in self._terms for value in backward.returned)

    def _join_of(self, output: Output) -> int | None:
        if not isinstance(state := self._walk.settled(output.value), Rows):
            return None
        if state.outer > 1:
            raise _refuse(f"the output `{output.name}` has the batch inside another dimension")
        return state.dim

    def _has_batch(self, value: Value) -> bool:
        return any(map(self._walk.sizes.mentions_batch, value.shape))

    def _is_one_for_all(self, node: Node) -> bool:
        """Whether the whole batch's results can stand for a micro-batch's own."""
        memory, is_written = self._walk.graph.aliases.memory, self._walk.is_written
        return not any(
            self._has_batch(value) or (is_written(value) and memory(value) in self._batched)
            for value in node.makes
        )

    def _handle(self, node: Node, is_backward: bool) -> Handling:
        if node.is_guard or node.op == CHECK_STRIDES:
            return Handling(on_part=False)
        walk, call = self._walk, self._walk.call_of(node)
        is_known = node.op.startswith("aten::") or has_rule(node)
        handling = Handling(is_known and not (self._own.reach(node) or call.is_random()))
        states = walk.infer(node)
        if handling.on_whole and self._is_one_for_all(node):
            walk.note(node, dict.fromkeys(states))
            return Handling(on_whole=True, on_part=False)
        if handling.on_whole:
            handling.is_void = all(isinstance(state, Mixed) for state in states.values())
        else:
            self._own.add(node)
            if not states and (fault := walk.fault_in(node)) and not self._checks.is_safe(node):
                raise _refuse(f"{fault}, which {described(node)} then tests")
        if is_backward and "backward" in node.op and not has_rule(node):
            states = self._by_calculus(node, states)
        self._follow_sums(node, states, is_backward)
        for value, state in states.items():
            if isinstance(state, Mixed) and state.node is node and not self._has_batch(value):
                if state.cause == Cause.ADDS or (is_backward and state.cause == Cause.SCATTERS):
                    handling.sums.append(value)
                elif state.cause == Cause.AVERAGES and not is_backward:
                    handling.means.append(value)
            elif isinstance(state, Rows) and self._is_gradient_of_mean(node):
                handling.shares.append(value)
        for value in handling.sums + handling.means:
            (self._terms if is_backward else self._estimates).add_value(value)
            states[value], handling.is_void = None, False
        walk.note(node, states)
        return handling

    @staticmethod
    def _is_gradient_of_mean(node: Node) -> bool:
        """Cross-entropy's is given its divisor. The others count their own elements."""
        given = node.arguments
        is_mean = given.get("reduction") == MEAN and "total_weight" not in given
        return is_mean and "backward" in node.op

    def _by_calculus(self, node: Node, states: dict[Value, State]) -> dict[Value, State]:
        """If an op keeps rows apart, its gradient does too, and adds them up for its weights."""
        read = [self._walk.settled(value) for value in node.reads]
        is_torchs = node.op.startswith(("aten::", "fatwood::"))
        if not is_torchs or any(isinstance(state, Mixed) for state in read):
            return states
        summed = Mixed(node, Cause.ADDS) if any(read) else None
        return {value: self._walk.by_shape(value, node, ANY) or summed for value in states}

    def _follow_sums(self, node: Node, states: dict[Value, State], is_backward: bool) -> None:
        call = self._walk.call_of(node)
        has_rows = any(isinstance(self._walk.state(v), Rows) for v in node.reads)
        has_rows |= any(map(self._has_batch, states))
        if self._estimates.reach(node) and is_backward:
            self.needs_totals = True
        elif self._estimates.reach(node):
            self.needs_totals |= not affine.is_affine(node, call, self._estimates)
            self._estimates.add(node)
            if has_rows:
                _blame(node, states, Cause.SPREADS)
        if self._terms.reach(node):
            is_torchs = node.op.startswith("aten::") and "backward" in node.name
            if has_rows or not (is_torchs or affine.is_affine(node, call, self._terms)):
                _blame(node, states, Cause.SPREADS if has_rows else Cause.BENDS)
            self.averages_gradients |= not affine.is_linear(node, call, self._terms)
            self._terms.add(node)
