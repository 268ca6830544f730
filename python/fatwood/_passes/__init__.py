"""The passes over a captured graph. Each is a function from a graph to a new one."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fatwood import _C
from fatwood._passes import constants, duplicates, fusion
from fatwood._passes.analysis import Draft


def _remove_dead_code(draft: Draft) -> Draft:
    return Draft(json.loads(_C.prune_graph(draft.text())), draft.tensors)


_IN_ORDER: dict[str, Callable[[Draft], Draft]] = {
    "fold_constants": constants.fold,
    "merge_duplicates": duplicates.merge,
    "remove_dead_code": _remove_dead_code,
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
    fuse: bool = True
    direct_kernels: bool = True
    print_after: Collection[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.print_after, str):
            object.__setattr__(self, "print_after", (self.print_after,))
        for name in set(self.print_after) - {"capture", *_IN_ORDER}:
            raise ValueError(f"print_after has {name!r}. It can have {['capture', *_IN_ORDER]}.")


def optimize(draft: Draft, passes: Passes) -> Draft:
    for name in ("capture", *_IN_ORDER):
        if getattr(passes, name, False):
            draft = _IN_ORDER[name](draft)
        if name in passes.print_after:
            print(f"After {name}: {_C.show_graph(draft.text())}")
    settings = {
        **draft.json["settings"],
        "direct": passes.direct_kernels,
        "inputs_may_overlap": True,
    }
    return Draft({**draft.json, "settings": settings}, draft.tensors)
