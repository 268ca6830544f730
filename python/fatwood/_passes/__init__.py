"""The passes over a captured graph. Each is a function from a graph to a new one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from fatwood import _C
from fatwood._graph import Graph, file
from fatwood._passes import constants, dead_code, dropout, duplicates, fusion

_IN_ORDER: dict[str, Callable[[Graph], Graph]] = {
    "fold_constants": constants.fold,
    "merge_duplicates": duplicates.merge,
    "remove_dead_code": dead_code.remove,
    "fuse_dropout": dropout.fuse,
    "fuse": fusion.fuse,
}


@dataclass(frozen=True, kw_only=True)
class Passes:
    """What is done to a captured model, in this order. docs/optimization.md describes each.

    `print_after` names passes after which the program is printed, or "capture".
    """

    fold_constants: bool = True
    merge_duplicates: bool = True
    remove_dead_code: bool = True
    fuse_dropout: bool = True
    fuse: bool = True
    direct_kernels: bool = True
    print_after: Collection[str] = ()

    def __post_init__(self) -> None:
        if not self.fuse:
            object.__setattr__(self, "fuse_dropout", False)
        if isinstance(self.print_after, str):
            object.__setattr__(self, "print_after", (self.print_after,))
        for name in set(self.print_after) - {"capture", *_IN_ORDER}:
            raise ValueError(f"print_after has {name!r}. It can have {['capture', *_IN_ORDER]}.")


def optimize(graph: Graph, passes: Passes) -> Graph:
    for name in ("capture", *_IN_ORDER):
        if getattr(passes, name, False):
            graph = _IN_ORDER[name](graph)
        if name in passes.print_after:
            print(f"After {name}: {_C.show_graph(file.write(graph))}")
    return graph.with_settings(direct=passes.direct_kernels, inputs_may_overlap=True)
