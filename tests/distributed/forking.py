"""Imports torch once, and forks ranks that each run a script and exit as any Python does.

Arguments: a folder, the number of ranks, the digits of those to wait for, and the script. The
folder gets what each rank writes to stderr, and the exit codes of those that were waited for.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401 - Torch's optimizers import it.

import fatwood  # noqa: F401

folder, size, awaited, script = Path(sys.argv[1]), *sys.argv[2:]
processes = {}
for rank in map(str, range(int(size))):
    processes[rank] = os.fork()
    if not processes[rank]:
        os.environ.update(RANK=rank, WORLD_SIZE=size, MASTER_ADDR="127.0.0.1")
        os.dup2(os.open(folder / f"stderr.{rank}", os.O_WRONLY | os.O_CREAT), 2)
        exec(script, {"__name__": "__main__"})
        sys.exit()

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
try:
    codes = []
    for rank in awaited:
        codes.append(os.waitstatus_to_exitcode(os.waitpid(processes[rank], 0)[1]))
        del processes[rank]
    (folder / "codes.json").write_text(json.dumps(codes))
finally:
    for process in processes.values():
        os.kill(process, signal.SIGKILL)
