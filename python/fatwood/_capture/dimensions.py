"""The symbols for the inputs' sizes, and what a trace has made of them."""

from typing import Any

import sympy

from fatwood._capture import sizes
from fatwood._capture.errors import CaptureError
from fatwood._capture.examples import Input, Size
from fatwood._capture.symbolic import expression
from fatwood._capture.tracer import Tracer
from fatwood._graph import Graph


class Dimensions:
    """A batch of 0 or 1 is traced as 2 in the first `small` inputs, and is fixed in the others."""

    def __init__(self, tracer: Tracer, small: int) -> None:
        self.warnings: list[str] = []
        self._tracer = tracer
        self._small = small
        self._roots: dict[str, tuple[Any, int]] = {}
        self._names: dict[Any, str] = {}
        self._varying: list[tuple[Input, int, Size, Any]] = []
        self._declared: list[sizes.Guard] = []

    def shape_of(self, given: Input, position: int) -> list[Any]:
        shape = list(given.example.shape)
        for index, size in given.sizes.items():
            if shape[index] >= 2 or (position < self._small and index == 0) or size.required:
                shape[index] = self._vary(size, shape[index], given.name)
            self._varying.append((given, index, size, expression(shape[index])))
        return shape

    def batch(self) -> Any:
        """The symbol for dimension 0 of the inputs, if there is just one and it may be 1."""
        firsts = [x for _, axis, size, x in self._varying if axis == 0 and size.low < 2]
        found = {self._tracer.solve(size) for size in firsts if isinstance(size, sympy.Symbol)}
        return found.pop() if len(found) == 1 and next(iter(found)).is_Symbol else None

    def _vary(self, size: Size, example: int, name: str) -> Any:
        root, remainder = divmod(example - size.shift, size.scale)
        if size.root is None:
            symbol = self._tracer.stand_ins.symbol(max(example, 2))
        else:
            if size.root not in self._roots:
                self._roots[size.root] = (self._tracer.stand_ins.symbol(max(root, 2)), root)
                self._names[expression(self._roots[size.root][0])] = size.root
            if remainder or self._roots[size.root][1] != root:
                raise ValueError(
                    f"`{name}` has a size of {example}, which does not fit the Dim `{size.root}` "
                    f"at {self._roots[size.root][1]}. Make the examples agree."
                )
            symbol = self._roots[size.root][0] * size.scale + size.shift
        if size.low:
            self._declared.append((sympy.Ge(expression(symbol), size.low), "dynamic_shapes"))
        if size.high is not None:
            self._declared.append((sympy.Le(expression(symbol), size.high), "dynamic_shapes"))
        return symbol

    def _solutions(self) -> dict[Any, Any]:
        """Each symbol in terms of those that stand alone in the inputs' shapes."""
        symbols = [s for *_, size in self._varying for s in getattr(size, "free_symbols", ())]
        solved = {symbol: self._tracer.solve(symbol) for symbol in symbols}
        shapes = [sympy.sympify(size).xreplace(solved) for *_, size in self._varying]
        for shape in shapes:
            for root in [] if shape.is_Symbol else shape.free_symbols - set(shapes):
                # Only a multiple of it is a size, as with 2 * Dim("half").
                own = sympy.Symbol(f"{root}'", integer=True)
                scale, shift = shape.coeff(root), shape.subs(root, 0)
                if all(own not in each.free_symbols for each in solved.values()):
                    self._declared.append((sympy.Eq((own - shift) % scale, 0), "dynamic_shapes"))
                    change = {root: (own - shift) / scale}
                    solved = {key: each.xreplace(change) for key, each in solved.items()}
        return solved

    def settle(self, traced_graph: Graph) -> tuple[Graph, bool]:
        """The graph with its guards and its symbols' names, and whether it takes the examples."""
        solved = self._solutions()
        guards = [(each.xreplace(solved), s) for each, s in self._declared + self._tracer.guards()]
        guards = [guard for guard in guards if guard[0] != sympy.true]
        examples: dict[Any, Any] = {}
        fits = True
        for given, index, size, traced in self._varying:
            final, example = sympy.sympify(traced).xreplace(solved), given.example.shape[index]
            if final.is_Number:
                self._report_fixed(given, index, size, traced)
            if final.is_Number or final.is_Symbol:
                fits &= examples.setdefault(final, final if final.is_Number else example) == example
        fits &= all(condition.subs(examples) != sympy.false for condition, _ in guards)

        guarded = sizes.with_guards(traced_graph, guards, solved)
        return sizes.Encoder(solved, self._names).graph(guarded), fits

    def _report_fixed(self, given: Input, index: int, size: Size, traced: Any) -> None:
        symbols: set[Any] = getattr(traced, "free_symbols", set())
        equalities = (
            s for c, s in self._tracer.guards() if c.is_Equality and c.free_symbols & symbols
        )
        source = next(equalities, "")
        text = (
            f"The model fixes dimension {index} of `{given.name}` at {given.example.shape[index]}"
            f"{f' ({source})' if source else ''}, as len(), int() and a loop over it do."
        )
        if size.required:
            raise CaptureError(f"{text} Use its `shape` there, or leave it out of dynamic_shapes.")
        if size.expected:
            self.warnings.append(f"{text} If that is meant, give dynamic_shapes without it.")
