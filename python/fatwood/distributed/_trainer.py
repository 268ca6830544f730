"""Trains by a plan."""

import math
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from fatwood import _C, _build, _trees
from fatwood._graph.values import torch_name
from fatwood.distributed import _job, _sizes
from fatwood.distributed._checkpoints import sharded as folders
from fatwood.distributed._layout import ABSENT
from fatwood.distributed._plan import Plan, Runner, Tensors
from fatwood.distributed._tensor import GlobalTensor
from fatwood.profiler import span
from fatwood.training._arrays import Array, to_tensor

_SEED_STRIDE = 0x9E3779B97F4A7C15  # Odd, so that each step and rank has other low bits.
_SAMPLED = 1 << 14  # About how many elements of an input the ranks compare.

_Path = str | os.PathLike[str]
_Input = Array | torch.Tensor


def _is_saved(path: Path) -> bool:
    return path.is_file() or (path / folders.INDEX).is_file()


def _checksum(tensor: torch.Tensor) -> int:
    flat = tensor.detach().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLED | 1].cpu().clone(memory_format=torch.contiguous_format)
    return zlib.crc32(sample.view(torch.uint8).numpy().tobytes())


class Trainer:
    """Runs this rank's programs of a plan. Every rank of the job makes the same calls on one.

    Args:
        plan: From `plan` or `pipeline`.
        checkpoint: From `generate_artifacts`, from one process, or from any other plan.
        pretrained: A safetensors file, or a Hugging Face model's folder. Unless the checkpoint
            has taken a step, each weight that these have comes from there.
        rename: Gives a weight's name in those files, from its name in the model.
        resume: Where this run saves. If a checkpoint is there, it is used in place of the first.
    """

    def __init__(
        self,
        plan: Plan,
        checkpoint: _Path,
        *,
        pretrained: _Path | None = None,
        rename: Callable[[str], str] = str,
        resume: _Path | None = None,
    ) -> None:
        _build.require_training_apis("distributed.Trainer")
        from fatwood.distributed._checkpoints.state import State

        if not isinstance(plan, Plan):
            raise TypeError("The plan must come from distributed.plan or distributed.pipeline.")
        ranks = plan.placement._flat
        _job.check_ranks(ranks)
        _job.agree(f"the plan {plan._fingerprint()} on {plan.placement}", _job.everyone())
        self._plan, self._device = plan, _job.device_for(plan.placement.type)
        if resume and _job.from_first_rank(lambda: _is_saved(Path(resume))):
            checkpoint = resume
        self._state = State(
            plan, Path(checkpoint), Path(pretrained) if pretrained else None, rename
        )
        self._has_accumulated = False
        self._training = plan, self._load(plan)
        self._evaluation: tuple[Plan, Runner | None] | None = None
        self._optimizer = None
        if _job.rank() in ranks:
            program = plan._optimizer_for(_job.rank())
            self._optimizer = _C.RankProgram(program, str(self._device), self._state.pieces)

    def _load(self, plan: Plan) -> Runner | None:
        """None on a rank that the plan does not use."""
        if _job.rank() not in plan.placement._flat:
            return None
        task, found = plan._task_of(_job.rank())
        task.agree(found)
        return plan._runner(self._state.pieces)

    @property
    def steps(self) -> int:
        """How many the optimizer has taken, in earlier runs too."""
        return self._state.optimizer_steps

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

    def _agree_on(self, call: str, tensors: Sequence[torch.Tensor]) -> None:
        kinds = [f"{torch_name(each.dtype)}{list(each.shape)}" for each in tensors]
        # Ranks that each shuffled for themselves would pair one's rows with another's labels.
        is_shared = len(_job.everyone()) > 1
        sums = [_checksum(x) for x in tensors if is_shared and not isinstance(x, GlobalTensor)]
        rate = self.get_learning_rate()
        _job.agree(
            f"{call} at the rate {rate} on {kinds}, with the checksums {sums}", _job.everyone()
        )

    def _run(
        self,
        call: str,
        plan: Plan,
        runner: Runner | None,
        inputs: Sequence[_Input],
        named: Mapping[str, _Input],
        is_last: bool = True,
    ) -> tuple[Any, Tensors]:
        """What the call returns, and this rank's pieces of the gradients."""
        given = _trees.bind([x.name for x in plan._inputs], inputs, named)
        tensors = [
            x if isinstance(x, torch.Tensor) else to_tensor(x, input.name)
            for x, input in zip(given, plan._inputs, strict=True)
        ]
        self._agree_on(call, tensors)
        symbols, pieces = plan._symbols([tuple(each.shape) for each in tensors]), []
        for input, tensor in zip(plan._inputs, tensors, strict=True):
            if tensor.dtype != input.value.dtype:
                raise ValueError(
                    f"The input `{input.name}` is {torch_name(tensor.dtype)}, and the plan is for "
                    f"{torch_name(input.value.dtype)}. Convert it."
                )
            piece = plan._piece_of_input(input.name, tensor, symbols).detach()
            pieces.append(piece.to("cpu" if input.on_host else self._device))

        everyone, ranks = _job.everyone(), plan.placement._flat
        gradients: Tensors = {}
        if runner:
            turn = self._state.train_steps * len(everyone) + _job.rank()
            seed = (self._state.seed + turn * _SEED_STRIDE) % 2**62  # Micro-batches count on.
            outputs, gradients = runner.run(pieces, symbols, seed, is_last)
        else:
            outputs = [
                torch.empty(_sizes.shape_at(x.shape, symbols), dtype=x.dtype, device=self._device)
                for x in plan._outputs
            ]
        if len(everyone) > len(ranks):
            outputs = [torch.ops.fatwood_comm.broadcast(x, ranks[0], everyone) for x in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs), gradients

    def _train(
        self, call: str, inputs: Sequence[_Input], named: Mapping[str, _Input], is_last: bool
    ) -> tuple[Any, Tensors]:
        found = self._run(call, *self._training, inputs, named, is_last)
        self._state.train_steps += 1
        self._has_accumulated = not is_last
        return found

    def _update(self, program: _C.RankProgram, gradients: Tensors) -> None:
        taken: list[torch.Tensor] = []
        memories = set()
        for input in self._plan._optimizer.stages[0].inputs:
            if input.name not in gradients:  # It is another stage's.
                taken.append(torch.empty(ABSENT, dtype=input.value.dtype, device=self._device))
                continue
            # Clipping changes them in place, and two parameters may have been given one gradient.
            gradient = gradients[input.name].contiguous()
            taken.append(gradient.clone() if gradient.data_ptr() in memories else gradient)
            memories.add(gradient.data_ptr())
        run = program.start(0)
        run.next_stage(taken)
        run.next_stage([self._state.learning_rate, self._state.optimizer_steps + 1])

    def step(self, /, *inputs: _Input, **named: _Input) -> Any:
        """Runs the forward pass, the backward pass and the optimizer.

        Each input is a global tensor, or the whole batch on every rank. Every rank gets the loss,
        or a tuple if the artifacts have further outputs.
        """
        outputs, gradients = self._train("a step", inputs, named, True)
        if self._optimizer:
            with span("optimizer"):
                self._update(self._optimizer, gradients)
        self._state.optimizer_steps += 1
        return outputs

    def accumulate(self, /, *inputs: _Input, **named: _Input) -> Any:
        """As `step`, without the optimizer. The next step adds these gradients to its own."""
        return self._train("an accumulation", inputs, named, False)[0]

    def evaluate(self, /, *inputs: _Input, **named: _Input) -> Any:
        """As `step`, with the model in eval mode and no training. The first call plans that."""
        if not self._evaluation:
            _job.agree("an evaluation", _job.everyone())
            plan = self._plan._for_evaluation()
            self._evaluation = plan, self._load(plan)
        return self._run("an evaluation", *self._evaluation, inputs, named)[0]

    def save_checkpoint(
        self, path: _Path, include_optimizer_state: bool = True, *, sharded: bool = False
    ) -> None:
        """A failure or a kill leaves the last one whole.

        By default rank 0 collects the weights and writes a file, which one process can load too.
        With `sharded`, each rank writes its own pieces into a folder that they share.
        """
        with_optimizer, is_sharded = bool(include_optimizer_state), bool(sharded)
        call = f"save_checkpoint(include_optimizer_state={with_optimizer}, sharded={is_sharded})"
        _job.agree(call, _job.everyone())
        if with_optimizer and self._has_accumulated:
            raise RuntimeError(
                "The checkpoint would lack the accumulated gradients. Save after `step`."
            )
        self._state.save(Path(path), with_optimizer, is_sharded)
