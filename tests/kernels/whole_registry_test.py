"""Its name puts it after the other files, whose calls it counts."""

import os
from pathlib import Path

from tests.kernels import harness


def test_the_tests_before_this_one_have_run_every_kernel():
    assert harness.ROWS.keys() == harness.CALLED


def test_the_kernels_ran_on_the_best_instruction_set_that_was_allowed():
    if expected := os.environ.get("ARM_DOTS"):
        assert harness.library.arm_dots() == ["neon", "dot_product", "i8mm"].index(expected)
        return
    flags = set(Path("/proc/cpuinfo").read_text().split())
    best = ("avx2" in flags) + ({"avx512vl", "avx512bw", "avx512dq"} <= flags)
    allowed = ["default", "avx2", "best"].index(os.environ.get("ATEN_CPU_CAPABILITY", "best"))
    assert harness.library.instruction_set() == min(best, allowed)
