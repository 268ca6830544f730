"""Inspects, runs and times a Fatwood program or an ONNX model, or writes text with a decoder."""

import argparse
import json
import math
import os
import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fatwood._cli import commands, generate

_EXIT_CODES = "The exit code is 0 on success, 1 on a failure, and 2 for wrong usage."


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above 0")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N")
    return name.strip(), _count(number)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is no time above 0")
    return float(text)


def _add_generate(
    group: "argparse._SubParsersAction[argparse.ArgumentParser]",
) -> argparse.ArgumentParser:
    summary = "continue a text with a language model, and print it as it comes"
    parser = group.add_parser("generate", help=summary, description=summary, epilog=_EXIT_CODES)
    parser.set_defaults(command=generate.generate)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a program from fatwood.export_decoder")
    add("--prompt", required=True, metavar="TEXT")
    add("--max-tokens", type=_count, default=128, metavar="N", help="default: 128")
    add("--temperature", type=float, default=0.0, metavar="T", help="default: 0, the likeliest")
    add("--top-p", type=float, default=1.0, metavar="P", help="default: 1, all tokens")
    add("--seed", type=int, metavar="N", help="default: a new one each time")
    add("--adapter", metavar="CHECKPOINT", help="one that was trained over the same base")
    add("--tokenizer", help="a tokenizer.json, its folder, or a name on the Hugging Face hub")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--threads", type=_count, metavar="N", help="default: torch's")
    return parser


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="fatwood", description=__doc__, epilog=_EXIT_CODES)
    group = parser.add_subparsers(required=True, metavar="COMMAND")
    own = {"generate": _add_generate(group)}
    for name, summary in {
        "inspect": "list a model's inputs, outputs, weights and ops, and say if it is portable",
        "run": "run a model once",
        "bench": "time a model, making up the inputs that are not given",
        "info": "print this build's switches, and its torch",
    }.items():
        own[name] = group.add_parser(name, help=summary, description=summary, epilog=_EXIT_CODES)
        own[name].set_defaults(command=getattr(commands, name), device="cpu", threads=None)
        add = own[name].add_argument
        add("--json", action="store_true", help="print JSON")
        if name != "info":
            add("model", metavar="MODEL", help="a program or an ONNX file")
            add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
            add("--portable", action="store_true", help="load an ONNX file with portable=True")
        if name in ("run", "bench"):
            add(
                "inputs",
                nargs="*",
                metavar="[NAME=]FILE",
                help=".npy or safetensors files: by NAME, by their tensors' names, or in order",
            )
            add("--threads", type=_count, metavar="N", help="default: torch's")
    own["inspect"].add_argument("--graph", action="store_true", help="print every node instead")
    own["run"].add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write .safetensors, or one .npy"
    )
    own["bench"].add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a symbolic size, such as batch=8 (default: 1)",
    )
    own["bench"].add_argument("--seconds", type=seconds, default=2.0, help="default: 2")
    return parser, own


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    for key, value in facts.items():
        name = key if key.isprintable() else repr(key)
        text = "\n".join(_lines(value)) if isinstance(value, dict) else str(value)
        is_block = isinstance(value, dict) or "\n" in text
        yield f"{name}:\n{textwrap.indent(text, '  ')}" if is_block else f"{name}: {text}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser, own = _parsers()
    if arguments and arguments[0] in own:  # Options may then come between the files.
        options = own[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        options = parser.parse_args(arguments)
    try:
        if options.threads:
            torch.set_num_threads(options.threads)
        facts = options.command(options)
        if isinstance(facts, Iterator):
            for text in facts:
                print(text, end="", flush=True)
        elif options.json:
            print(json.dumps(facts, indent=2, default=str), flush=True)
        else:
            print(facts if isinstance(facts, str) else "\n".join(_lines(facts)), flush=True)
    except BrokenPipeError:  # As `head` causes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ImportError, IndexError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"fatwood: {error}", file=sys.stderr)
        return 1
    return 0
