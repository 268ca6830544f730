"""Why an ONNX model is refused, and how a message names its parts."""

import onnx

from fatwood._capture.errors import CaptureError


class UnsupportedError(CaptureError):
    """A sound ONNX model has an opset, an op or a type that Fatwood does not translate."""


def shown(name: object) -> str:
    """A name from a file, short and on one line."""
    text = repr(name if isinstance(name, bytes) else str(name)).lstrip("b")[1:-1]
    return f"`{text[:200]}`"


def label(node: onnx.NodeProto) -> str:
    """Nodes need not have names, so the first result stands in."""
    return f"{shown(node.op_type)[1:-1]} {shown(node.name or next(iter(node.output), ''))}"
