import pytest
import torch

from tests.kernels.harness import KernelError, check, check_refused, run
from tests.kernels.samples import COMPUTED, layouts, sample

aten = torch.ops.aten


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_constants(dtype):
    model = sample(2, dtype=dtype)
    for shape in ([], [3, 0], [2, 35]):
        for name, value in (("zeros", ()), ("ones", ()), ("full", (2.5,))):
            check(getattr(aten, name).default, shape, *value, dtype=dtype)
            check(getattr(aten, f"new_{name}").default, model, shape, *value)
            check(getattr(aten, f"{name}_like").default, sample(*shape), *value, dtype=dtype)
    check(aten.scalar_tensor.default, 3, dtype=dtype)
    check(aten.full.default, [2], model[0].item())
    check(aten._local_scalar_dense.default, model[1])


def test_fills():
    for x in layouts(2, 3, 4, 5)[:4]:
        check(aten.full_like.default, x, float("-inf"))
        check(aten.zero_.default, x)
        for op in (aten.fill, aten.fill_):
            check(op.Scalar, x, 7)
            check(op.Tensor, x, torch.tensor(2))
    check(aten.full.default, [1], 2**62 + 1)
    check_refused(aten.fill_.Tensor, sample(2), sample(2))
    check_refused(aten.zeros.default, [2, -1])
    check_refused(aten.zeros.default, [2**40, 2**40])


def test_empty_memory_is_cleared():
    x = layouts(2, 3, 4, 5)[2]
    for op, args, kwargs in (
        (aten.empty.memory_format, (x.shape,), {"memory_format": torch.channels_last}),
        (aten.empty_like.default, (x,), {}),
        (aten.new_empty.default, (x, [3]), {"dtype": torch.int32}),
        (aten.empty_strided.default, ([2, 3], [1, 2]), {}),
        (aten.new_empty_strided.default, (x, [2, 3], [9, 2]), {}),
    ):
        (found,), expected = run(op, args, kwargs), op(*args, **kwargs)
        torch.testing.assert_close(found, expected.zero_(), check_stride=True)
        assert not any(found.untyped_storage())
    check_refused(aten.empty_strided.default, [2, 3], [1])
    check_refused(aten.empty_strided.default, [2], [-1])


def test_ranges():
    for dtype in (None, torch.float32, torch.float64, torch.int32):
        check(aten.arange.default, 5, dtype=dtype)
        check(aten.arange.start, 3, 3, dtype=dtype)
        check(aten.arange.start_step, 9, -4, -3, dtype=dtype)
    check(aten.arange.start_step, 0.1, 2, 0.3)
    check(aten.arange.start_step, 2**60, 2**60 + 7, 2)
    for args in ((0, 5, 0), (0, 5, -9), (0, float("inf"), 1), (float("nan"), 1, 1)):
        check_refused(aten.arange.start_step, *args)


def test_assertions():
    for op, make, message in (
        (aten._assert_async.default, torch.tensor, ()),
        (aten._assert_async.msg, torch.tensor, ("It failed",)),
        (aten._assert_scalar.default, bool, ("It failed",)),
    ):
        check(op, make(True), *message)
        with pytest.raises(KernelError, match=message[0] if message else "assertion"):
            run(op, (make(False), *message))
    with pytest.raises(KernelError, match="not one number"):
        run(aten._local_scalar_dense.default, (sample(0),))
