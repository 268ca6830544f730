"""Losses at sizes other than the example's, against eager torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.devices import on_each_device
from tests.layers.checks import ANY, check_export, check_gradients, seeded  # noqa: F401

BOTH, FIRST = {0: ANY, 1: ANY}, {0: ANY}


class Scored(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.head, self.loss = nn.Linear(3, 5), loss

    def forward(self, x, targets):
        return self.loss(self.head(x), targets)


class Speech(Scored):
    def forward(self, x, targets, frames, letters):
        return self.loss(self.head(x).log_softmax(-1), targets, frames, letters)


def utterances(frames, letters, is_joined):
    targets = torch.randint(
        1, 4, (sum(letters),) if is_joined else (len(letters), max(letters) + 1)
    )
    x = torch.randn(max(frames), len(frames), 3)
    return x, targets, torch.tensor(frames), torch.tensor(letters, dtype=torch.int32)


@on_each_device
@pytest.mark.parametrize(
    ("reduction", "is_joined", "blank"), [("mean", False, 0), ("sum", True, 4), ("none", False, 4)]
)
def test_ctc(reduction, is_joined, blank, device, tmp_path):
    model = Speech(nn.CTCLoss(blank, reduction, zero_infinity=True))
    # The second has an empty target, and one that is too long for its input.
    cases = [([6, 5], [2, 3]), ([9, 2, 7], [0, 4, 3]), ([1], [1])]
    calls = [utterances(*case, is_joined) for case in cases]
    shapes = [BOTH, FIRST if is_joined else BOTH, FIRST, FIRST]
    check_export(model, calls, shapes, tmp_path, device)
    check_gradients(model, calls, shapes, tmp_path, device)


def test_ctc_is_infinite_or_fails_where_eager_does(tmp_path):
    model = Speech(nn.CTCLoss(reduction="none"))
    calls = [utterances([6, 5], [2, 3], False), utterances([6, 2], [2, 3], False)]
    program = check_export(model, calls, None, tmp_path)
    assert program(*calls[1])[1] == torch.inf
    with pytest.raises(RuntimeError, match="input_lengths"):
        program(*calls[0][:2], torch.tensor([7, 5]), calls[0][3])


def test_ctc_with_lengths_in_lists_and_unbatched(tmp_path):
    def loss(scores, targets):
        log_probs, frames = scores.log_softmax(-1), scores.size(0)
        return (
            functional.ctc_loss(log_probs, targets, [frames, frames - 1], (targets.size(1), 1)),
            torch.ctc_loss(log_probs[:, 0], targets[0, :2], (frames,), (2,), reduction=0),
        )

    calls = [(torch.randn(t, 2, 3), torch.randint(1, 5, (2, s))) for t, s in [(6, 2), (9, 3)]]
    check_export(Scored(loss), calls, [FIRST, {1: ANY}], tmp_path)
    check_gradients(Scored(loss), calls, [FIRST, {1: ANY}], tmp_path)


def test_ctc_under_autocast(tmp_path):
    calls = [utterances([6, 5], [2, 3], False)]
    check_gradients(Speech(nn.CTCLoss()), calls, None, tmp_path, low=torch.bfloat16, atol=0.01)
