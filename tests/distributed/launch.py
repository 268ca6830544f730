"""Starts ranks that listen only on loopback, and waits for them."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def environment(**more):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return os.environ | {"MASTER_PORT": str(port), "OMP_NUM_THREADS": "1", **more}


def run(command, variables):
    with subprocess.Popen(command, env=variables) as process:
        try:
            assert process.wait(600) == 0
        finally:
            process.terminate()  # A launcher passes that on to its ranks.


def torchrun(folder, *arguments, ranks=4):
    """The launcher meets its ranks in a file, as its own server would listen on all addresses."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={folder / 'rendezvous'}", *arguments]
    run(command, environment(TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1", FOLDER=str(folder)))


def forked(folder, script, ranks, awaited):
    """The exit code and the stderr of each `awaited` rank. No launcher ends a rank before those."""
    command = [sys.executable, Path(__file__).with_name("forking.py"), folder, str(ranks)]
    run([*command, "".join(map(str, awaited)), script], environment(FOLDER=str(folder)))
    codes = json.loads((folder / "codes.json").read_text())
    errors = [(folder / f"stderr.{rank}").read_text() for rank in awaited]
    return list(zip(codes, errors, strict=True))


def on_each_rank(folder, file, ranks=4):
    """Each rank runs the tests in that file, until its first failure."""
    options = ["-xq", "--tb=short", "-pno:cacheprovider", "-pno:logging", str(file)]
    script = f"import pytest, sys; sys.exit(pytest.main({options!r}))"
    for code, errors in forked(folder, script, ranks, range(ranks)):
        assert code == 0, errors
