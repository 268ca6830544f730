"""Runs the C programs of examples/language_model."""

import subprocess
from pathlib import Path

FINETUNE, GENERATE = (
    Path("examples/language_model", name).absolute() for name in ("finetune", "generate")
)


def finetune(folder, steps):
    """The lines that it prints."""
    return subprocess.check_output([FINETUNE, str(steps)], cwd=folder, text=True).splitlines()


def kill_after_a_save(folder, steps):
    with subprocess.Popen([FINETUNE, str(steps)], cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"Step 5")
        process.kill()
    assert process.returncode < 0


def generate(folder, adapter, count, prompt):
    command = [GENERATE, "decoder.fw", adapter, str(count), *map(str, prompt)]
    return list(map(int, subprocess.check_output(command, cwd=folder).split()))
