"""Runs the node tests of the onnx package, each as a saved program. As a script, it counts."""

import collections
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import fatwood
from fatwood.onnx import _tensors

# Their expected outputs are draws from numpy's generator.
RANDOM = ("test_bernoulli", "test_training_dropout")


def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def arrays(value):
    if isinstance(value, list | tuple):
        return [arrays(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if hasattr(value, "detach"):
        return _tensors.to_numpy(value)
    return None if value is None else np.asarray(value)


def flat(outputs):
    """A sequence becomes its length and its items: onnx cannot compare one that has a scalar."""
    parts = ([np.array(len(x)), *flat(x)] if isinstance(x, list) else [x] for x in outputs)
    return [np.array(np.nan) if each is None else each for part in parts for each in part]


def run_saved(case, inputs):
    program, tensors = fatwood.onnx.backend.prepare(case.model).program_for(inputs)
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "model.fw"))
        results = fatwood.load(Path(folder, "model.fw"))(*tensors)
    return arrays([results] if len(case.model.graph.output) == 1 else results)


def run_onnxruntime(case, inputs):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(case.model.SerializeToString())
    names = [each.name for each in case.model.graph.input]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def outcome(case, run=run_saved, refusals=fatwood.onnx.UnsupportedError):
    """One of "passed", "refused", "random" and "wrong", and the details."""
    for inputs, expected in case.data_sets:
        try:
            results, expected = run(case, arrays(inputs)), arrays(expected)
        except refusals as error:
            return "refused", str(error)
        # Where its exact result is 0, this one expects numpy's rounding error of 2e-7.
        atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
        try:
            Runner.assert_similar_outputs(flat(expected), flat(results), case.rtol, atol)
        except AssertionError as error:
            forms = [[(x.shape, x.dtype) for x in each] for each in (expected, results)]
            is_random = case.name.startswith(RANDOM) and forms[0] == forms[1]
            return "random" if is_random else "wrong", str(error)
    return "passed", ""


if __name__ == "__main__":
    chosen = [case for case in cases() if any(part in case.name for part in sys.argv[1:] or [""])]
    print("Fatwood", dict(collections.Counter(outcome(case)[0] for case in chosen)))
    peer = (outcome(case, run_onnxruntime, Exception)[0] for case in chosen)
    print("onnxruntime", dict(collections.Counter(peer)))
