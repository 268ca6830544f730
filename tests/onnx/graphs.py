"""Small ONNX models, and onnxruntime as their oracle."""

import io
import warnings

import numpy as np
import onnx
import onnxruntime
import torch

import fatwood


def parse(graph, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} g {graph} {functions}")


def exported(model, inputs, **options):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def reference(model, *inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    options = onnxruntime.SessionOptions()  # Its own fusions mistake some lookalikes for layers.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)})


def assert_agrees(model, *input_sets, program=None, atol=1e-5):
    program = program or fatwood.onnx.load(model)
    for inputs in input_sets:
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        ours = program(*inputs)
        ours = ours if isinstance(ours, tuple) else (ours,)
        for mine, theirs in zip(ours, reference(model, *inputs), strict=True):
            np.testing.assert_allclose(mine.numpy(), theirs, rtol=1e-4, atol=atol, strict=True)


def saved(program, folder):
    """Loaded again, so that it has only the graphs in its file."""
    program.save(folder / "model.fw")
    return fatwood.load(folder / "model.fw")


def ints(values):
    return f"Constant<value=int64[{len(values)}]{{{', '.join(map(str, values))}}}>()"
