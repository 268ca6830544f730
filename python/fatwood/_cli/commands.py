"""What each command does. It returns facts, which `main` prints as text or as JSON."""

import argparse
import collections
import contextlib
import os
import time
from typing import Any

import numpy as np
import torch

import fatwood
from fatwood import _C, _sniffing
from fatwood._cli import tensors
from fatwood._graph import file
from fatwood.training._arrays import to_numpy

Facts = dict[str, Any]


def _is_onnx(path: str) -> bool:
    return _sniffing.is_onnx(path, is_named_so=path.lower().endswith(".onnx"))


def _load(options: argparse.Namespace) -> _C.Session:
    if _is_onnx(options.model):
        return fatwood.onnx.load(options.model, options.device, portable=options.portable)._native
    if options.portable:
        raise ValueError(
            "--portable is for an ONNX file. A program is portable if it was exported so: "
            "`fatwood inspect` tells."
        )
    return fatwood.load(options.model, options.device)._native


def _stored(options: argparse.Namespace) -> _C.StoredProgram:
    """The programs of a training run cannot run alone, but can be looked at."""
    try:
        return _load(options).stored()
    except _C.FormatError:
        for kind in () if _is_onnx(options.model) else ("training", "evaluation", "optimizer"):
            with contextlib.suppress(_C.FormatError):
                return _C.load_program(os.fsencode(options.model), kind)
        raise


def _ports_and_weights(stored: _C.StoredProgram) -> Facts:
    inputs, outputs = stored.signature()
    tensors_of, state = stored.tensors(), stored.state()
    weights = [tensor for name, tensor in tensors_of.items() if name not in state]
    most = sum(tensors_of[name].nbytes for name in state)
    return {
        "inputs": {name: tensors.describe(dtype, shape) for name, dtype, shape in inputs},
        "outputs": {name: tensors.describe(dtype, shape) for name, dtype, shape in outputs},
        "weights": {"tensors": len(weights), "bytes": sum(weight.nbytes for weight in weights)},
        **({"state": {"tensors": len(state), "most_bytes": most}} if state else {}),
        **({"entries": stored.entries()} if stored.entries() else {}),
    }


def _placed(program: _C.Session, inputs: list[torch.Tensor], device: str) -> list[torch.Tensor]:
    wanted = file.graph_of(program.stored()).stages[0].inputs
    return [x if given.on_host else x.to(device) for x, given in zip(inputs, wanted, strict=True)]


def info(options: argparse.Namespace) -> Facts:
    return {**fatwood.build_info(), "instruction_set": _C.instruction_set()}


def inspect(options: argparse.Namespace) -> Facts | str:
    stored = _stored(options)
    if options.graph:
        return stored.show()
    graphs = list(map(file.graph_of, stored.graphs()))
    ops = [node.op for graph in graphs for node in graph.nodes if not node.is_guard]
    kind, reason = graphs[0].kind, stored.why_not_portable()
    return {
        **(_ports_and_weights(stored) if kind == "inference" else {"kind": kind}),
        "portable": not reason,
        **({"why_not_portable": reason} if reason else {}),
        **({"graphs": len(graphs)} if len(graphs) > 1 else {}),
        "ops": dict(collections.Counter(ops).most_common()),
    }


def run(options: argparse.Namespace) -> Facts:
    program = _load(options)
    inputs, outputs = program.stored().signature()
    names = [name for name, *_ in outputs]
    if options.output:
        tensors.check_target(options.output, names)
    given = tensors.read(options.inputs, [name for name, *_ in inputs])
    for name, dtype, shape in inputs:
        if name not in given:
            raise ValueError(
                f"The input `{name}` is missing. Give a file with {tensors.describe(dtype, shape)}."
            )
    ordered = _placed(program, [given[name] for name, *_ in inputs], options.device)
    results = dict(zip(names, program.run(ordered), strict=True))
    if options.output:
        tensors.write(options.output, results)
    facts: Facts = {}
    for name, result in results.items():
        facts[name] = {"type": tensors.describe(result.dtype, result.shape)}
        if not options.output:
            array = to_numpy(result)
            facts[name]["values"] = array.tolist() if options.json else np.array2string(array)
    return facts


def bench(options: argparse.Namespace) -> Facts:
    program = _load(options)
    ports = program.stored().graphs()[0].signature()[0]
    given = tensors.read(options.inputs, [name for name, *_ in ports])
    inputs = _placed(program, tensors.make_up(ports, given, dict(options.size)), options.device)

    def measure(seconds: float) -> list[float]:
        times: list[float] = []
        end = (now := time.perf_counter()) + seconds
        while now < end or len(times) < 3:
            program.run(inputs)
            if options.device != "cpu":
                torch.cuda.synchronize(options.device)
            times.append(time.perf_counter() - now)
            now = time.perf_counter()
        return times

    measure(options.seconds / 10)
    times = measure(options.seconds)
    pairs = zip(ports, inputs, strict=True)
    return {
        "inputs": {port[0]: tensors.describe(x.dtype, x.shape) for port, x in pairs},
        "threads": torch.get_num_threads(),
        "calls": len(times),
        "calls_per_second": round(len(times) / sum(times), 2),
        **{f"p{n}_ms": round(float(np.percentile(times, n)) * 1e3, 4) for n in (50, 90, 99)},
    }
