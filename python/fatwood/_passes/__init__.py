"""The passes over a captured graph. Each is a function from a graph to a new one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from fatwood import _C
from fatwood._graph import Graph, file
from fatwood._passes import (
    batch_norms,
    constants,
    copies,
    cross_entropy,
    dead_code,
    dropout,
    duplicates,
    epilogues,
    fusion,
    joins,
    memory,
    rms_norms,
    rotations,
    shared_heads,
)
from fatwood._passes.quantization import integers
from fatwood._passes.storage import Storage


def _fuse(graph: Graph) -> Graph:
    graph = fusion.loosen(graph)
    layered = shared_heads.share(rotations.rewrite(rms_norms.join(graph)))
    if graph.kind == "inference":
        layered = copies.join_reshapes(layered)
    if layered.nodes != graph.nodes:
        graph = dead_code.remove(layered)
    return epilogues.hoist(fusion.fuse(graph))


_IN_ORDER: dict[str, Callable[[Graph], Graph]] = {
    "fold_constants": constants.fold,
    "fold_batch_norms": batch_norms.fold,
    "merge_duplicates": duplicates.merge,
    "join_products": joins.join,
    "remove_dead_code": dead_code.remove,
    "join_cross_entropy": cross_entropy.join,
    "pack_integers": integers.pack,
    "fuse_dropout": dropout.fuse,
    "fuse": _fuse,
}


@dataclass(frozen=True, kw_only=True)
class Passes:
    """What is done to a captured model, in this order. docs/optimization.md describes each.

    `print_after` names passes after which the program is printed, or "capture".
    """

    fold_constants: bool = True
    fold_batch_norms: bool = True
    merge_duplicates: bool = True
    join_products: bool = True
    remove_dead_code: bool = True
    join_cross_entropy: bool = True
    pack_integers: bool = True
    fuse_dropout: bool = True
    fuse: bool = True
    recompute: bool = True
    direct_kernels: bool = True
    print_after: Collection[str] = ()

    def __post_init__(self) -> None:
        if not self.fuse:
            object.__setattr__(self, "fuse_dropout", False)
        if isinstance(self.print_after, str):
            object.__setattr__(self, "print_after", (self.print_after,))
        known = ["capture", *_IN_ORDER, "recompute"]
        for name in set(self.print_after).difference(known):
            raise ValueError(f"print_after has {name!r}. It can have {known}.")


def optimize(graph: Graph, passes: Passes, storage: Storage | None = None) -> Graph:
    for name in ("capture", *_IN_ORDER):
        if storage and name == "pack_integers":
            graph = storage.apply(graph)
        if getattr(passes, name, False):
            graph = _IN_ORDER[name](graph)
        if name in passes.print_after:
            print(f"After {name}: {_C.show_graph(file.write(graph))}")
    return graph.with_settings(direct=passes.direct_kernels, inputs_may_overlap=True)


def fit_memory(graph: Graph, passes: Passes, step: memory.Step) -> Graph:
    """Comes after the others, for training artifacts."""
    graph = memory.fit(graph, step, passes.recompute)
    if "recompute" in passes.print_after:
        print(f"After recompute: {_C.show_graph(file.write(graph))}")
    return graph
