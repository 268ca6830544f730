"""Prints, as JSON, the least time that each operator in the given libraries takes."""

import json
import sys
import timeit
from collections.abc import Callable

import torch

Work = dict[str, Callable[[], object]]


def torch_scatter() -> Work:
    ops = torch.ops.torch_scatter
    source = torch.randn(100_000, 32)
    index = torch.randint(5000, (100_000,)).sort().values
    starts = torch.searchsorted(index, torch.arange(5001))
    small = torch.randn(8, 4, requires_grad=True)
    small_starts = torch.tensor([0, 3, 8])
    return {
        "scatter_sum": lambda: ops.scatter_sum(source, index, 0, None, 5000),
        "scatter_max": lambda: ops.scatter_max(source, index, 0, None, 5000),
        "segment_mean_coo": lambda: ops.segment_mean_coo(source, index, None, 5000),
        "segment_sum_csr": lambda: ops.segment_sum_csr(source, starts, None),
        "segment_max_csr": lambda: ops.segment_max_csr(source, starts, None),
        "gather_csr": lambda: ops.gather_csr(source[:5000], starts, None),
        "tiny segment_sum_csr and backward": lambda: [
            ops.segment_sum_csr(small, small_starts, None).sum().backward() for _ in range(100)
        ],
    }


def torch_spline_conv() -> Work:
    ops = torch.ops.torch_spline_conv
    pseudo, sizes = torch.rand(50_000, 2), torch.tensor([5, 5])
    is_open = torch.ones(2, dtype=torch.uint8)
    features = torch.randn(5000, 16, requires_grad=True)
    weight = torch.randn(25, 16, 16, requires_grad=True)
    basis, index = ops.spline_basis(pseudo[:5000], sizes, is_open, 1)
    return {
        "spline_basis": lambda: ops.spline_basis(pseudo, sizes, is_open, 2),
        "spline_weighting": lambda: ops.spline_weighting(features, weight, basis, index),
        "spline_weighting and backward": lambda: (
            ops.spline_weighting(features, weight, basis, index).sum().backward()
        ),
    }


def main() -> None:
    project, *libraries = sys.argv[1:]
    for library in libraries:
        torch.ops.load_library(library)
    torch.manual_seed(0)
    work = {"torch_scatter": torch_scatter, "torch_spline_conv": torch_spline_conv}[project]()
    times = {name: min(timeit.repeat(call, number=1, repeat=20)) for name, call in work.items()}
    print(json.dumps(times))


if __name__ == "__main__":
    main()
