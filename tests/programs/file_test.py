"""Programs' files: damaged, wrong and forbidden ones, and what a sound one holds."""

import json
import operator
import random

import pytest
import safetensors.torch
import torch
from torch.export import Dim

import fatwood
from tests import models
from tests.stored import Stored, mutate


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "model.fw"
    tail = models.Function(lambda x: {"y": x.split(1, 1)[0].view(x.shape[0], -1).double()})
    model = torch.nn.Sequential(models.mlp(3, 4, 2), tail)
    fatwood.export(model, torch.ones(2, 3), [{0: Dim("batch", max=9)}]).save(path)
    return path


@pytest.fixture
def with_nodes(sound, tmp_path):
    """Loads a program of a float32[n] input, which is value 0, and the given nodes."""

    def load(nodes, output=0):
        stored = Stored(sound)
        for weight in stored.content["weights"]:
            del stored.entries[weight["name"]]
        stage = {
            "name": "forward",
            "inputs": [{"name": "x", "value": 0, "type": "float32", "shape": ["n"]}],
            "nodes": nodes,
            "outputs": [{"name": "y", "value": output}],
        }
        stored.content = {"kind": "inference", "weights": [], "stages": [stage], "settings": {}}
        return fatwood.load(stored.write(tmp_path / "made.fw"))

    return load


def test_it_is_safetensors_and_the_documented_form_loads(sound, tmp_path):
    assert safetensors.torch.load_file(sound)["0.0.weight"].shape == (4, 3)
    again, x = fatwood.load(Stored(sound).write(tmp_path / "again.fw")), torch.randn(5, 3)
    assert torch.equal(again(x)["y"], fatwood.load(sound)(x)["y"])


def test_every_truncation_and_seeded_bit_flips_are_refused(sound, tmp_path):
    data, rng = sound.read_bytes(), random.Random(0)
    damaged = [data[:size] for size in range(len(data))] + [data + b"\0"]
    for bit in rng.sample(range(len(data) * 8), 3000):
        damaged.append(bytearray(data))
        damaged[-1][bit // 8] ^= 1 << bit % 8
    for each in damaged:
        (tmp_path / "bad.fw").write_bytes(each)
        with pytest.raises(fatwood.FormatError, match=r"Cannot load `.*bad.fw`"):
            fatwood.load(tmp_path / "bad.fw")


def test_wrong_graphs_with_a_right_checksum_raise_or_run(sound, tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        stored = Stored(sound)
        mutate(stored.content, rng)
        try:
            program = fatwood.load(stored.write(tmp_path / "bad.fw"))
        except fatwood.FormatError:
            refused += 1
            continue
        assert str(program).startswith("inference program")
        try:
            program(torch.ones(2, 3))
        except (IndexError, RuntimeError, TypeError, ValueError):
            refused += 1
    assert refused > 1000


def test_other_files(sound, tmp_path):
    newer = Stored(sound)
    newer.metadata["version"] = "4"
    torch.save({"a": torch.ones(1)}, tmp_path / "pickle")
    safetensors.torch.save_file({"a": torch.ones(1)}, tmp_path / "plain")
    for path, message in [
        (newer.write(tmp_path / "newer"), "format version 4, and this Fatwood reads up to 3"),
        (tmp_path / "pickle", "not a Fatwood program"),
        (tmp_path / "plain", "a safetensors file, but not"),
    ]:
        with pytest.raises(fatwood.FormatError, match=message):
            fatwood.load(path)
    with pytest.raises(FileNotFoundError):
        fatwood.load(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        fatwood.load(tmp_path)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("aten::from_file", "reads or writes files"),
        ("aten::from_file.out", "reads or writes files"),
        ("image::write_file", "reads or writes files"),
        ("c10d::allreduce_", "reaches the network"),
        ("_c10d_functional::all_reduce", "reaches the network"),
        ("debugprims::load_tensor", "torch's own tools"),
        ("aten::set_.source_Tensor", "bounds"),
        ("aten::of_the_future", "Use the version of torch that exported it"),
    ],
)
def test_ops_are_refused_by_name(with_nodes, op, message):
    with pytest.raises(fatwood.FormatError, match=f"`{op}`.*{message}"):
        with_nodes([{"op": op, "args": [], "results": []}])


def test_an_op_that_takes_a_path_is_refused(with_nodes):
    with torch.library._scoped_library("sample", "DEF") as library:
        library.define("dump(Tensor x, str out_path) -> ()")
        with pytest.raises(fatwood.FormatError, match="takes the name of a file"):
            with_nodes([{"op": "sample::dump", "args": [{"value": 0}, "x"], "results": []}])


def test_a_cuda_only_op_is_refused_for_the_cpu(with_nodes):
    node = {"op": "aten::_fused_dropout", "args": [{"value": 0}, 0.5], "results": [None, None]}
    with pytest.raises(ValueError, match="`aten::_fused_dropout` runs only on CUDA"):
        with_nodes([node])


def test_deep_nesting_is_refused(with_nodes):
    deep = "n"
    for _ in range(200):
        deep = ["+", deep, 1]
    with pytest.raises(fatwood.FormatError, match="deeper than the limit of 128"):
        with_nodes([{"guard": deep}])


def test_a_class_is_never_imported_or_called(sound, tmp_path):
    stored = Stored(sound)
    for name in ("subprocess:Popen", "antigravity:Fly"):
        stored.content["python"]["output"] |= {"class": name, "fields": []}
        result = fatwood.load(stored.write(tmp_path / "class.fw"))(torch.ones(2, 3))
        assert isinstance(result, dict)
        assert result.y is result["y"]


def test_names_stay_text(tmp_path):
    name = 'a"b\n\x1b[2J é'
    model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1)})
    model.forward = lambda **inputs: {name: model[name](inputs[name])}
    fatwood.export(model, {name: torch.ones(1)}).save(tmp_path / "é 'x'.fw")
    program = fatwood.load(tmp_path / "é 'x'.fw")
    assert list(program(**{name: torch.ones(1)})) == [name]
    assert "\x1b" not in str(program)


def test_sizes_are_computed_as_python_computes_them(with_nodes):
    functions = {
        "+": operator.add,
        "*": operator.mul,
        "//": operator.floordiv,
        "%": operator.mod,
        "/": operator.truediv,
        "min": min,
        "max": max,
        "<": operator.lt,
        "==": operator.eq,
    }
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return rng.choice([("n", 5), *[(n, n) for n in (-7, -2, 3, 11, 0.5)]])
        name, (a, x), (b, y) = rng.choice(list(functions)), *map(expression, [depth - 1] * 2)
        if (name in ("//", "%") and float in (type(x), type(y))) or not y:
            name = "+"
        return [name, a, b], functions[name](x, y)

    def evaluate(written):
        result = {"value": 1, "type": "float64", "shape": []}
        node = {"op": "aten::scalar_tensor", "args": [{"size": written}], "results": [result]}
        return with_nodes([node | {"kwargs": {"dtype": {"dtype": "float64"}}}], 1)(torch.ones(5))

    for written, expected in (expression(3) for _ in range(200)):
        assert evaluate(written) == expected, written
    for written in (["*", 2**62, "n"], ["pow", "n", 40], ["%", "n", 0], ["//", -(2**63), -1]):
        with pytest.raises(ValueError, match=r"64 bits|divides by"):
            evaluate(written)


def test_the_file_describes_each_op_as_torch_does(tmp_path):
    def function(x):
        return torch.add(x.t(), torch.rand_like(x), alpha=2).relu_()

    passes = fatwood.Passes(fuse=False)
    fatwood.export(models.Function(function), torch.ones(2, 2), passes=passes).save(tmp_path / "a")
    ops = json.loads(Stored(tmp_path / "a").bytes["fatwood/operators"])
    assert set(ops) == {"aten::t", "aten::rand_like", "aten::add.Tensor", "aten::relu_"}
    assert ops["aten::add.Tensor"] == {
        "arguments": [{"name": "self"}, {"name": "other"}, {"name": "alpha", "default": 1}],
        "results": 1,
    }
    assert ops["aten::t"]["arguments"] == [{"name": "self", "viewed": True}]
    assert ops["aten::relu_"]["arguments"][0]["written"]
    assert ops["aten::rand_like"]["draws"]


def test_an_effect_that_the_file_leaves_out_still_counts(tmp_path):
    fatwood.export(torch.nn.BatchNorm1d(2), torch.randn(3, 2)).save(tmp_path / "a")
    stored = Stored(tmp_path / "a")
    ops = stored.bytes["fatwood/operators"]
    assert b',"written":true' in ops
    stored.bytes["fatwood/operators"] = ops.replace(b',"written":true', b" " * 15)
    program, x = fatwood.load(stored.write(tmp_path / "b")), torch.randn(3, 2)
    program.session()(x)
    assert not program._native.stored().tensors()["running_mean"].any()
