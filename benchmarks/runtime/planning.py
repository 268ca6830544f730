"""Plans GPT-2's training step in one process, for 4 GPUs and for 256."""

import math
import re
import tempfile
import time

import numpy as np
import torch

from benchmarks.runtime.timing import print_table
from benchmarks.runtime.workloads import Gpt2
from fatwood import distributed as fd
from fatwood.training import artifacts

TOKENS = 128
CASES = [  # The placement's shape, sequences in a batch, and the bytes that a rank may keep.
    ((4,), 8, math.inf),
    ((4,), 8, 0.9e9),
    ((2, 2), 8, math.inf),
    ((256,), 256, math.inf),
    ((16, 16), 256, math.inf),
    ((16, 16), 256, 0.3e9),
]


def measure(folder: str, mesh: tuple[int, ...], batch: int, limit: float) -> list[str]:
    examples = [torch.empty(each, device="meta") for each in ((batch, TOKENS), (batch * TOKENS,))]
    placement = fd.placement("cuda", np.arange(math.prod(mesh)).reshape(mesh))
    start = time.perf_counter()
    plan = fd.plan(folder, examples, placement, limit)
    seconds = time.perf_counter() - start
    pure = dict(re.findall(r"Pure (\w+) parallel: (.*)\.", str(plan)))
    return [
        " x ".join(map(str, mesh)) + f", within {limit / 1e9} GB" * (limit < math.inf),
        f"**{seconds:.0f} s**",
        f"{plan.gap:.1%}",
        f"{plan.cost * 1e3:.3g} ms and {plan.memory / 1e9:.3g} GB",
        pure["data"],
        pure["tensor"],
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        artifacts.generate_artifacts(
            Gpt2(12),
            example_inputs=(torch.randint(50257, (8, TOKENS)),),
            loss=artifacts.LossType.CrossEntropyLoss,
            optimizer=artifacts.OptimType.AdamW,
            artifact_directory=folder,
        )
        rows = [measure(folder, *each) for each in CASES]
    print_table(["Ranks", "Planning", "Gap", "Its step", "Data parallel", "Tensor parallel"], rows)


if __name__ == "__main__":
    main()
