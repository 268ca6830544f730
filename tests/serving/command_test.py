import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy

from fatwood._cli.main import main
from tests.serving.samples import tagged

X, TOKEN = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([10, 20])
Y = X * 2 + TOKEN[:, None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    tagged(2).save(folder / "model.fw")
    np.save(folder / "x.npy", np.asfortranarray(X).astype(">f4"))
    np.save(folder / "token.npy", TOKEN)
    np.save(folder / "objects.npy", np.array([{}]))
    (folder / "short.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    (folder / "text.txt").write_text("1 2 3 4 5 6 7 8")
    safetensors.numpy.save_file({"token": TOKEN, "x": X}, folder / "both.safetensors")
    safetensors.numpy.save_file({"anything": X}, folder / "one.safetensors")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[N,3] x) => (y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), folder / "MODEL.ONNX", "protobuf")
    onnx.save(
        onnx.parser.parse_model(text.replace("Neg", "ReduceLogSumExp")), folder / "reduces.onnx"
    )
    return folder


@pytest.fixture
def call(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def call(line, code=0):
        try:
            assert main(line.split()) == code
        except SystemExit as stop:
            assert stop.code == code  # noqa: PT017
        printed = capsys.readouterr()
        text = printed.err if code else printed.out
        return json.loads(text) if "--json" in line else text

    return call


def test_inspect(call):
    facts = call("inspect model.fw --json")
    assert facts["inputs"] == {"x": "float32[batch, width]", "token": "int64[batch]"}
    assert facts["weights"] == {"tensors": 3, "bytes": 408}
    assert facts["ops"]["aten::embedding"] == 1
    assert "outputs:\n  y: float32[N, 3]\n" in call("inspect MODEL.ONNX")
    assert "= aten::embedding(" in call("inspect --graph model.fw")


def test_inspect_says_whether_a_model_is_portable(call):
    facts = call("inspect reduces.onnx --json")
    assert not facts["portable"]
    assert "aten::logsumexp" in facts["why_not_portable"]
    facts = call("inspect reduces.onnx --portable --json")
    assert facts["portable"]
    assert "why_not_portable" not in facts


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy token.npy",
        "token=token.npy x=x.npy",
        "token=token.npy --threads 1 x.npy",
        "both.safetensors",
        "one.safetensors token=both.safetensors",
    ],
)
def test_run_takes_files_in_each_way(call, inputs):
    assert call(f"run --json model.fw {inputs}")["y"]["values"] == Y.tolist()


def test_run_writes_files(call):
    call("run model.fw both.safetensors -o out.safetensors")
    assert np.array_equal(safetensors.numpy.load_file("out.safetensors")["y"], Y)
    call("run MODEL.ONNX x.npy -o out.npy")
    assert np.array_equal(np.load("out.npy"), -X)
    assert "[[10. 12. 14.]" in call("run model.fw both.safetensors")


def test_bench_makes_up_what_is_missing(call):
    facts = call("bench model.fw token=token.npy --size width=7 --seconds 0.01 --json")
    assert facts["inputs"] == {"x": "float32[2, 7]", "token": "int64[2]"}
    assert 0 < facts["p50_ms"] <= facts["p99_ms"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("", 2, "usage: fatwood"),
        ("walk", 2, "invalid choice"),
        ("run", 2, "required: MODEL"),
        ("bench model.fw --size batch", 2, "not NAME=N"),
        ("bench model.fw --seconds nan", 2, "no time above 0"),
        ("bench model.fw --size rows=2", 1, "no size named `rows`"),
        ("inspect model.fw --portable", 1, "--portable is for an ONNX file"),
        ("inspect gone.fw", 1, "No such file"),
        ("inspect text.txt", 1, "not a Fatwood program"),
        ("inspect model.fw --device cuda", 1, "--config=cuda"),
        ("run model.fw x.npy", 1, "`token` is missing. Give a file with int64[batch]"),
        ("run model.fw token.npy x.npy", 1, "must be float32[batch, width]"),
        ("run model.fw z=x.npy", 1, "names no input"),
        ("run model.fw x=x.npy both.safetensors", 1, "given twice"),
        ("run model.fw x.npy x.npy x.npy", 1, "more tensors"),
        ("run model.fw objects.npy", 1, "no .npy file of numbers"),
        ("run model.fw short.npy", 1, "no .npy file of numbers"),
        ("run model.fw text.txt", 1, "not a safetensors file"),
        ("run model.fw both.safetensors -o out.npy", 1, "to a .safetensors file"),
    ],
)
def test_a_failure_has_a_message_and_an_exit_code(call, line, code, message):
    assert message in call(line, code)


def test_help_and_info(call):
    assert "exit code" in call("--help")
    assert "[NAME=]FILE" in call("run -h")
    printed = subprocess.check_output([sys.executable, "-m", "fatwood", "info", "--json"])
    assert json.loads(printed)["training"] == "full"
