"""Elementwise ops beside eager torch and torch.compile, and matrix products beside BLAS."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import fatwood
from benchmarks.runtime.timing import in_turns, print_table

# The sizes m, k and n, and whether the left and the right factor are transposed.
PRODUCTS = [
    (32, 64, 64, False, True),
    (64, 784, 500, False, True),
    (500, 64, 784, True, False),
    (256, 64, 256, False, True),
    (128, 768, 3072, False, False),
    (768, 128, 3072, True, False),
    (128, 768, 50257, False, True),
    (1024, 1024, 1024, False, False),
]


class Chain(torch.nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (((x * 2 + y).relu() * x - 0.5).sigmoid() + y) * 3


class Product(torch.nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def race(model: torch.nn.Module, inputs: tuple[Tensor, ...], compiles: bool) -> list[float]:
    """The seconds of ours, of eager torch's, and perhaps of torch.compile's."""
    sides: list[Callable[..., Tensor]] = [fatwood.export(model, inputs), model.forward]
    sides += [torch.compile(model.forward)] if compiles else []
    torch.testing.assert_close(sides[0](*inputs), model(*inputs), atol=1e-3, rtol=1e-4)
    return in_turns([partial(side, *inputs) for side in sides])


def matrix_rate() -> float:
    """Operations a second: the better of ours and torch's, on a large product."""
    return 2 * 1024**3 / min(race(Product(), (torch.randn(1024, 1024),) * 2, False))


def main() -> None:
    torch.set_num_threads(2)
    ours, *peers = race(Chain(), (torch.randn(16_000_000), torch.randn(16_000_000)), True)
    cells = [f"{ours * 1e3:.1f} ms", *(f"{t * 1e3:.1f} ms (**{t / ours:.2f}**)" for t in peers)]
    print_table(
        ["Time (times ours)", "Fatwood", "Eager", "torch.compile"],
        [["8 ops on 16 million floats", *cells]],
    )

    rows = []
    for m, k, n, left, right in PRODUCTS:
        a = torch.randn(k, m).t() if left else torch.randn(m, k)
        b = torch.randn(n, k).t() if right else torch.randn(k, n)
        rates = [f"{2 * m * n * k / each / 1e9:.0f}" for each in race(Product(), (a, b), False)]
        rows.append([f"{m} x {k}{'ᵀ' * left} by {k} x {n}{'ᵀ' * right}", *rates])
    print_table(["GFLOP/s, called from Python", "Fatwood", "torch.mm"], rows)


if __name__ == "__main__":
    main()
