"""Starts ranks that listen only on loopback, and waits for them."""

import os
import socket
import subprocess
import sys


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


def on_each_rank(folder, file):
    """Every rank runs the tests in that file, and the first failure ends them all."""
    torchrun(folder, "-m", "pytest", "-xq", "--tb=short", "-pno:cacheprovider", file)
