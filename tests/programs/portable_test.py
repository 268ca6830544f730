"""`portable=True` leaves only the core's ops, and they compute what eager torch does."""

import copy
import re

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.nn.utils import parametrizations, rnn

import fatwood
from fatwood import _C
from fatwood._cli.main import main
from fatwood._graph import file
from fatwood._internals import decompositions
from fatwood.training import artifacts
from tests.models import Function
from tests.training import runs

ANY_ROWS = ({0: Dim.DYNAMIC},)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def portable_nodes(stored):
    graphs = list(map(file.graph_of, stored.graphs()))
    nodes = [node for graph in graphs for node in graph.nodes if not node.is_guard]
    assert all(graph.settings["portable"] for graph in graphs)
    assert {node.op for node in nodes} <= _C.core_kernels().keys()
    assert not stored.why_not_portable()
    return nodes


def nodes_in(path, kind):
    return portable_nodes(_C.load_program(bytes(path), kind))


def export(function, example, dynamic_shapes=None):
    model = function if isinstance(function, nn.Module) else Function(function)
    program = fatwood.export(model, (example,), dynamic_shapes, portable=True)
    portable_nodes(program._native.stored())
    return program


def check_gradients(folder, model, example, *others, **options):
    """Those of the input and of every parameter, and the outputs."""
    model = model if isinstance(model, nn.Module) else Function(model)
    options |= {"loss": artifacts.LossType.External, "optimizer": None, "portable": True}
    trained = ["x", *dict(model.named_parameters())]
    run = runs.start(folder, model, example, requires_grad=trained, **options)
    for x in (example, *others):
        model.zero_grad()
        run.module.lazy_reset_grad()
        expected = model(leaf := x.clone().requires_grad_())
        expected.backward(seed := torch.randn_like(expected))
        torch.testing.assert_close(run.module(x), expected.detach())
        run.module.backward(seed)
        torch.testing.assert_close(run.module.input_gradients()["x"], leaf.grad)
        run.assert_gradients(model)
    return nodes_in(folder / "training_model.fw", "training")


LACKING = {
    "glu": functional.glu,
    "hardshrink": functional.hardshrink,
    "huber_loss": lambda x: functional.huber_loss(x, x.flip(1) * 2),
    "logsumexp": lambda x: x.logsumexp(1),
    "_cdist_forward": lambda x: torch.cdist(x, x * 2 + 1, 1.5),
    "pixel_shuffle": lambda x: functional.pixel_shuffle(x.repeat(1, 2).view(-1, 4, 1, 3), 2),
    "im2col": lambda x: functional.unfold(x.view(-1, 1, 2, 3), 2),
}


@pytest.mark.parametrize("op", LACKING)
def test_an_op_that_the_core_lacks_is_decomposed_with_its_gradient(op, tmp_path):
    assert f"aten::{op}" not in _C.core_kernels()
    assert f"aten::{op}(" in str(fatwood.export(Function(LACKING[op]), torch.randn(3, 6)))
    inputs = [torch.randn(rows, 6) for rows in (3, 5, 1)]
    check_gradients(tmp_path, LACKING[op], *inputs)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = parametrizations.weight_norm(nn.Linear(6, 4))

    def forward(self, x):
        return self.layer(x)


def test_a_derived_gradient_keeps_the_models_line(tmp_path):
    nodes = check_gradients(tmp_path, Normalised(), torch.randn(3, 6))
    line = Normalised.forward.__code__.co_firstlineno + 1
    assert {node.source for node in nodes} == {f"portable_test.py:{line}"}


def in_place(x):
    x[:, 1:].sinc_()
    return x * 2


def with_out(x):
    result = torch.zeros(x.size(0), 2, dtype=torch.float64)
    torch.logsumexp(x.double(), 1, out=result[:, 1])
    return result


def changes_what_might_be_a_view(x):
    """With a factor of 1, the decomposition only reshapes."""
    return functional.pixel_shuffle(x.view(-1, 1, 2, 3), 1).add_(1)


def relies_on_a_layout(x):
    return torch.sinc(x.t()).t().view(-1).add_(1)


@pytest.mark.parametrize(
    "function", [in_place, with_out, changes_what_might_be_a_view, relies_on_a_layout]
)
def test_writes_reach_the_same_memory(function):
    program = export(function, torch.randn(3, 6), ANY_ROWS)
    ours = torch.randn(5, 6)
    theirs = ours.clone()
    torch.testing.assert_close((program(ours), ours), (function(theirs), theirs))


def test_a_branch_on_a_size_is_guarded(monkeypatch):
    """Tracing takes no size to be 1, which holds for ops and not for their decompositions."""
    source = "def sinc(x): return x if x.size(0) == 1 else x + 1"
    exec(compile(source, torch._refs.__file__, "exec"), scope := {})
    monkeypatch.setitem(decompositions.TABLE, torch.ops.aten.sinc.default, scope["sinc"])
    program = export(torch.sinc, torch.zeros(3), ANY_ROWS)
    assert program(torch.zeros(2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match="holds only for"):
        program(torch.zeros(1))


@pytest.mark.parametrize("change", [lambda x: x, lambda x: x.unsqueeze(0)])
def test_a_decomposition_that_never_ends_is_a_refusal(change, monkeypatch):
    endless = lambda x: torch.sinc(change(x))  # noqa: E731
    monkeypatch.setitem(decompositions.TABLE, torch.ops.aten.sinc.default, endless)
    with pytest.raises(fatwood.CaptureError, match=r"no kernel for `?aten::sinc"):
        export(torch.sinc, torch.zeros(3))


def test_a_grouped_product_with_an_empty_group(tmp_path):
    """Its gradients are the op's other forms."""
    experts = nn.Parameter(torch.randint(-2, 3, (3, 8, 8)).bfloat16())
    model = Function(lambda x: functional.grouped_mm(x, model.experts, offs=model.ends))
    model.experts, model.ends = experts, nn.Buffer(torch.tensor([8, 8, 24], dtype=torch.int32))
    check_gradients(
        tmp_path, model, torch.randint(-2, 3, (24, 8)).bfloat16(), dynamic_shapes=(None,)
    )


def test_a_histogram():
    x = torch.cat([torch.randn(50), torch.tensor([-1.0, 1.0])])
    function = lambda x: (x.histc(4, -1, 1), x.histc(5), x[:1].histc(3), x[:0].histc(2))  # noqa: E731
    torch.testing.assert_close(export(function, x)(x), function(x))


def test_searches_take_any_sizes():
    def function(x):
        bounds, counts = x[:, 1:].sort().values, x[:, 0].long()
        return (
            torch.searchsorted(bounds, x),
            torch.searchsorted(bounds, x, side="right", out_int32=True),
            torch.bucketize(x, x[:, 0].sort().values),
            x.repeat_interleave(counts, 0),
        )

    program = export(function, torch.ones(3, 6), ANY_ROWS)
    for rows in (1, 7):
        x = torch.randint(4, (rows, 6)).float()
        torch.testing.assert_close(program(x), function(x))


def test_multinomial_follows_its_weights():
    weights = torch.tensor([0.0, 1, 0, 3, 4, 0])
    program = export(
        lambda x: (x[0].multinomial(4000, True), x.multinomial(3)), weights.expand(4000, 6)
    )
    repeating, distinct = program(weights.expand(4000, 6))
    assert (distinct.sort().values == torch.tensor([1, 3, 4])).all()
    for draws in (repeating, distinct[:, 0]):
        shares = draws.bincount(minlength=6) / 4000
        torch.testing.assert_close(shares, weights / 8, atol=0.04, rtol=0)
    with pytest.raises(RuntimeError, match="weights of multinomial"):
        program(-weights.expand(4000, 6))


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        output, last = self.layer(x)
        return output.sum(1) + last[-1].sum()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"proj_size": 2, "bias": False}),
        (nn.LSTM, {}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"num_layers": 2, "nonlinearity": "relu"}),
    ],
)
def test_a_recurrent_layer_is_unrolled(kind, options, tmp_path):
    model = Recurrent(kind(3, 4, batch_first=True, **options))
    check_gradients(tmp_path, model, torch.randn(3, 2, 3), torch.randn(1, 2, 3))


def test_an_op_on_constants_needs_no_kernel():
    function = lambda x: x * torch.linalg.det(torch.tensor([[2.0, 1], [1, 3]]))  # noqa: E731
    x = torch.randn(3, 2)
    torch.testing.assert_close(export(function, x)(x), function(x))


def test_a_type_that_a_kernel_lacks_is_decomposed(tmp_path):
    attend = lambda x: functional.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True)  # noqa: E731
    check_gradients(
        tmp_path, attend, torch.randn(2, 2, 3, 4, dtype=torch.float64), dynamic_shapes=(None,)
    )


@pytest.mark.parametrize(
    ("settings", "torchs"),
    [
        (artifacts.AdamW(max_grad_norm=0.1), runs.adamw),
        (artifacts.SGD(lr=0.1, momentum=0.9, max_grad_norm=0.1), None),
    ],
)
def test_each_program_of_a_training_run_is_portable(settings, torchs, tmp_path, capsys):
    model = nn.Sequential(nn.Linear(6, 8), nn.GLU(), nn.PReLU(), nn.Linear(4, 3))
    run = runs.start(tmp_path, model, torch.randn(4, 6), optimizer=settings, portable=True)
    trained = runs.follow(
        run,
        copy.deepcopy(model),
        torchs or (lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9)),
        [(torch.randn(rows, 6), torch.randint(3, (rows,))) for rows in (4, 7, 1)],
        before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
    )
    run.module.export_model_for_inferencing(tmp_path / "served_model.fw")
    assert nodes_in(tmp_path / "served_model.fw", "inference")
    for name, kind in {
        "training": "training",
        "optimizer": "optimizer",
        "eval": "evaluation",
    }.items():
        assert main(["inspect", str(tmp_path / f"{name}_model.fw")]) == 0
        assert f"kind: {kind}\nportable: True\n" in capsys.readouterr().out
        assert nodes_in(tmp_path / f"{name}_model.fw", kind)
    x = torch.randn(2, 6)
    torch.testing.assert_close(fatwood.load(tmp_path / "served_model.fw")(x), trained(x).detach())


def takes_a_determinant(x):
    return torch.linalg.det(x)


def on_the_rarer_branch(x):
    return torch.linalg.det(x) if x.isnan().any() else x[0, 0] * 2


@pytest.mark.parametrize("function", [takes_a_determinant, on_the_rarer_branch])
def test_a_refusal_names_the_op_and_the_line(function):
    place = re.escape(f"portable_test.py:{function.__code__.co_firstlineno + 1}")
    with pytest.raises(fatwood.CaptureError, match=f"aten::_linalg_det.*{place}.*other ops"):
        export(function, torch.randn(3, 3))


def ctc(x):
    return functional.ctc_loss(x, torch.ones(2, 1, dtype=torch.int64), [4, 4], [1, 1])


class Packed(Recurrent):
    def forward(self, x):
        return self.layer(rnn.pack_padded_sequence(x, (x[0, :, 0] > 0) + 1))[1]


@pytest.mark.parametrize(
    ("model", "sizes", "fix"),
    [
        (Recurrent(nn.GRU(3, 4)), ANY_ROWS, r"self\.layer\(x\)\n.*Leave the length out of"),
        (Packed(nn.GRU(3, 4)), None, "no packed sequence"),
        (ctc, None, "LossType.External"),
        (lambda x: functional.conv1d(x.double(), x.double()), None, "Convert .* to float32"),
        (lambda x: x.to(torch.complex64).abs(), None, "complex64"),
    ],
)
def test_a_refusal_gives_the_fix(model, sizes, fix):
    with pytest.raises(fatwood.CaptureError, match=fix):
        export(model, torch.randn(4, 2, 3), sizes)


def test_a_model_on_cuda_is_refused():
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(3, device="cuda")
    with pytest.raises(fatwood.CaptureError, match="Move the model and its inputs to the CPU"):
        export(torch.relu, x)


def test_a_refusal_writes_no_artifact(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), Function(takes_a_determinant))
    with pytest.raises(fatwood.CaptureError, match="aten::_linalg_det"):
        runs.start(
            tmp_path, model, torch.randn(2, 3, 3), loss=artifacts.LossType.MSELoss, portable=True
        )
    assert not list(tmp_path.iterdir())
