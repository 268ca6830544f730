"""Reads the steps that `generate_artifacts` wrote, in torch's own ops."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fatwood import _C
from fatwood._graph import Given, Graph, Stage, file
from fatwood._passes import cross_entropy, memory, unfusion
from fatwood.distributed._layout import Shape


def _load(start: str, name: str, kind: str) -> Graph:
    """A rank's program has collectives, which the core lacks, so it is never portable."""
    graph = file.graph_of(_C.load_program(os.fsencode(f"{start}{name}_model.fw"), kind))
    return replace(graph, settings={k: x for k, x in graph.settings.items() if k != "portable"})


def _plain(step: Graph) -> Graph:
    return cross_entropy.take_apart(unfusion.unfuse(memory.undo(step)))


@dataclass(frozen=True)
class Artifacts:
    step: Graph
    optimizer: Graph
    start: str  # Of the files' paths.

    @classmethod
    def read(cls, folder: str | os.PathLike[str], prefix: str) -> "Artifacts":
        start = os.path.join(Path(folder).absolute(), prefix)
        training = _load(start, "training", "training")
        if training.stages[1].inputs:
            raise ValueError(
                "These artifacts scale the loss or take its gradient from the caller, and a plan "
                "cannot. Generate them with a loss, and in bfloat16 rather than float16."
            )
        return cls(_plain(training), _load(start, "optimizer", "optimizer"), start)

    def for_evaluation(self) -> "Artifacts":
        """With the eval step, as a training step whose backward pass does nothing."""
        graph = _load(self.start, "eval", "evaluation")
        (forward,), settings = graph.stages, dict(graph.settings)
        forward = replace(forward, outputs=forward.outputs[: settings.pop("returned")])
        stages = [forward, Stage("backward")]
        step = replace(graph, kind="training", stages=stages, settings=settings)
        return replace(self, step=_plain(step))

    @property
    def inputs(self) -> Sequence[Given]:
        return self.step.stages[0].inputs

    def shapes_of(self, examples: Sequence[Any]) -> list[Shape]:
        if not isinstance(examples, list | tuple) or len(examples) != len(self.inputs):
            names = [given.name for given in self.inputs]
            raise TypeError(f"example_inputs must be a tuple with a tensor for each of {names}.")
        return [tuple(example.shape) for example in examples]
