"""Tells kinds of file apart by their first bytes. Their readers say what is wrong with them."""

import contextlib
import os


def _first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """Empty if it cannot be read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(count)
    return b""


def is_onnx(path: str | os.PathLike[str], *, is_named_so: bool = False) -> bool:
    """An ONNX model begins with its IR version's tag. A program's JSON begins at its ninth byte."""
    head = _first_bytes(path, 9)
    return (is_named_so or head.startswith(b"\x08")) and not head.endswith(b"{")


def is_ort_checkpoint(path: str | os.PathLike[str]) -> bool:
    return _first_bytes(path, 8)[4:] == b"ODTC"
