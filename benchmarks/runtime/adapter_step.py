"""A step of LoRA over int4 weights on the core, beside eager torch with peft.

Run as a program, it is one side: it takes a step for each line of its input.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.runtime.core import Core
from benchmarks.runtime.timing import THREADS, as_time, memory_mb, print_table, seconds
from fatwood.training import artifacts

TOKENS, RATE = torch.arange(256)[None] * 37 + 100, 1e-4


def _adapted(name: str) -> Any:
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))


def _eager(name: str) -> Callable[[], object]:
    model = _adapted(name).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)

    def step() -> None:
        model(TOKENS, labels=TOKENS, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _serve(side: str, source: str) -> None:
    torch.set_num_threads(THREADS)
    if side == "eager":  # What it imports does not count.
        import peft  # noqa: F401
        import transformers.models.llama.modeling_llama  # noqa: F401
    imported = memory_mb()
    step = _eager(source) if side == "eager" else Core().step(Path(source), [TOKENS] * 2, RATE)
    Path("/proc/self/clear_refs").write_text("5")  # Nor does a peak while it loads.
    for _ in sys.stdin:
        print(seconds(step), memory_mb("VmHWM") - imported, flush=True)


def measure(name: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        artifacts.generate_artifacts(
            _adapted(name),
            example_kwargs={"input_ids": TOKENS, "labels": TOKENS, "use_cache": False},
            dynamic_shapes={},
            optimizer=artifacts.AdamW(),
            quantize="int4",
            portable=True,
            artifact_directory=folder,
        )
        options: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", __name__]
        with (
            subprocess.Popen([*command, "core", folder], **options) as ours,
            subprocess.Popen([*command, "eager", name], **options) as theirs,
        ):
            turns = [[_turn(ours), _turn(theirs)] for _ in range(rounds + 1)][1:]
    times = [as_time(statistics.median(turn[side][0] for turn in turns)) for side in (0, 1)]
    lead, (own, other) = statistics.median(b[0] / a[0] for a, b in turns), (x[1] for x in turns[-1])
    row = [*times, f"**{lead:.2f}**", f"{own:.0f}", f"{other:.0f}", f"**{own / other:.2f}**"]
    heads = ["A LoRA step", "The core", "peft", "Ratio", "Peak MB", "peft", "Share"]
    print_table(heads, [[name.rpartition("/")[2], *row]])


def _turn(side: Any) -> list[float]:
    time.sleep(0.1)
    print(file=side.stdin, flush=True)
    return list(map(float, side.stdout.readline().split()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
