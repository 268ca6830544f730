"""A file of bindings takes torch's glue from the object that is compiled once."""

import pytest
import torch

from tests.rules.extensions import custom_function


@pytest.mark.parametrize("cube", [custom_function.cube, torch.ops.custom_function.cube])
def test_values_gradients_and_errors(cube):
    x = torch.randn(4, dtype=torch.double, requires_grad=True)
    torch.testing.assert_close(cube(x, 2.0), 2 * x**3)
    assert torch.autograd.gradcheck(cube, (x, 2.0))
    with pytest.raises(RuntimeError, match="the scale is 0"):
        cube(x, 0.0)


def test_compiled_autograd_traces_it():
    x = torch.randn(4, requires_grad=True)
    graphs = []
    with torch._dynamo.compiled_autograd._enable(lambda graph: graphs.append(graph) or graph):
        custom_function.cube(x, 2.0).sum().backward()
    assert len(graphs) == 1
    torch.testing.assert_close(x.grad, 6 * x.detach() ** 2)
