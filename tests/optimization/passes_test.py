"""Each pass, with the program before and after it."""

import re
import textwrap

import pytest
import torch
from torch import nn
from torch.nn import functional

import fatwood
from fatwood._graph import Builder
from fatwood._passes import constants
from tests.models import Function

NAMES = ["fold_constants", "merge_duplicates", "remove_dead_code", "fuse"]


def nodes_of(text):
    """Without types, sources and options."""
    lines = re.findall(r"^  (?:%\S+:|\[|aten|fatwood).*", text, re.MULTILINE)
    return [
        re.sub(r": \w+\[.*?\]|  #.*|, (dtype|device|pin_memory)=\w+", "", each).strip()
        for each in lines
    ]


@pytest.fixture
def check(capsys):
    def check(name, function, before, after):
        passes = fatwood.Passes(
            **{each: each == name for each in NAMES}, print_after=["capture", name]
        )
        x = torch.randn(2, 3)
        program = fatwood.export(Function(function), x, passes=passes)
        printed = capsys.readouterr().out.split("After ")[1:]
        expected = [
            textwrap.dedent(each).strip().splitlines() for each in (before, after or before)
        ]
        assert list(map(nodes_of, printed)) == expected
        torch.testing.assert_close(program(x.clone()), function(x))

    return check


def test_constants_are_folded(check):
    before = """
        %0 = aten::arange(3)
        %1 = aten::exp(%0)
        %2 = aten::mul.Tensor(%x, %1)
    """
    after = "%0 = aten::mul.Tensor(%x, %constant/2.folded)"
    check("fold_constants", lambda x: x * torch.arange(3).exp(), before, after)


def test_a_constant_that_is_changed_or_returned_is_made_each_time(check):
    before = """
        %0 = aten::zeros([2, 3])
        aten::add_.Tensor(%0, %x)
        %1 = aten::neg(%0)
        %2 = aten::ones([1])
    """
    check("fold_constants", lambda x: (-torch.zeros(2, 3).add_(x), torch.ones(1)), before, None)


def test_duplicates_are_merged(check):
    before = """
        %0 = aten::sin(%x)
        %1 = aten::sin(%x)
        %2 = aten::mul.Tensor(%0, %1)
    """
    after = """
        %0 = aten::sin(%x)
        %1 = aten::mul.Tensor(%0, %0)
    """
    check("merge_duplicates", lambda x: x.sin() * x.sin(), before, after)


def test_a_write_keeps_duplicates_apart(check):
    before = """
        %0 = aten::sin(%x)
        aten::neg_(%x)
        %1 = aten::sin(%x)
        %2 = aten::sub.Tensor(%0, %1)
    """
    check("merge_duplicates", lambda x: x.sin() - x.neg_().sin(), before, None)


def test_dead_code_is_removed(check):
    before = """
        %0 = aten::sin(%x)
        aten::neg_(%0)
        aten::neg_(%x)
        %1 = aten::cos(%x)
    """
    after = """
        aten::neg_(%x)
        %0 = aten::cos(%x)
    """
    check("remove_dead_code", lambda x: (x.sin().neg_(), x.neg_().cos())[1], before, after)


def test_a_chain_is_fused_around_another_op(check):
    before = """
        %0 = aten::mul.Tensor(%x, 2)
        %1 = aten::sum.dim_IntList(%x, [0])
        aten::add_.Tensor(%0, %1)
        %2 = aten::neg(%0)
    """
    after = """
        %0 = aten::sum.dim_IntList(%x, [0])
        [%1] = fatwood::fused([%x, %0], [2, 1], "mul(x0, c0); add(v0, x1, c1); neg(v1); float32(v2)")
    """  # noqa: E501
    check("fuse", lambda x: (x * 2).add_(x.sum(0)).neg(), before, after)


def test_a_group_does_not_cross_a_write_to_its_input(check):
    before = """
        %0 = aten::exp(%x)
        aten::neg_(%x)
        %1 = aten::mul.Tensor(%0, %x)
    """
    after = """
        [%0] = fatwood::fused([%x], [], "exp(x0); float32(v0)")
        aten::neg_(%x)
        [%1] = fatwood::fused([%0, %x], [], "mul(x0, x1); float32(v0)")
    """
    check("fuse", lambda x: x.exp() * x.neg_(), before, after)


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_bias_dropout_and_the_residual_are_one_kernel(p):
    bias, x = torch.randn(5), torch.randn(4, 5)
    x[0, 0] = float("inf")
    model = Function(lambda x: x + functional.dropout(functional.gelu(x * 2 + bias).abs(), p))
    program = fatwood.export(model, x)
    assert str(program).count("fatwood::fused") == 1
    results = [(torch.manual_seed(0), each(x))[1][1:] for each in (program, model)]
    torch.testing.assert_close(*results)


def test_a_long_chain_is_cut_at_the_limits():
    model, x = (
        nn.Sequential(*(Function(lambda x, i=i: (x + i).tanh()) for i in range(50))),
        torch.randn(3),
    )
    program = fatwood.export(model, x.half())
    assert str(program).count("fatwood::fused") == 7
    torch.testing.assert_close(program(x.half()), model(x.half()))


def test_an_unknown_pass():
    with pytest.raises(ValueError, match="It can have"):
        fatwood.Passes(print_after="fusion")


def test_folding_again_takes_no_name_that_is_in_use():
    """A plan runs the passes a second time, on values that it has numbered anew."""
    graph = Builder("inference")
    graph.begin_stage("forward")
    weight = graph.add_weight("constant/1.folded", "constant", -torch.ones(2))
    negated, drawn = (graph.value(torch.float32, [2]) for _ in range(2))
    graph.add_node("aten::neg", weight, results=[negated])
    graph.add_node("aten::bernoulli", negated, results=[drawn])
    graph.add_output("y", drawn)
    tensors = constants.fold(graph.build()).tensors
    assert [each.tolist() for each in tensors.values()] == [[-1, -1], [1, 1]]
