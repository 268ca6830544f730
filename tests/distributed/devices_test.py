"""Transfers between the devices of one process. Without GPUs, each device is the CPU."""

import random

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fatwood
from fatwood import _C, comm
from tests.devices import on_each_device


def several(kind, count=3):
    """As many different GPUs as there are."""
    if kind == "cpu":
        return ["cpu"] * count
    return [f"cuda:{i % torch.cuda.device_count()}" for i in range(count)]


def doubles(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def assert_on(tensors, devices):
    assert [each.device for each in tensors] == list(map(torch.device, devices))


@on_each_device
@pytest.mark.parametrize(("rows", "sizes"), [(7, None), (2, None), (0, None), (7, [5, 0, 2])])
def test_scatter_and_gather(device, rows, sizes):
    whole, devices = torch.randn(rows, 4).t(), several(device)
    pieces = comm.scatter(whole, devices, sizes, dim=-1)
    expected = whole.split(sizes, 1) if sizes else whole.tensor_split(3, 1)
    assert_close(pieces, expected, check_device=False)
    assert_on(pieces, devices)
    assert_close(comm.gather(pieces, 1, "cpu"), whole)
    for each in pieces:
        each.fill_(torch.nan)
    assert not whole.isnan().any()


@on_each_device
def test_gradients(device):
    devices = several(device)
    for function, inputs in [
        (lambda x: comm.scatter(x, devices, dim=1), [doubles(2, 4)]),
        (lambda *xs: comm.gather(xs), [doubles(n, 2, device=d) for n, d in enumerate(devices)]),
        (lambda *xs: comm.gather(xs, destination="cpu"), [doubles(device=d) for d in devices]),
        (lambda x: comm.broadcast(x, devices), [doubles()]),
        (
            lambda *xs: sum(comm.broadcast_coalesced(xs, devices, 40), ()),
            [doubles(3), doubles(2, 2), doubles()],
        ),
        (lambda *xs: comm.reduce_add(xs), [doubles(2, device=d) for d in devices]),
    ]:
        assert gradcheck(function, inputs)
        assert gradgradcheck(function, inputs)


def mixed(seed):
    chosen = random.Random(seed)
    types = [torch.float32, torch.float64, torch.int64, torch.complex64]
    shapes = [(), (0,), (3,), (2, 5), (40,)]
    return [(torch.randn(chosen.choice(shapes)) * 9).to(chosen.choice(types)) for _ in range(12)]


@pytest.mark.parametrize("seed", range(20))
def test_a_bucket_has_one_type_and_is_as_full_as_the_limit_allows(seed):
    tensors, limit = mixed(seed), 10 * seed
    buckets = _C.buckets_of(tensors, limit)
    assert sorted(i for each in buckets for i in each) == list(range(12))
    last = {}
    for bucket in buckets:
        (dtype,), size = {tensors[i].dtype for i in bucket}, sum(tensors[i].nbytes for i in bucket)
        assert size <= limit or len(bucket) == 1
        assert last.get(dtype, limit + 1) + tensors[bucket[0]].nbytes > limit
        last[dtype] = size


@on_each_device
@pytest.mark.parametrize("seed", range(5))
def test_coalesced_transfers(device, seed):
    tensors, devices = [each.t().conj() for each in mixed(seed)], several(device, 2)
    copies = comm.broadcast_coalesced(tensors, devices, 50 * seed)
    for row, place in zip(copies, devices, strict=True):
        assert_close(list(row), tensors, check_device=False)
        assert_on(row, [place] * 12)
    sums = comm.reduce_add_coalesced(copies, devices[1], 50 * seed)
    assert_close(list(sums), [2 * each for each in tensors], check_device=False)
    assert_on(sums, devices[1:] * 12)


def test_copies_in_one_bucket_are_independent():
    weight = torch.ones(2, requires_grad=True)
    ((copy, statistic),) = comm.broadcast_coalesced([weight, torch.zeros(2)], ["cpu"])
    loss = (copy * copy).sum()
    statistic += 1
    loss.backward()
    assert (weight.grad.tolist(), statistic.requires_grad) == ([2, 2], False)


@pytest.mark.gpu
def test_side_streams():
    devices, whole = several("cuda"), torch.randn(3000, 1000).pin_memory()
    for source in whole, whole.cuda():
        pieces = comm.scatter(source, devices, streams=[torch.cuda.Stream(x) for x in devices])
        assert_close(comm.gather([each * 2 for each in pieces], destination="cpu"), whole * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: comm.scatter(x.sum(), ["cpu"]), "scalar cannot be scattered"),
        (lambda x: comm.scatter(x, []), "no device"),
        (lambda x: comm.scatter(x, ["cpu"] * 2, [2]), "There are 2 devices"),
        (lambda x: comm.scatter(x, ["cpu"] * 2, [2, 1]), "sum exactly to 2"),
        (lambda x: comm.scatter(x, ["cpu"] * 2, streams=[None]), "There are 2 devices"),
        (lambda x: comm.gather([]), "nothing to gather"),
        (lambda x: comm.gather([x, x.t()]), r"float32\[2, 3\] and float32\[3, 2\]"),
        (lambda x: comm.reduce_add([x, x.double()]), "one shape and one type"),
        (lambda x: comm.reduce_add_coalesced([[x], [x, x]]), "same number"),
        (lambda x: comm.broadcast(x.to_sparse(), ["cpu"]), "Make it dense"),
        (lambda x: comm.broadcast(x, ["meta"]), "CPU or a CUDA device"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(torch.ones(2, 3))


if not fatwood.build_info()["cuda"]:  # Not a skip: the bundle skips only what needs a GPU.

    def test_a_gpu_needs_the_cuda_library():
        with pytest.raises(fatwood.NotBuiltError, match="--config=cuda"):
            comm.broadcast(torch.ones(1), [0])
