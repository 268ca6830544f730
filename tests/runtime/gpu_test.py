"""NCCL on real GPUs."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fatwood

pytestmark = pytest.mark.gpu
os.environ["NCCL_SOCKET_IFNAME"] = "lo"


def reduce_on(unique_id, rank, world_size):
    values = torch.arange(1.0, 6.0) * torch.arange(1.0, world_size + 1).unsqueeze(1)
    expected = {"sum": values.sum(0), "max": values.amax(0), "mean": values.mean(0)}
    with fatwood.nccl.Communicator(unique_id, rank, world_size, rank) as communicator:
        for op, result in expected.items():
            tensor = values[rank].to(f"cuda:{rank}")
            communicator.all_reduce(tensor, op)
            torch.testing.assert_close(tensor.cpu(), result)


def test_all_reduce_on_one_rank():
    reduce_on(fatwood.nccl.unique_id(), 0, 1)


@pytest.mark.gpu(count=2)
def test_all_reduce_on_two_ranks():
    unique_id = fatwood.nccl.unique_id()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        ranks = [(unique_id, rank, 2) for rank in range(2)]
        pool.starmap_async(reduce_on, ranks, chunksize=1).get(timeout=120)


def reduce_in_threads():
    unique_id = fatwood.nccl.unique_id()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(reduce_on, [unique_id] * 2, range(2), [2] * 2))


@pytest.mark.gpu(count=2)
def test_ranks_that_are_threads_close():
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # So that a hang can be ended.
        pool.apply_async(reduce_in_threads).get(timeout=120)
