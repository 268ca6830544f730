"""Gives each rank random numbers of its own, even if the user has seeded them all alike."""

import contextlib
from collections.abc import Iterator

import torch

from fatwood.distributed import _job


@contextlib.contextmanager
def apart(given: torch.Generator | None, device: torch.device) -> Iterator[None]:
    """Every rank draws one seed, so their generators stay in step whatever their pieces' sizes."""
    source = given or torch.default_generator
    seed = int(torch.randint(1 << 62, (), generator=source, device=source.device))
    is_gpus = given is None and device.type == "cuda"
    generator = torch.cuda.default_generators[device.index] if is_gpus else source
    state = generator.get_state()
    generator.manual_seed(seed + _job.rank())
    try:
        yield
    finally:
        generator.set_state(state)
