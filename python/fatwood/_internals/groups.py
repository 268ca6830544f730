"""Process groups that only their members make, which torch's `new_group` does not allow."""

import datetime
import math

import torch
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

HashStore = c10d.HashStore
PrefixStore = c10d.PrefixStore
Store = c10d.Store
TCPStore = c10d.TCPStore


def register_new(
    name: str, rank: int, size: int, timeout: datetime.timedelta, with_nccl: bool
) -> c10d.ProcessGroup:
    """Waits for the other members. Ops then find the group by its name."""
    store = PrefixStore(name, distributed_c10d._get_default_store())
    kinds = c10d.ProcessGroup.BackendType
    group: c10d.ProcessGroup = c10d.ProcessGroup(store, rank, size)
    gloo = c10d.ProcessGroupGloo(PrefixStore("cpu", store), rank, size, timeout)
    group._set_default_backend(kinds.GLOO)
    group._register_backend(torch.device("cpu"), kinds.GLOO, gloo)
    if with_nccl:
        options: c10d.ProcessGroupNCCL.Options = c10d.ProcessGroupNCCL.Options()
        options._timeout = timeout
        nccl = c10d.ProcessGroupNCCL(PrefixStore("cuda", store), rank, size, options)
        group._register_backend(torch.device("cuda"), kinds.NCCL, nccl)
    c10d._register_process_group(name, group)  # type: ignore[arg-type]
    return group


def unregister(name: str) -> None:
    c10d._unregister_process_group(name)  # type: ignore[arg-type]


def timeout_of_world() -> float:
    """In seconds, on the CPU."""
    world: c10d.ProcessGroup = distributed_c10d._get_default_group()
    try:
        backend = world._get_backend(torch.device("cpu"))
    except RuntimeError:  # It is for GPUs alone.
        return math.inf
    if not hasattr(backend, "options"):
        return math.inf
    options: c10d.Backend.Options = backend.options
    return options._timeout.total_seconds()
