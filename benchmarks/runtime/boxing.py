"""Changes of layout on 4 gloo ranks, beside DTensor's."""

import torch
from torch.distributed.tensor import DTensor

from benchmarks.runtime.ranks import on_ranks, together
from benchmarks.runtime.timing import print_table
from fatwood import distributed as fd
from fatwood.distributed.sbp import Sbp, broadcast, partial_sum, split

LINE, SQUARE = fd.placement("cpu", range(4)), fd.placement("cpu", [[0, 1], [2, 3]])
CASES = [
    (2048, LINE, [split(0)], [split(1)]),
    (2048, LINE, [split(1)], [split(0)]),
    (64, LINE, [split(0)], [split(1)]),
    (2048, LINE, [split(0)], [broadcast]),
    (2048, LINE, [partial_sum], [split(0)]),
    (2048, LINE, [partial_sum], [broadcast]),
    (2048, SQUARE, [split(0), split(1)], [split(1), split(0)]),
    (2048, SQUARE, [partial_sum, split(0)], [split(0), broadcast]),
]


def compare(side: int, placement: fd.placement, source: list[Sbp], target: list[Sbp]) -> list[str]:
    whole = fd.to_global(torch.randn(side, side), placement, [broadcast] * len(source))
    ours = whole.to_global(sbp=source)
    theirs: DTensor = ours.to_dtensor()
    wanted = whole.to_global(sbp=target).to_dtensor()

    def box() -> torch.Tensor:
        return ours.to_global(sbp=target).to_local()

    def redistribute() -> torch.Tensor:
        return theirs.redistribute(placements=wanted.placements).to_local()

    torch.testing.assert_close(box(), redistribute())
    own, peers = together([box, redistribute], calls=4 if side > 64 else 40)
    change = " to ".join(", ".join(map(str, each)) for each in (source, target))
    times = (f"{each * 1e3:.3g} ms" for each in (own, peers))
    return [change, f"{side}²", *times, f"**{peers / own:.2f}**"]


def measure() -> None:
    rows = [compare(*each) for each in CASES]
    if fd.rank() == 0:
        print_table(["Change", "float32s", "Fatwood", "DTensor", "Times faster"], rows)


if __name__ == "__main__":
    on_ranks(4, measure)
