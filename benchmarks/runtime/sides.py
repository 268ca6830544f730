"""Drives trainer.py: each side of a training benchmark is a process, and they take turns."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

TURN_SECONDS = 0.25
WITH_ARTIFACTS = ("core", "fatwood", "limited", "onnxruntime")


class Side:
    """It has taken its first step. With no `cache`, torch.compile starts cold."""

    def __init__(
        self,
        side: str,
        workload: str,
        stack: contextlib.ExitStack,
        cache: Path | None = None,
        precision: str = "float32",
    ) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        program = "benchmarks/runtime/" + ("ort_trainer" if side == "onnxruntime" else "trainer")
        command = [program, side, workload, folder, precision]
        self._log = Path(folder, "log")
        options: dict[str, Any] = {
            "env": os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(cache or folder)},
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": stack.enter_context(self._log.open("w")),
            "text": True,
        }
        self.preparation = 0.0
        if side in WITH_ARTIFACTS:
            with subprocess.Popen([*command, "prepare"], **options) as self._process:
                self.preparation = self._answer()
        self._process = stack.enter_context(subprocess.Popen(command, **options))
        self.first_step, loss = self._answer()
        self.losses: list[float] = [loss]  # Of the first step, and of each turn's last.
        self.times: list[float] = []

    def _answer(self) -> Any:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return json.loads(line)
        lines = self._log.read_text().strip().splitlines()[-12:]
        raise ChildProcessError("\n".join([f"exit code {self._process.wait()}", *lines]))

    def take_turn(self, count: int = 0) -> None:
        time.sleep(0.1)  # The last side's threads stop spinning.
        count = count or max(2, int(TURN_SECONDS / self.times[-1]))
        print(count, file=self._process.stdin, flush=True)
        median, self.peak_mb, imported, loss = self._answer()
        self.own_mb: float = self.peak_mb - imported  # Without what the process had imported.
        self.times.append(median)
        self.losses.append(loss)

    def over(self, other: "Side") -> float:
        """Its time over the other's: the median of the turns' ratios."""
        return statistics.median(a / b for a, b in zip(self.times, other.times, strict=True))
