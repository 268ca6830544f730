"""Trains by a plan."""

import math
import os
import zlib

import torch

from fatwood import _C, _build, _trees
from fatwood._graph import file
from fatwood._graph.values import torch_name
from fatwood.distributed import _job
from fatwood.distributed._plan import Plan
from fatwood.distributed._tensor import GlobalTensor
from fatwood.profiler import span
from fatwood.training._arrays import Array, to_tensor

_SEED_STRIDE = 0x9E3779B97F4A7C15  # Odd, so that each step and rank has other low bits.
_SAMPLED = 1 << 14  # About how many elements of an input the ranks compare.


def _checksum(tensor: torch.Tensor) -> int:
    flat = tensor.detach().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLED | 1].cpu().clone(memory_format=torch.contiguous_format)
    return zlib.crc32(sample.view(torch.uint8).numpy().tobytes())


class Trainer:
    """Runs this rank's programs of a plan. Every rank of the job makes the same calls on one.

    The checkpoint may come from `generate_artifacts`, from one process, or from any other plan.
    Rank 0 reads it, and each rank keeps only its own pieces.
    """

    def __init__(self, plan: Plan, checkpoint: str | os.PathLike[str]) -> None:
        _build.require_training_apis("distributed.Trainer")
        from fatwood.distributed import _state
        from fatwood.distributed._planning import optimizer

        if not isinstance(plan, Plan):
            raise TypeError("The plan must come from distributed.plan or distributed.pipeline.")
        rank, ranks = _job.rank(), plan.placement._flat
        _job.check_ranks(ranks)
        _job.agree(f"the plan {plan._fingerprint()} on {plan.placement}", _job.everyone())
        self._plan, self._device = plan, _job.device_for(plan.placement.type)
        self._state = _state.State.load(checkpoint, plan)
        self._programs: list[_C.RankProgram] = []
        if rank in ranks:
            update = file.assemble(optimizer.lower(plan._optimizer, plan._homes, rank, ranks))
            self._programs = [
                _C.RankProgram(each, str(self._device), self._state.pieces)
                for each in (plan._program(rank), update)
            ]

    @property
    def properties(self) -> dict[str, int | float | str]:
        """The checkpoint's own integers, floats and strings. Those of rank 0 are saved."""
        return self._state.properties

    def get_learning_rate(self) -> float:
        return self._state.learning_rate

    def set_learning_rate(self, learning_rate: float) -> None:
        if not 0 <= learning_rate < math.inf:
            raise ValueError(
                f"The learning rate is {learning_rate}, and must be finite and at least 0."
            )
        self._state.learning_rate = float(learning_rate)

    def _pieces(self, given: list[Array | torch.Tensor]) -> list[torch.Tensor]:
        wanted = self._plan._inputs
        tensors = [
            x if isinstance(x, torch.Tensor) else to_tensor(x, input.name)
            for x, input in zip(given, wanted, strict=True)
        ]
        kinds = [f"{torch_name(each.dtype)}{list(each.shape)}" for each in tensors]
        # Ranks that each shuffled for themselves would pair one's rows with another's labels.
        is_shared = len(_job.everyone()) > 1
        sums = [_checksum(x) for x in tensors if is_shared and not isinstance(x, GlobalTensor)]
        claim = (
            f"a step at the rate {self.get_learning_rate()} on {kinds}, with the checksums {sums}"
        )
        _job.agree(claim, _job.everyone())
        pieces = []
        for input, kind, tensor in zip(wanted, kinds, tensors, strict=True):
            if kind != (planned := f"{torch_name(input.value.dtype)}{list(input.value.shape)}"):
                raise ValueError(
                    f"The input `{input.name}` is {kind}, and the plan is for {planned}. Drop or "
                    "pad a last, smaller batch."
                )
            piece = self._plan._piece_of_input(input.name, tensor).detach()
            pieces.append(piece.to("cpu" if input.on_host else self._device))
        return pieces

    def _update(self, gradients: list[torch.Tensor]) -> None:
        by_name = dict(zip(self._plan._gradients, gradients, strict=True))
        taken: list[torch.Tensor] = []
        memories = set()
        for input in self._plan._optimizer.stages[0].inputs:
            # Clipping changes them in place, and two parameters may have been given one gradient.
            gradient = by_name[input.name].contiguous()
            taken.append(gradient.clone() if gradient.data_ptr() in memories else gradient)
            memories.add(gradient.data_ptr())
        run = self._programs[1].start(0)
        run.next_stage(taken)
        run.next_stage([self._state.learning_rate, self._state.optimizer_steps + 1])

    def step(self, /, *inputs: Array | torch.Tensor, **named: Array | torch.Tensor) -> torch.Tensor:
        """Runs the forward pass, the backward pass and the optimizer. Every rank gets the loss.

        Each input is a global tensor, or the whole batch on every rank.
        """
        plan, state, everyone = self._plan, self._state, _job.everyone()
        pieces = self._pieces(list(_trees.bind([x.name for x in plan._inputs], inputs, named)))
        if self._programs:
            turn = state.train_steps * len(everyone) + _job.rank()
            seed = (state.seed + turn * _SEED_STRIDE) % 2**62  # Micro-batches count on from it.
            loss, gradients = plan._run(self._programs[0], pieces, seed)
            with span("optimizer"):
                self._update(gradients)
        else:
            loss = torch.empty(plan._loss_shape, dtype=plan._loss_type, device=self._device)
        state.train_steps += 1
        state.optimizer_steps += 1
        if len(everyone) > len(plan.placement._flat):
            loss = torch.ops.fatwood_comm.broadcast(loss, plan.placement._flat[0], everyone)
        return loss

    def save_checkpoint(
        self, path: str | os.PathLike[str], include_optimizer_state: bool = True
    ) -> None:
        """Rank 0 collects the weights and writes the file, which one process can load too."""
        with_optimizer = bool(include_optimizer_state)
        _job.agree(f"save_checkpoint(include_optimizer_state={with_optimizer})", _job.everyone())
        self._state.save(path, with_optimizer)
