"""Runs servers on loopback."""

import contextlib
import socket
import subprocess
import time


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return "{}:{}".format(*probe.getsockname())


@contextlib.contextmanager
def serving(command, address):
    """Runs the server for the length of the block, which starts once it listens."""
    process = subprocess.Popen(command)
    try:
        while True:
            assert process.poll() is None, f"{command[0]} has ended"
            with contextlib.suppress(ConnectionRefusedError):
                socket.create_connection(address.split(":")).close()
                break
            time.sleep(0.05)
        yield
    finally:
        process.kill()
        process.wait()
