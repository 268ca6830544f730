"""Trains from artifacts, as `onnxruntime.training.api` does. docs/training.md is the guide."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch

from fatwood import _C, _rows, _sniffing, _trees
from fatwood.training import _arrays
from fatwood.training._arrays import Array, to_numpy, to_tensor
from fatwood.training._checkpoint import CheckpointState, Parameter

__all__ = [
    "CheckpointState",
    "ConstantLRScheduler",
    "CosineLRScheduler",
    "LinearLRScheduler",
    "Module",
    "Optimizer",
    "Parameter",
]


@contextlib.contextmanager
def _program(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """The path of a program. An ONNX model, as onnxblock writes, is captured first."""
    if not _sniffing.is_onnx(path):
        yield os.fsencode(path)
        return
    from fatwood.onnx import _training

    with tempfile.TemporaryDirectory() as folder:
        captured = os.fsencode(Path(folder, Path(path).name))
        _training.program_from(path).save(captured)
        yield captured


class Module:
    """Runs training and eval steps on the weights in `state`.

    `device` is "cpu", "cuda" or "cuda:N". `session_options` is onnxruntime's, and must be None.
    With `cuda_graph`, training steps with shapes that it has seen before replay as a CUDA graph.
    """

    def __init__(
        self,
        train_model_uri: str | os.PathLike[str],
        state: CheckpointState,
        eval_model_uri: str | os.PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        session_options: None = None,
        *,
        cuda_graph: bool = False,
    ) -> None:
        if session_options is not None:
            raise ValueError(
                "There are no session options. For threads, use torch.set_num_threads."
            )
        if not isinstance(state, CheckpointState):
            raise TypeError("`state` must come from CheckpointState.load_checkpoint.")
        with _program(train_model_uri) as train, _program(eval_model_uri or "") as evaluation:
            self._native = _C.Module(train, state._native, evaluation, str(device), cuda_graph)
        self._state = state
        self._names = {True: self._native.input_names(True)}
        self._gives_numpy = False
        self.training = True

    def __call__(self, /, *inputs: Array | torch.Tensor, **named: Array | torch.Tensor) -> Any:
        """Takes one step, and returns the loss, or a tuple if there are further outputs.

        A training step adds to the gradients. The results are numpy arrays if all inputs are.
        """
        names = self._names.get(self.training) or self.input_names()
        given = _trees.bind(names, inputs, named) if named or len(inputs) != len(names) else inputs
        outputs, self._gives_numpy = self._native.step(self.training, given, names, _arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    def train(self, mode: bool = True) -> "Module":
        self.training = bool(mode)
        return self

    def eval(self) -> "Module":
        return self.train(False)

    def backward(self, *gradients: Array | torch.Tensor) -> None:
        """With `LossType.External`: takes a gradient for each output of the step that has one."""
        self._native.backward([to_tensor(each, "gradient") for each in gradients])

    def input_gradients(self) -> dict[str, Any]:
        """From the last backward pass, for the inputs that were listed in `requires_grad`."""
        found = self._native.input_gradients()
        return {name: to_numpy(each) if self._gives_numpy else each for name, each in found.items()}

    def lazy_reset_grad(self) -> None:
        """Has the next training step replace the gradients. Until then they can be read."""
        self._native.lazy_reset_grad()

    def input_names(self) -> list[str]:
        return self._native.input_names(self.training)

    def output_names(self) -> list[str]:
        return self._native.output_names(self.training)

    def get_parameters_size(self, trainable_only: bool = True) -> int:
        return self._native.parameters_size(trainable_only)

    def get_contiguous_parameters(self, trainable_only: bool = False) -> torch.Tensor:
        """A copy of the parameters, one after another in one dimension, on the CPU."""
        return self._native.flat_parameters(trainable_only)

    def copy_buffer_to_parameters(
        self, buffer: Array | torch.Tensor, trainable_only: bool = True
    ) -> None:
        self._native.assign_flat_parameters(to_tensor(buffer, "buffer"), trainable_only)

    def export_model_for_inferencing(
        self, inference_model_uri: str | os.PathLike[str], graph_output_names: Sequence[str] = ()
    ) -> None:
        """Writes a program for `fatwood.load`: by default, of all outputs but the loss.

        If the artifacts came from an ONNX model and the name ends in .onnx, it writes ONNX.
        """
        names = [graph_output_names] if isinstance(graph_output_names, str) else graph_output_names
        path = Path(inference_model_uri)
        if path.suffix.lower() == ".onnx":
            if (graph := self._native.eval_program().tensors().get("fatwood/onnx")) is not None:
                from fatwood.onnx import _export

                _export.write(graph, self._state.state_dict(), names, path)
                return
            warnings.warn(
                f"{path.name} gets a Fatwood program, since these artifacts are not from an ONNX "
                "model. For ONNX, load the state_dict into the nn.Module, and export that.",
                stacklevel=2,
            )
        self._native.export_for_inference(os.fsencode(path), list(names))
        written = _C.load_program(os.fsencode(path))
        if (proven := _rows.proven(written)) is not written:  # A batcher in C cannot prove it.
            proven.save(os.fsencode(path))


class Optimizer:
    """Updates the module's parameters. Its own state is kept in the module's CheckpointState."""

    def __init__(self, optimizer_uri: str | os.PathLike[str], module: Module) -> None:
        with _program(optimizer_uri) as path:
            self._native = _C.Optimizer(path, module._native)

    def step(self) -> None:
        self._native.step()

    @property
    def steps(self) -> int:
        """How many it has taken, in earlier runs too."""
        return self._native.steps_taken()

    def get_learning_rate(self) -> float:
        return self._native.learning_rate()

    def set_learning_rate(self, learning_rate: float) -> None:
        self._native.set_learning_rate(learning_rate)


class _Scheduled(Protocol):
    """An Optimizer, or a `distributed.Trainer`."""

    @property
    def steps(self) -> int: ...

    def set_learning_rate(self, learning_rate: float) -> None: ...


class _Scheduler:
    def __init__(
        self, optimizer: _Scheduled, shape: str, warmup: int, total: int, lr: float
    ) -> None:
        self._optimizer = optimizer
        self._schedule = _C.Schedule(_C.ScheduleShape.__members__[shape], warmup, total, lr)
        if not optimizer.steps:
            optimizer.set_learning_rate(self._schedule.first_rate())

    def step(self) -> None:
        """Sets the rate for the number of steps that the optimizer has taken."""
        self._optimizer.set_learning_rate(self._schedule.rate_after(self._optimizer.steps))


class LinearLRScheduler(_Scheduler):
    """Raises the learning rate from 0 to `initial_lr` over the warm-up, and then lowers it to 0.

    The rate is `initial_lr` until the first `step`. A resumed run keeps its own.
    """

    def __init__(
        self,
        optimizer: _Scheduled,
        warmup_step_count: int,
        total_step_count: int,
        initial_lr: float,
    ) -> None:
        super().__init__(optimizer, "linear", warmup_step_count, total_step_count, initial_lr)


class CosineLRScheduler(_Scheduler):
    """Raises the learning rate from 0 to `initial_lr`, and then lowers it along half a cosine.

    Its rates are those of transformers' get_cosine_schedule_with_warmup, and 0 past the total.
    """

    def __init__(
        self,
        optimizer: _Scheduled,
        warmup_step_count: int,
        total_step_count: int,
        initial_lr: float,
    ) -> None:
        super().__init__(optimizer, "cosine", warmup_step_count, total_step_count, initial_lr)


class ConstantLRScheduler(_Scheduler):
    """Raises the learning rate from 0 to `initial_lr` over the warm-up, and then keeps it."""

    def __init__(self, optimizer: _Scheduled, warmup_step_count: int, initial_lr: float) -> None:
        super().__init__(optimizer, "constant", warmup_step_count, 2**63 - 1, initial_lr)
