"""torch-scatter's native operators against plain torch."""

import pytest
import torch
import torch_scatter

REDUCTIONS = {"sum": "sum", "mean": "mean", "min": "amin", "max": "amax"}
GROUPS = 12


def sample(seed):
    torch.manual_seed(seed)
    source = torch.randn(200, 5, dtype=torch.float64, requires_grad=True)
    return source, torch.randint(GROUPS - 1, (200,)).sort().values


def check(operator, compute, source, index, reduction):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = compute()
    assert f"torch_scatter::{operator}" in {event.name for event in profile.events()}
    expected = source.new_zeros(GROUPS, 5).scatter_reduce(
        0, index.unsqueeze(1).expand_as(source), source, REDUCTIONS[reduction], include_self=False
    )
    torch.testing.assert_close(result, expected)
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(each, source, weights) for each in (result, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_scatter(reduction):
    source, index = sample(0)

    def compute():
        return torch_scatter.scatter(source, index, 0, dim_size=GROUPS, reduce=reduction)

    check(f"scatter_{reduction}", compute, source, index, reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_segment_coo(reduction):
    source, index = sample(1)

    def compute():
        return torch_scatter.segment_coo(source, index, dim_size=GROUPS, reduce=reduction)

    check(f"segment_{reduction}_coo", compute, source, index, reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_segment_csr(reduction):
    source, index = sample(2)
    starts = torch.searchsorted(index, torch.arange(GROUPS + 1))

    def compute():
        return torch_scatter.segment_csr(source, starts, reduce=reduction)

    check(f"segment_{reduction}_csr", compute, source, index, reduction)
