"""Seeded inputs for the tests of layers, in the layouts and types that a kernel must take."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.kernels.harness import check, run
from tests.kernels.threads import on_threads

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def normal(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def integers(end, *shape):
    return torch.randint(end, shape, generator=torch.Generator().manual_seed(0))


def spaced(tensor):
    """The same values, with gaps and an offset."""
    return torch.stack([tensor, tensor], -1)[..., 1]


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def layouts(tensor):
    yield tensor
    yield spaced(tensor)
    if tensor.dim() > 1:
        yield channels_last(tensor)
        yield tensor[:1].expand_as(tensor)


def images(rank):
    """Batches of channels that have `rank` dimensions, and last of all one with no batch."""
    lengths = (5, 8, 19)[-rank:]
    yield from layouts(normal(2, 3, *lengths))
    yield channels_last(normal(2, 17, *lengths))
    yield normal(1, 2, *reversed(lengths))
    yield normal(2, 1, *[1] * rank)
    yield normal(0, 3, *lengths)
    yield from (normal(1, 2, *lengths, dtype=dtype) for dtype in FLOATS[1:])
    yield normal(3, *lengths)


def agree(op, *args, **options):
    """`check`, with room for another order of sums. Torch rounds 16 bits more often than we do."""
    size = min(x.element_size() for x in args if torch.is_tensor(x) and x.is_floating_point())
    tolerance = {2: 6e-2, 4: 3e-5, 8: 1e-11}[size]
    check(op, *args, rtol=tolerance, atol=tolerance, **options)


def exact(op, *args):
    """Torch's results in float64."""
    wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, args)
    return tree_leaves(op(*wide))


def check_repeats(op, *args, wanted="1"):
    """The number of threads must not change a bit."""
    results = []
    for count in (3, 1):
        with on_threads(count):
            results.append(run(op, args, wanted=wanted))
    torch.testing.assert_close(*results, rtol=0, atol=0)
