"""Prints llvm-mca's estimate for the core's innermost loops on Arm: loops.py LIBRARY TOOLS.

It counts the cycles of a loop whose data is all in the L1 cache. It is no timing.
"""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# Processor: what it has beyond NEON.
PROCESSORS = {
    "cortex-a53": (),
    "cortex-a72": (),
    "neoverse-n1": ("sdot",),
    "neoverse-v1": ("sdot", "usmmla"),
    "neoverse-v2": ("sdot", "usmmla"),
}

# Instruction: its multiply-adds.
WORK = {"fmla": 4, "smull": 8, "smull2": 8, "sdot": 16, "usmmla": 32}

_DOTS = r"dot_tile<[^)]*ArmDots\){}, .*Form\){}, {}, "

# Title: the function that has the loop, and the instructions that do its work.
LOOPS = {
    "float32, 6 x 16": (r"cross<6, .*Mode\)0, true>", ("fmla",)),
    **{
        f"int{bits}, {shape}, {name}": (pattern, instructions)
        for form, bits in ((1, 8), (0, 4))
        for shape, name, pattern, instructions in (
            ("1 x 32", "NEON", _DOTS.format(0, form, 1), ("smull", "smull2")),
            ("1 x 32", "dot product", _DOTS.format(1, form, 1), ("sdot",)),
            ("3 x 8", "NEON", _DOTS.format(0, form, 3), ("smull", "smull2")),
            ("3 x 8", "dot product", _DOTS.format(1, form, 3), ("sdot",)),
            ("6 x 8", "i8mm", rf"square_tile<.*Form\){form}>", ("usmmla",)),
        )
    },
}

Code = list[tuple[int, str]]  # Each instruction, after its address.


def functions(library: str, tools: Path) -> dict[str, Code]:
    (objdump,) = tools.glob("llvm-objdump*")
    options = ["-d", "-C", "--no-show-raw-insn", "--mattr=+dotprod,+i8mm"]
    listing = subprocess.check_output([objdump, *options, library], text=True)
    return {
        name: [
            (int(address, 16), re.sub(r" *(<|//).*", "", text).replace("\t", " "))
            for address, text in re.findall(r"^ *(\w+):\s+(.*)", body, re.M)
        ]
        for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)*)", listing, re.M)
    }


def is_branch(text: str) -> bool:
    return bool(re.match(r"(b|b\.\w+|[ct]bn?z) ", text))


def busiest_loop(code: Code, instructions: tuple[str, ...]) -> tuple[list[str], int]:
    """One turn of it, and its multiply-adds. The i8mm loop over a run's steps is taken 4 times."""

    def work(lines: list[str]) -> int:
        counts = Counter(line.split()[0] for line in lines)
        return sum(counts[name] * WORK[name] for name in instructions)

    spans = [(int(text.split()[-1], 16), end) for end, text in code if is_branch(text)]
    loops = [
        [text for at, text in code if start <= at <= end] for start, end in spans if start < end
    ]
    loops = [[text for text in loop if not is_branch(text)] for loop in loops]
    if instructions == ("fmla",):
        best = max(filter(None, loops), key=lambda loop: work(loop) / len(loop))
        return best, work(best)
    # The loop over runs is the shortest that also scales the sums.
    scaling = [loop for loop in loops if work(loop) and any("scvtf" in text for text in loop)]
    best = min(scaling, key=len)
    if instructions == ("usmmla",):
        inner = min(filter(work, loops), key=len)
        start = next(i for i in range(len(best)) if best[i : i + len(inner)] == inner)
        best = best[:start] + inner * 3 + best[start:]
    return best, work(best)


def cycles(loop: list[str], processor: str, tools: Path) -> float:
    (mca,) = tools.glob("llvm-mca*")
    command = [str(mca), "-mtriple=aarch64", f"-mcpu={processor}", "-iterations=100"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 100


def main(library: str, prefix: str) -> None:
    tools = Path(prefix, "bin")
    found = functions(library, tools)
    print(f"| Multiply-adds a cycle | {' | '.join(PROCESSORS)} |")
    print("| --- |" + " ---: |" * len(PROCESSORS))
    for title, (pattern, instructions) in LOOPS.items():
        (code,) = [code for name, code in found.items() if re.search(pattern, name)]
        loop, work = busiest_loop(code, instructions)
        cells = [
            f"{work / cycles(loop, processor, tools):.1f}"
            if instructions[0] in ("fmla", "smull", *extensions)
            else ""
            for processor, extensions in PROCESSORS.items()
        ]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
