import itertools

import pytest
import torch

from tests.kernels.harness import KernelError, run
from tests.kernels.layer_inputs import FLOATS, agree, integers, normal, spaced

aten = torch.ops.aten
forward, backward = aten._embedding_bag.default, aten._embedding_bag_backward.default
INDICES, OFFSETS = integers(7, 11), torch.tensor([0, 3, 3, 4, 11])


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("mode", range(3))
def test_both_passes(mode, dtype):
    table = normal(7, 19, dtype=dtype)
    for has_last, padding in itertools.product((False, True), (-1, int(INDICES[3]))):
        weight = spaced(table) if has_last and padding >= 0 else table
        indices, offsets = (INDICES.int(), OFFSETS.int()) if has_last else (INDICES, OFFSETS)
        factors = normal(11, dtype=dtype) if mode == 0 and has_last else None
        arguments = weight, indices, offsets, False, mode, False, factors, has_last, padding
        agree(forward, *arguments)
        agree(aten._embedding_bag_forward_only.default, *arguments)
        result, *saved = forward(*arguments)
        gradient = normal(*result.shape, dtype=dtype, seed=1)
        agree(backward, gradient, indices, offsets, *saved, 7, False, mode, False, factors, padding)
        if factors is not None:
            op = aten._embedding_bag_per_sample_weights_backward.default
            agree(op, gradient, weight, indices, offsets, saved[0], mode, padding)


def test_scales_by_frequency_as_an_embedding_does():
    _, *saved = forward(normal(7, 3), INDICES, OFFSETS)
    gradient = normal(5, 3)
    [found] = run(backward, (gradient, INDICES, OFFSETS, *saved, 7, True, 0, False, None))
    by_index = gradient[:4].repeat_interleave(OFFSETS.diff(), 0)
    torch.testing.assert_close(found, aten.embedding_dense_backward(by_index, INDICES, 7, -1, True))


def test_wrong_arguments():
    table = normal(7, 3)
    for arguments, message in (
        ((table, INDICES + 3, OFFSETS), "out of range"),
        ((table, INDICES, OFFSETS + 1), "must rise"),
        ((table, INDICES, OFFSETS * 2), "must rise"),
        ((table, INDICES, torch.tensor([0, 5, 2])), "must rise"),
        ((table, INDICES, OFFSETS[:0], False, 0, False, None, True), "do not make"),
        ((table, INDICES, OFFSETS, False, 3), "no mode"),
        ((table, INDICES, OFFSETS, False, 0, False, normal(10)), "for each index"),
        ((table[0], INDICES, OFFSETS), "matrix"),
    ):
        with pytest.raises(KernelError, match=message):
            run(forward, arguments)
    saved = INDICES, OFFSETS, integers(1, 5, 3) + 7
    for sparse, message in ((False, "out of range"), (True, "sparse=False")):
        with pytest.raises(KernelError, match=message):
            run(backward, (normal(5, 3), INDICES, OFFSETS, *saved, 7, False, 2, sparse, None))
