"""How a program keeps the weights that are not trained."""

from dataclasses import dataclass, field, replace

from fatwood._graph import Given, Graph
from fatwood._passes.quantization import floats


@dataclass(frozen=True)
class Storage:
    """It is the same for all the graphs of one model.

    Attributes:
        bits: Of the weights that are quantised, if any are to be.
        base: Stands for the frozen weights. If it is given, programs hold those, and an adapter may
            replace the others.
    """

    bits: int | None = None
    base: str = ""
    _cache: floats.Cache = field(default_factory=dict)

    def holds(self, weight: Given) -> bool:
        """Whether a training program has it, in a checkpoint's stead."""
        return bool(self.base) and weight.role == "frozen"

    def apply(self, graph: Graph) -> Graph:
        for weight in graph.weights:
            if graph.aliases.memory(weight.value) in graph.aliases.written:
                self._check_may_change(weight, graph)
        if graph.kind != "inference" and any(map(self.holds, graph.weights)):
            weights = [replace(x, role="constant") if self.holds(x) else x for x in graph.weights]
            graph = replace(graph, weights=weights)
        return floats.quantize(graph, self.bits, self._cache) if self.bits else graph

    def _check_may_change(self, weight: Given, graph: Graph) -> None:
        if "entry" in graph.settings and weight.role in ("parameter", "frozen"):
            raise ValueError(
                f"`{graph.settings['entry']}` changes the parameter `{weight.name}`, which other "
                "entry points take to be fixed. Make it a buffer."
            )
        if graph.kind != "inference" and self.holds(weight):
            raise ValueError(
                f"The model changes `{weight.name}`, which is frozen, and a checkpoint would not "
                "have it. Make it a buffer, or give separate_base=False."
            )
