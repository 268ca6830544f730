"""fatwood.export against eager torch."""

import collections
import copy
import dataclasses
import gc
import random
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import fatwood
from tests import models
from tests.devices import on_each_device
from tests.models import Function

BATCH = {0: Dim("batch")}
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    note: str


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


def reloaded(program, tmp_path, device="cpu"):
    program.save(tmp_path / "model.fw")
    return fatwood.load(tmp_path / "model.fw", device)


def agree(program, model, *args, **kwargs):
    with torch.no_grad():
        torch.testing.assert_close(program(*args, **kwargs), model(*args, **kwargs))


MODELS = {
    "mlp": (lambda: models.mlp(8, 16, 4), lambda n: torch.randn(n, 8)),
    "resnet": (lambda: models.resnet18(10), lambda n: torch.randn(n, 3, 32, 32)),
    "lstm": (models.Lstm, lambda n: torch.randn(n, 5, 16)),
    "encoder": (models.Encoder, lambda n: torch.randint(1000, (n, 6))),
}


@on_each_device
@pytest.mark.parametrize("name", MODELS)
def test_models_run_at_other_batch_sizes_wherever_they_were_exported(name, device, tmp_path):
    make, batch = MODELS[name]
    model = make().eval()
    programs = [reloaded(fatwood.export(model, batch(4), [BATCH]), tmp_path, device)]
    if device != "cpu":
        programs.append(fatwood.export(model.to(device), batch(4).to(device), [BATCH]))
    for program in programs:
        for size in (1, 7):
            x = batch(size).to(device)
            torch.testing.assert_close(program(x), model(x), atol=1e-4, rtol=1e-4)


def test_each_node_runs_natively_as_a_span():
    program = fatwood.export(models.mlp(4, 4, 4), torch.ones(2, 4))
    with fatwood.profiler.profile() as profile:
        program(torch.ones(2, 4))
    calls = {name: row.calls for name, row in profile.totals().items()}
    assert (calls["node aten::addmm"], calls["node fatwood::fused"]) == (2, 1)
    assert "aten::linear" not in calls


def test_the_sequence_varies_too():
    for model, make in [
        (models.Encoder().eval(), lambda *shape: torch.randint(1000, shape)),
        (models.Lstm(), lambda *shape: torch.randn(*shape, 16)),
    ]:
        program = fatwood.export(model, make(2, 5), [(Dim("batch"), Dim("length"))])
        for shape in [(3, 9), (1, 1)]:
            agree(program, model, make(*shape))


def test_an_encoder_with_masks():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 1)
    masks = {
        "mask": torch.ones(4, 4).triu(1).bool(),
        "src_key_padding_mask": torch.arange(4).expand(3, 4) > 2,
    }
    program = fatwood.export(model, torch.ones(3, 4, 8), example_kwargs=masks)
    agree(program, model, torch.randn(3, 4, 8), **masks)


def test_nested_and_keyword_inputs_and_outputs(tmp_path):
    class Model(nn.Module):
        def forward(self, pair, extra, unused=None, *, scale=1, mask=None):
            total = (pair.left + pair.right[0]) * scale + extra["bias"].masked_fill(mask, 0)
            return {
                "result": Result(total, "text"),
                "pair": Pair(total.max(1), [None, total.shape[0]]),
            }

    def inputs(n):
        pair = Pair(torch.randn(n, 2), [torch.randn(n, 2)])
        return (pair, {"bias": torch.randn(2)}), {"mask": torch.tensor([True, False]), "scale": 3}

    args, kwargs = inputs(3)
    shapes = {"pair": (BATCH, [BATCH]), "extra": None}
    program = reloaded(fatwood.export(Model(), args, shapes, example_kwargs=kwargs), tmp_path)
    args, kwargs = inputs(5)
    ours, theirs = program(args[0], extra=args[1], **kwargs), Model()(*args, **kwargs)
    assert type(ours["result"]) is Result
    assert ours["result"].note == "text"
    assert torch.equal(ours["result"].total, theirs["result"].total)
    assert torch.equal(ours["pair"].left.indices, theirs["pair"].left.indices)
    assert ours["pair"].right == [None, 5]

    with pytest.raises(ValueError, match="`scale` was fixed as 3 at the export, and is 4"):
        program(*args, **{**kwargs, "scale": 4})
    with pytest.raises(TypeError, match=r"`extra` must be a dict with the items \['bias'\]"):
        program(args[0], {"bais": args[1]["bias"]}, **kwargs)
    with pytest.raises(TypeError, match="The inputs are"):
        program(*args)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_precisions(dtype, tmp_path):
    model, x = models.mlp(4, 8, 2).to(dtype), torch.randn(3, 4).to(dtype)
    agree(reloaded(fatwood.export(model, x), tmp_path), model, x)


FUNCTIONS = {
    "integers": lambda x: ((x * 9).long() // 2 % 3 > 0) & (x != float("inf")),
    "sizes": lambda x: x.reshape(-1)[: x.numel() // 2] / x.shape[0] ** 0.5 + max(x.shape[0], 0),
    "factories": lambda x: torch.arange(x.shape[0])[:, None] + x + torch.tensor([1, 2, 3, 4]),
    "selection": lambda x: x[x > 0].sum() + x.nonzero().shape[0],
    "item": lambda x: torch.ones(3) * x.argmax().item(),
    "metadata in place": lambda x: x.clone().unsqueeze_(0).transpose_(0, 2),
    "upsampling": lambda x: functional.interpolate(x[:, None], scale_factor=2.0),
    "resizing": lambda x: functional.interpolate(x[None], scale_factor=1.5, mode="linear"),
    "group norm": lambda x: functional.group_norm(x.unflatten(1, (2, 2)), 1),
    "complex": lambda x: (x * 1j).conj().imag + x.clamp(min=-float("inf")),
    "pieces": lambda x: torch.cat(x.split([1, 3], 1)[::-1], 1).contiguous(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_strided_inputs(name, tmp_path):
    model = Function(FUNCTIONS[name])
    program = reloaded(fatwood.export(model, torch.randn(3, 4), [BATCH]), tmp_path)
    for x in (torch.randn(6, 4), torch.randn(4, 6).t(), torch.randn(6, 9)[1:, 1::2]):
        agree(program, model, x)


def test_views_and_writes_reach_the_callers_memory():
    def change(x):
        x[:, 0].mul_(2)
        return x.t()[1:]

    program = fatwood.export(Function(change), torch.ones(2, 3))
    ours = torch.randn(3, 4)[:, ::2].t()
    theirs, version = ours.clone(), ours._version
    view = program(ours)
    assert torch.equal(view, change(theirs))
    assert torch.equal(ours, theirs)
    assert view.data_ptr() == ours[:, 1].data_ptr()
    assert ours._version > version


@pytest.mark.parametrize("seed", range(20))
def test_random_chains_of_views_and_writes(seed):
    steps = [
        lambda a, b: a + b.sum(),
        lambda a, b: a.add_(b.mean()),
        lambda a, b: a.transpose(0, -1),
        lambda a, b: a[..., ::2],
        lambda a, b: a.unsqueeze(0),
        lambda a, b: a.clone().tanh_(),
        lambda a, b: a.detach().neg_(),
        lambda a, b: a.contiguous(),
        lambda a, b: a.unsqueeze(-1).unbind(-1)[0].mul_(0.5),
    ]

    def chain(x):
        rng, values = random.Random(seed), [x]
        for _ in range(15):
            values.append(rng.choice(steps)(rng.choice(values), rng.choice(values)))
        return rng.sample(values, 3)

    program = fatwood.export(Function(chain), torch.ones(3, 40), [BATCH])
    ours = torch.randn(5, 40) if seed % 2 else torch.randn(40, 5).t()
    theirs = ours.clone()
    torch.testing.assert_close((program(ours), ours), (chain(theirs), theirs))


def test_dropout_and_batch_norm_in_training_mode(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.5))
    program = fatwood.export(model, torch.ones(4, 8), [BATCH])
    assert model[0].num_batches_tracked == 0
    x = torch.randn(6, 8)
    for function, results in ((program, ours := []), (model, theirs := [])):
        torch.manual_seed(1)
        results += [function(x), function(x)]
    torch.testing.assert_close(ours, theirs)
    assert not torch.equal(*ours)
    with pytest.raises(ValueError, match="holds only for batch != 1"):
        program(x[:1])


def test_a_buffer_that_is_assigned_to(tmp_path):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            before, self.total = self.total, self.total + x
            return before

    program = fatwood.export(Counter(), torch.ones(2))
    assert [program(torch.ones(2))[0].item() for _ in range(3)] == [0, 1, 2]
    assert reloaded(program, tmp_path)(torch.ones(2))[0] == 3


def test_the_model_is_left_as_it_was_and_its_weights_are_copied():
    model = models.Lstm()
    before, x = copy.deepcopy(model), torch.randn(2, 3, 16)
    parameters = list(model.parameters())
    program = fatwood.export(model, x)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert torch.equal(model(x), before(x))
    model.head.weight.data.zero_()
    agree(program, before, x)


def test_a_program_does_not_keep_its_model_alive():
    model, x = models.mlp(4, 4, 4), torch.ones(2, 4)
    program, gone = (
        fatwood.export(model, x, [BATCH]),
        [weakref.ref(model[0].weight), weakref.ref(x)],
    )
    del model, x
    gc.collect()
    assert [reference() for reference in gone] == [None, None]
    assert program(torch.ones(3, 4)).shape == (3, 4)


def test_a_custom_op(tmp_path):
    with torch.library._scoped_library("sample", "DEF") as library:
        library.define("repeat(Tensor x, int times, str how='add') -> Tensor")
        library.impl("repeat", lambda x, times, how="add": x * times, "CPU")
        model = Function(lambda x: torch.ops.sample.repeat(x, 3))
        with pytest.raises(fatwood.CaptureError, match="register_fake"):
            fatwood.export(model, torch.ones(2))
        library.impl("repeat", lambda x, times, how="add": torch.empty_like(x), "Meta")
        program = reloaded(fatwood.export(model, torch.ones(2), [BATCH]), tmp_path)
        assert program(torch.ones(3)).tolist() == [3, 3, 3]
    with pytest.raises(fatwood.FormatError, match=r"unknown op `sample::repeat`. Load the library"):
        fatwood.load(tmp_path / "model.fw")
    with pytest.raises(RuntimeError):
        program(torch.ones(3))


def test_values_are_freed_after_their_last_use():
    alive = []
    with torch.library._scoped_library("watch", "DEF") as library:
        made = []

        def step(x):
            alive.append(sum(not each.expired() for each in made))
            result = x + 1
            made.append(torch.multiprocessing.reductions.StorageWeakRef(result.untyped_storage()))
            return result

        library.define("step(Tensor x) -> Tensor")
        library.impl("step", step, "CPU")
        library.impl("step", torch.empty_like, "Meta")
        model = nn.Sequential(*(Function(torch.ops.watch.step) for _ in range(5)))
        assert fatwood.export(model, torch.zeros(1))(torch.zeros(1)) == 5
    assert alive == [0, 1, 1, 1, 1]


def test_threads_share_a_program():
    model = models.mlp(8, 32, 8)
    program = fatwood.export(model, torch.ones(2, 8), [BATCH])
    inputs, results = [torch.randn(n, 8) for n in range(1, 5)], {}

    def work(x):
        expected = model(x)
        results[len(x)] = all(torch.allclose(program(x), expected, atol=1e-6) for _ in range(500))

    threads = [threading.Thread(target=work, args=(x,)) for x in inputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(1, 5), True)


def test_printing():
    def unused_work(x):
        x.exp()
        return x.sin().view(-1) if x.shape[0] > 2 else x

    line = unused_work.__code__.co_firstlineno + 2
    assert str(fatwood.export(Function(unused_work), torch.ones(4, 3), [BATCH])) == (
        "inference program\n\n"
        "forward(%x: float32[batch, 3]):\n"
        f"  guard batch > 2  # export_test.py:{line}\n"
        f"  %0: float32[batch, 3] = aten::sin(%x)  # export_test.py:{line}\n"
        f"  %1: float32[3 * batch] = aten::reshape(%0, [-1])  # export_test.py:{line}\n"
        "  return output=%1\n"
    )
