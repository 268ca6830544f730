"""A plan turns fused ops back into torch's. That must change no result."""

import pytest
import torch
from torch.export import Dim

import fatwood
from fatwood import _C
from fatwood._graph import file
from fatwood._passes.unfusion import unfuse
from ops.formulas import FORMULAS
from tests.optimization import graphs


def unfused(program):
    graph = unfuse(file.graph_of(program._native.stored()))
    assert all(node.is_guard or node.op.startswith("aten::") for node in graph.nodes)
    return graph, _C.Session(file.assemble(graph), "cpu", False)


@pytest.mark.parametrize("formula", [f for f in FORMULAS if f.ops != "-"], ids=lambda f: f.name)
def test_a_formula_becomes_its_op_again(formula):
    torch.manual_seed(0)
    names = [name for name in formula.operands.split() if name not in graphs.NUMBERS]
    for dtype in (torch.float32, torch.bfloat16):
        tensors = [torch.randn(50).to(dtype) for _ in names]
        pairs = zip(names, tensors, strict=True)
        tensors = [x > 0 if name in ("mask", "condition") else x for name, x in pairs]
        model = graphs.FormulaCall(formula)
        graph, program = unfused(fatwood.export(model, (tensors,)))
        assert len(graph.nodes) == 1 or (formula.compares and dtype == torch.bfloat16)
        (result,) = program.run(tensors)
        torch.testing.assert_close(result, model(tensors), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_of_mixed_types_agree_with_eager_torch_to_the_last_bit(seed):
    torch.manual_seed(seed)
    model, inputs = graphs.Chain(seed, graphs.EXACT), graphs.exact_inputs(seed, 5)
    _, program = unfused(fatwood.export(model, tuple(inputs), [{0: Dim("batch")}, None, None]))
    ours = program.run([x.clone() for x in inputs])
    torch.testing.assert_close(ours, list(model(*inputs)), rtol=0, atol=0, equal_nan=True)


def test_a_size_is_rounded_before_it_is_compared():
    model, x = graphs.Call(lambda x: x < x.shape[0]), torch.full([257], 256, dtype=torch.bfloat16)
    _, program = unfused(fatwood.export(model, x, [{0: Dim("n")}]))
    assert torch.equal(*program.run([x]), model(x))
