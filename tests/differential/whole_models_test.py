"""A sample of the suite of architectures. //tests/differential:whole_models runs them all."""

import pytest
import torch

from tests.differential import architectures, files, isolation, report, whole_models
from tests.differential.outcomes import Outcome

# Hugging Face's are a text encoder, a decoder and one with experts. The others see images.
EXPORTED = ["bert", "mixtral", "mobilenet-v3"]
TRAINED = ["llama"]
WRAPPED = ["deit"]


def run(portable=False, **names):
    checks = [
        check
        for column, chosen in names.items()
        for check in whole_models.checks(chosen, seed=0, portable=portable)
        if check.column == column
    ]
    return list(report.rows_of(isolation.run(checks, whole_models.PATIENCE)))


def test_a_sample_of_architectures_is_right():
    rows = run(export=EXPORTED, training=TRAINED, wrapper=WRAPPED)
    assert not "\n".join(str(row) for row in rows if row.result.outcome is not Outcome.right)
    assert sum(row.result.call == "second size" for row in rows) == len(
        EXPORTED + TRAINED + WRAPPED
    )


def test_a_mixture_of_experts_is_portable():
    rows = run(portable=True, training=["mixtral"])
    assert [(row.result.outcome, row.result.call) for row in rows] == [
        (Outcome.right, call) for call in whole_models.CALLS
    ]


class Small(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.gain * self.first(x))


@pytest.fixture
def add_small(monkeypatch):
    def add(gain):
        inputs = lambda batch, length: {"x": torch.randn(batch, length, 4)}  # noqa: E731
        small = architectures.Architecture(lambda: Small(gain), inputs)
        monkeypatch.setitem(architectures.ARCHITECTURES, "small", small)

    return add


def test_a_planted_fault_is_found(add_small, monkeypatch):
    def with_another_gain(reload):
        def changed(model, *arguments, **options):
            other = Small(1.001)
            other.load_state_dict(model.state_dict())
            return reload(other, *arguments, **options)

        return changed

    add_small(1.0)
    for name in ("reloaded_program", "reloaded_training"):
        monkeypatch.setattr(files, name, with_another_gain(getattr(files, name)))
    rows = run(export=["small"], training=["small"])
    assert [row.result.outcome for row in rows] == [Outcome.wrong] * 6


def test_vanishing_gradients_fail_the_suite(add_small):
    add_small(1e-9)
    rows = run(training=["small"])
    assert [row.result.message.split(":")[0] for row in rows] == ["Insensitive"] * 3


class Detector(torch.nn.Module):
    """As torchvision's do, it assigns its anchors anew, fixes a size late, and selects boxes."""

    def __init__(self):
        super().__init__()
        self.anchors = [torch.arange(4.0)]

    def forward(self, x):
        self.anchors = [anchor.to(x.dtype) for anchor in self.anchors]
        scores = x.reshape(x.shape[0], 4) * self.anchors[0] * len(x)
        kept = scores[scores > 0]
        return kept.reshape(kept.shape[0], 1)


def test_an_attribute_that_is_assigned_its_own_value_is_no_state():
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    program = files.reloaded_program(Detector(), (x,), ({0: torch.export.Dim.AUTO},))
    assert torch.equal(program(-x), Detector()(-x))
