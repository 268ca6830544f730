"""The models in PyPI's silero-vad and rapidocr-onnxruntime, from a plain load and from its file."""

import importlib.util
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import fatwood
from tests.onnx.graphs import assert_agrees, saved


def models_in(package):
    """Found without an import, which would need the package's other dependencies."""
    paths = sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.onnx"))
    assert len(paths) >= 3
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def voice(batch, count, rate):
    """Bursts of a harmonic sound over faint noise."""
    time, pitch = torch.arange(count) / rate, 110 + 40 * torch.arange(batch)[:, None]
    phase = 2 * torch.pi * pitch * (time + 0.01 * torch.sin(20 * time))
    sound = sum(torch.sin(n * phase) / n for n in range(1, 20))
    return 0.2 * sound * torch.sin(12 * time).relu() + torch.randn(batch, count) / 500


@models_in("silero_vad")
def test_speech_with_carried_state(path, tmp_path):
    torch.manual_seed(0)
    session, loaded = onnxruntime.InferenceSession(path), fatwood.onnx.load(path)
    names = [info.name for info in session.get_inputs()]
    rates = [16_000] if "16k" in path.stem else [16_000, 8000]
    for program in (saved(loaded, tmp_path), loaded):
        for rate, batch in [(rate, batch) for rate in rates for batch in (1, 3)]:
            window = 576 * rate // 16_000
            state = [torch.zeros(2, batch, 128)] if "sr" in names else [torch.zeros(1, 1, 128)] * 2
            theirs, rest = [x.numpy() for x in state], [torch.tensor(rate)] * ("sr" in names)
            for chunk in voice(batch, 10 * window, rate).split(window, 1):
                probability, *state = program(chunk, *state, *rest)
                inputs = [chunk.numpy(), *theirs, *(x.numpy() for x in rest)]
                expected, *theirs = session.run(None, dict(zip(names, inputs, strict=True)))
                for mine, other in zip([probability, *state], [expected, *theirs], strict=True):
                    np.testing.assert_allclose(mine.numpy(), other, 1e-3, 1e-4, strict=True)


def page(batch, height, width):
    """Rows of dark strokes on white."""
    strokes = (torch.rand(batch, 1, height // 4, width // 2) < 0.4).float()
    strokes = torch.nn.functional.interpolate(strokes, (height, width), mode="bilinear")
    return (1 - 2 * strokes * (torch.arange(height)[:, None] % 48 > 20)).repeat(1, 3, 1, 1)


PAGES = {
    "det": [(1, 320, 480), (2, 96, 64), (1, 32, 32)],
    "rec": [(1, 48, 320), (3, 48, 133), (1, 48, 8)],
    "cls": [(1, 48, 192), (6, 48, 100), (2, 64, 40)],
}


@models_in("rapidocr_onnxruntime")
def test_text_at_several_sizes(path, tmp_path):
    torch.manual_seed(0)
    images, loaded = [page(*sizes) for sizes in PAGES[path.stem[-9:-6]]], fatwood.onnx.load(path)
    for program in (saved(loaded, tmp_path), loaded):
        assert_agrees(path, *images, program=program, atol=1e-3)
