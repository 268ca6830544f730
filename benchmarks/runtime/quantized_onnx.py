"""Quantised ONNX files, beside onnxruntime, which quantised them."""

import importlib
from functools import partial
from pathlib import Path
from typing import Any

import torch

import fatwood
from benchmarks.runtime import engines
from benchmarks.runtime.timing import THREADS, as_time, in_turns, print_table


def _minilm(path: Path, tool: Any) -> None:
    hub = importlib.import_module("huggingface_hub")
    tool.quantize_dynamic(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def _resnet(path: Path, tool: Any) -> None:
    model = importlib.import_module("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = [{"x": torch.randn(1, 3, 224, 224).numpy()} for _ in range(4)]
    with path.with_suffix(".float").open("wb") as file:
        engines.export_onnx(model, torch.from_numpy(images[0]["x"]), file, input_names=["x"])
    samples = type("Samples", (), {"get_next": lambda _: images.pop() if images else None})()
    options = {"per_channel": True, "activation_type": tool.QuantType.QUInt8}
    tool.quantize_static(file.name, path, samples, **options)


def _words(count: int) -> list[torch.Tensor]:
    tokens = torch.randint(1000, 20000, (1, count))
    return [tokens, torch.ones_like(tokens), torch.zeros_like(tokens)]


def measure(cache: Path) -> None:
    torch.manual_seed(0)
    rows = []
    for title, make, inputs in (
        ("MiniLM, dynamic, 16 tokens", _minilm, _words(16)),
        ("MiniLM, dynamic, 128 tokens", _minilm, _words(128)),
        ("ResNet-18, QDQ, 1 x 224²", _resnet, [torch.randn(1, 3, 224, 224)]),
    ):
        if not (path := cache / f"quantized{make.__name__}.onnx").exists():
            make(path, importlib.import_module("onnxruntime.quantization"))
        ours = partial(fatwood.onnx.load(path, example_inputs=inputs), *inputs)
        theirs = engines.onnxruntime(str(path), inputs, THREADS)
        expected = torch.from_numpy(theirs()[0])
        error = (ours() - expected).norm() / expected.norm()
        own, other = in_turns([ours, theirs], pause=0.1, seconds_each=0.1)
        rows.append([title, as_time(own), as_time(other), f"**{other / own:.2f}**", f"{error:.1e}"])
    print_table(["One request", "Fatwood", "onnxruntime", "Ratio", "Outputs differ by"], rows)
