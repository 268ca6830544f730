import random

import pytest
import torch

from tests.kernels.harness import ROWS, check, check_refused, op_named
from tests.kernels.layer_inputs import agree, images, layouts, normal

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", ROWS["aten::constant_pad_nd"].types, ids=str)
def test_every_type(dtype):
    x = (normal(2, 3, 5) * 9).to(dtype)
    check(aten.constant_pad_nd.default, x, [1, 2], 1)
    if dtype != torch.bool:
        check(aten.reflection_pad1d.default, x, [1, 2])


def test_constant():
    for amounts in ([], [0, 0], [2, 1, 0, 3], [-1, 2, 1, -2], [-2, -1], [1, 0] * 4, [-5, 2]):
        for x in (*layouts(normal(2, 3, 4, 5)), normal(0, 3, 4, 5)):
            check(aten.constant_pad_nd.default, x, amounts, -1.5)
    check(aten.constant_pad_nd.default, normal(), [])
    check(aten.constant_pad_nd.default, normal(0), [1, 2], 7)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["reflection", "replication"])
def test_from_the_input(kind, rank):
    chance, name = random.Random(0), f"aten::{kind}_pad{rank}d"
    for x in images(rank):
        lengths = [size for size in reversed(x.shape[-rank:]) for _ in range(2)]
        more = 3 if kind == "replication" else -1
        amounts = [chance.randint(-(size // 3), size + more) for size in lengths]
        check(op_named(name), x, amounts, rtol=0, atol=0)
        gradient = normal(*op_named(name)(x, amounts).shape, dtype=x.dtype).round()
        agree(op_named(name + "_backward"), gradient, x, amounts)


def test_wrong_arguments():
    x = normal(2, 3, 4)
    for amounts in ([1], [1] * 8, [-3, -2], [-5, 3], [2**62, 2**62], [-(2**63), 0]):
        check_refused(aten.constant_pad_nd.default, x, amounts)
    for amounts in ([4, 0], [0, 4], [1, 1, 1, 1], [-3, -3]):
        check_refused(aten.reflection_pad1d.default, x, amounts)
    check_refused(aten.replication_pad2d.default, x[0], [1] * 4)
    check_refused(aten.replication_pad1d.default, x[..., :0], [1, 1])
    check_refused(aten.replication_pad1d_backward.default, x, x, [1, 1])
