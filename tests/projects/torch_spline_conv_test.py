"""torch-spline-conv's native operators against plain torch."""

import importlib

import torch

importlib.import_module("torch_spline_conv")
operators = torch.ops.torch_spline_conv


def test_a_linear_basis_interpolates():
    torch.manual_seed(0)
    pseudo = torch.rand(50, 1, dtype=torch.float64)
    is_open = torch.tensor([1], dtype=torch.uint8)
    basis, index = operators.spline_basis(pseudo, torch.tensor([5]), is_open, 1)
    position = pseudo * 4
    torch.testing.assert_close(basis, torch.cat([1 - position.frac(), position.frac()], 1))
    assert torch.equal(index, position.long() + torch.tensor([0, 1]))


def test_weighting_and_its_gradients():
    torch.manual_seed(0)
    shapes = [(30, 4), (7, 4, 3), (30, 2)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    features, weight, basis = inputs
    index = torch.randint(7, (30, 2))
    result = operators.spline_weighting(features, weight, basis, index)
    expected = torch.einsum("ei,esio,es->eo", features, weight[index], basis)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs) for x in (result, expected)))
