"""Every test here has 1 GB to allocate."""

import random
import re
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import fatwood
from fatwood import CaptureError, FormatError
from tests.onnx.graphs import parse


@pytest.fixture(autouse=True)
def _capped():
    fatwood.onnx.load(sound())(torch.ones(1, 4))
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


def sound():
    model = parse("""(float[N,4] x) => (y) <int64[2] s = {-1, 2}> {
        a = MatMul(x, w) b = Reshape(a, s) y = Softmax<axis=1>(b) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(4, dtype=np.float32), "w"))
    return model


def with_external(folder, **entries):
    model = sound()
    weight = model.graph.initializer[-1]
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(b"junk" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "w.bin", "offset": 4, "length": 64, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_through_a_hubs_links_too(tmp_path):
    path, x = with_external(tmp_path / "blobs"), torch.randn(3, 4)
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    for each in (path, tmp_path / "snapshot/model.onnx"):
        torch.testing.assert_close(fatwood.onnx.load(each)(x), x.view(-1, 2).softmax(1))
    with pytest.raises(FormatError, match="Give the model's path"):
        fatwood.onnx.load(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("location", ["../w.bin", "{}/w.bin", "link", "up/w.bin"])
def test_external_data_outside_the_folder(location, tmp_path):
    with_external(tmp_path)
    path = with_external(tmp_path / "inner", location=location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(FormatError, match="outside the model's folder"):
        fatwood.onnx.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "`w` is in the file `gone.bin`, which is missing"),
        ({"offset": 8}, "needs 64 bytes, and is given 64 at offset 8 of `w.bin`, which has 68"),
        ({"offset": -1}, "needs 64 bytes"),
        ({"length": 10**12}, "needs 64 bytes"),
        ({"length": "many"}, "no number"),
    ],
)
def test_missing_external_data(entries, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        fatwood.onnx.load(with_external(tmp_path, **entries))


def test_every_truncation(tmp_path):
    model = sound()
    del model.opset_import[1]
    data = model.SerializeToString()
    for size in range(len(data)):
        (tmp_path / "model.onnx").write_bytes(data[:size])
        with pytest.raises(FormatError, match="cut short"):
            fatwood.onnx.load(tmp_path / "model.onnx")


def test_random_damage_is_refused_or_harmless(tmp_path):
    data, generator, refused = sound().SerializeToString(), random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.choice([0, 1, 8, 127, 128, 255])
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            fatwood.onnx.load(tmp_path / "model.onnx")
        except (CaptureError, FormatError):
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2] x) => (y) { a = Add(x, y) y = Neg(a) }", "a cycle, through .*Neg `y`"),
        ("(float[2] x) => (y) { y = Neg(y) }", "a cycle"),
        ("(float[2] x) => (y) { y = Add(x, w) }", "Add `y` reads `w`, which nothing defines"),
        ("(float[2] x) => (y) { y = Neg(x) y = Abs(x) }", "Two nodes define `y`"),
        ("(float[2] x) => (z) { y = Neg(x) }", "An output reads `z`"),
        ("(float[9999999,9999999] x) => (y) { y = Neg(x) }", "The input `x` has the shape"),
        ("() => (y) <float[100000,100000] w = {1}> { y = Neg(w) }", "its data does not fit"),
        ("() => (y) <float[99999999,99999999] w = {1}> { y = Neg(w) }", "the limit is"),
        ("() => (y) <int64[2] s = {9999999,9999999}> { y = ConstantOfShape(s) }", "the limit is"),
        ("() => (y) <int64[1] s = {-4}> { y = ConstantOfShape(s) }", "ConstantOfShape `y`"),
        ("(float[2,3] x) => (y) { y = MatMul(x, x) }", "the node MatMul `y`"),
        ("(float[2] x) => (y) { y = Neg<wrong=1>(x) }", "no attribute `wrong`"),
        (
            """(float[2] x) => (y) <int64 n = {99999999999}> {
            y = Loop(n, , x) <body = b (i, go, a) => (go, c) { c = Neg(a) }> }""",
            "limit of 10,000 iterations",
        ),
    ],
)
def test_a_wrong_graph(graph, message):
    with pytest.raises((CaptureError, FormatError), match=message):
        fatwood.onnx.load(parse(graph))


def test_a_large_constant_is_not_made_while_loading():
    model = parse("""() => (y) <int64[2] s = {100000,100000}, float[1] one = {1}> {
        a = ConstantOfShape(s) b = Expand(one, s) y = Add(a, b) }""")
    program = fatwood.onnx.load(model)
    with pytest.raises(RuntimeError, match="allocate"):
        program()


@pytest.mark.parametrize(
    ("count", "callee", "message"),
    [(1, 0, "calls itself"), (25, 1, "limit of 1,000,000 nodes"), (99, 1, "limit of 32 levels")],
)
def test_functions_that_explode(count, callee, message):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [f"{header} F{count} (a) => (c) {{ c = Neg(a) }}"] + [
        f"{header} F{i} (a) => (c) {{ b = local.F{i + callee}(a) c = local.F{i + callee}(b) }}"
        for i in range(count)
    ]
    with pytest.raises(FormatError, match=message):
        fatwood.onnx.load(parse("(float[2] x) => (y) { y = local.F0(x) }", 18, "".join(functions)))


def test_what_is_no_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        fatwood.onnx.load(tmp_path / "gone.onnx")
    with pytest.raises(FormatError, match="regular file"):
        fatwood.onnx.load(tmp_path)
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(FormatError, match="up to 2 GiB"):
        fatwood.onnx.load(tmp_path / "huge.onnx")
