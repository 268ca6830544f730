"""The job that this process is a rank of, and its process groups."""

import atexit
import datetime
import ipaddress
import json
import math
import os
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from fatwood._internals import groups
from fatwood._internals.groups import HashStore, PrefixStore, Store, TCPStore

DEFAULT_TIMEOUT = 300.0

# The variables with a process's rank, the job's size, and the same two for its machine.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


class _Job:
    def __init__(self, timeout: float, owns_world: bool) -> None:
        self.world = dist.group.WORLD
        self._owns_world, self.process = owns_world, os.getpid()
        self.timeout = datetime.timedelta(seconds=timeout)
        self._groups: dict[str, dist.ProcessGroup] = {}

    def group(self, ranks: Sequence[int], channel: str = "") -> dist.ProcessGroup:
        """Only its members take part in making it, which torch's `new_group` does not allow."""
        name = f"fatwood/{','.join(map(str, ranks))}{channel}"
        if name in self._groups:
            return self._groups[name]
        check_ranks(ranks)
        if dist.get_rank() not in ranks:
            raise ValueError(f"This is rank {dist.get_rank()}, which is not one of {list(ranks)}.")
        own = list(ranks).index(dist.get_rank())
        try:
            group = groups.register_new(name, own, len(ranks), self.timeout, _has_nccl())
        except RuntimeError as error:
            raise dist.DistBackendError(
                f"The ranks {list(ranks)} did not all come within {self.timeout.seconds} seconds. "
                f"One may have ended, or may not have made the same call. The cause: {error}"
            ) from None
        self._groups[name] = group
        return self._groups[name]

    def close(self) -> None:
        """Each group then ends its threads, as the last reference to it goes."""
        world = self.world if self._owns_world and self.world is dist.group.WORLD else None
        for name, group in self._groups.items():
            _shut_down(group)
            groups.unregister(name)
        if world:
            _shut_down(world)
            dist.destroy_process_group()


_current: _Job | None = None


def _shut_down(group: Any) -> None:
    """After an error, NCCL would wait for transfers that will never end."""
    group.abort() if hasattr(sys, "last_value") else group.shutdown()


@atexit.register
def _leave() -> None:
    """Ends gloo's threads while Python still runs.

    One may drop a collective's tensors after its caller has gone on, and takes the GIL for that. A
    thread that asks for the GIL as Python exits is unwound, which aborts the process.
    """
    global _current
    if _current and _current.process == os.getpid():  # A forked child has none of the threads.
        _current.close()
        _current = None


def _has_nccl() -> bool:
    return bool(torch.cuda.is_available() and dist.is_nccl_available())


def _launch() -> list[int] | None:
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names[:2]):
            return [int(os.environ.get(name, "0")) for name in names]
    return None


def _store(own: int, size: int, is_one_machine: bool, limit: datetime.timedelta) -> Store:
    """On a loopback address nothing listens on another, where torch's own would listen on all."""
    address = os.environ.get("MASTER_ADDR", "127.0.0.1" if is_one_machine else "")
    port = int(os.environ.get("MASTER_PORT", "29500"))
    if not address:
        raise ValueError("The job spans machines. Set MASTER_ADDR to rank 0's on every rank.")
    try:
        is_loopback = ipaddress.IPv4Address(address).is_loopback
    except ValueError:
        is_loopback = False
    if is_loopback:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # It outlives restarts.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return PrefixStore(f"attempt {attempt}", TCPStore(address, port, timeout=limit))
    listener = socket.create_server((address, port)).detach() if is_loopback and own == 0 else None
    return TCPStore(address, port, size, own == 0, limit, master_listen_fd=listener)


def _join(timeout: float) -> None:
    own, size, local_rank, local_size = _launch() or [0, 1, 0, 1]
    limit = datetime.timedelta(seconds=timeout)
    if _has_nccl():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    if size == 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store = HashStore() if size == 1 else _store(own, size, local_size == size, limit)
    backend = "cpu:gloo,cuda:nccl" if _has_nccl() else "gloo"
    dist.init_process_group(backend, store=store, rank=own, world_size=size, timeout=limit)


def init(timeout: float | None = None) -> None:
    """Joins the job that torchrun or mpirun started, or adopts torch's default process group.

    The first use of a placement's ranks calls this, so only `timeout` needs it: the seconds that a
    rank waits for the others. By default it is 300, or that of torch's group if that is less.
    """
    global _current
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError(f"The timeout is {timeout}, and must be finite and above 0.")
    if joins := not dist.is_initialized():
        _join(timeout or DEFAULT_TIMEOUT)
    if _current is None or _current.world is not dist.group.WORLD:
        _current = _Job(timeout or min(DEFAULT_TIMEOUT, groups.timeout_of_world()), joins)
    elif timeout is not None and _current.timeout != datetime.timedelta(seconds=timeout):
        raise RuntimeError("The job has its timeout already. Call `init` before any other use.")


def group(ranks: Sequence[int], channel: str = "") -> dist.ProcessGroup:
    init()
    assert _current
    return _current.group(ranks, channel)


def rank() -> int:
    """This process's."""
    init()
    return dist.get_rank()


def world_size() -> int:
    """The number of ranks in the job."""
    init()
    return dist.get_world_size()


def everyone() -> list[int]:
    return list(range(world_size()))


def has_ranks(ranks: Sequence[int]) -> bool:
    """Whether this process belongs to a job that has them all, and others than itself."""
    size = dist.get_world_size() if dist.is_initialized() else (_launch() or [0, 1])[1]
    return max(*ranks, 1) < size


def check_ranks(ranks: Sequence[int]) -> None:
    if max(ranks) >= world_size():
        raise ValueError(
            f"Rank {max(ranks)} is named, and the job has {world_size()} ranks. Start more with "
            "torchrun or mpirun."
        )


def device_for(kind: str) -> torch.device:
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise RuntimeError("The placement is on 'cuda', and this process sees no GPU. Use 'cpu'.")
    return torch.device("cuda", torch.cuda.current_device())


def agree(claim: str, ranks: Sequence[int]) -> None:
    torch.ops.fatwood_comm.agree(claim, sorted(ranks))


def gathered(item: Any) -> list[Any]:
    """Each rank's item, which is JSON."""
    gather, text = torch.ops.fatwood_comm.all_gather, json.dumps(item).encode()
    longest = int(gather(torch.tensor([len(text)], device="cpu"), 0, everyone()).max())
    own = torch.frombuffer(bytearray(text.ljust(longest)), dtype=torch.uint8)
    return [json.loads(row.numpy().tobytes()) for row in gather(own[None], 0, everyone())]


def from_each_rank(function: Callable[[], Any]) -> list[Any]:
    """Every rank gets all their results, which are JSON, or an error with the first's message."""
    try:
        outcome = ["result", function()]
    except Exception as error:
        gathered(["value" if isinstance(error, ValueError) else "other", str(error)])
        raise
    outcomes = gathered(outcome)
    for other, (kind, content) in enumerate(outcomes):
        if kind != "result":
            raise (ValueError if kind == "value" else RuntimeError)(f"On rank {other}: {content}")
    return [content for _, content in outcomes]


def from_first_rank(function: Callable[[], Any]) -> Any:
    """The same, where only rank 0 calls it."""
    return from_each_rank(lambda: function() if rank() == 0 else None)[0]


def _connect(ranks: Sequence[int], channel: str) -> None:
    """A program that was loaded never opens a connection unless its user has joined a job."""
    if not dist.is_initialized():
        raise RuntimeError("The program talks to other ranks. Call fatwood.distributed.init first.")
    group(ranks, channel)


_LIBRARY = torch.library.Library("fatwood_comm", "FRAGMENT")
_LIBRARY.define("connect(int[] ranks, str channel) -> ()")
_LIBRARY.impl("connect", _connect, "CompositeExplicitAutograd")
