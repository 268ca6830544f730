"""The tensors that a command reads, makes up and writes."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fatwood import _C
from fatwood._graph.values import torch_name
from fatwood.training._arrays import to_numpy, to_tensor

Port = tuple[str, torch.dtype, Sequence[int | str]]


def describe(dtype: torch.dtype, shape: Sequence[int | str]) -> str:
    return f"{torch_name(dtype)}[{', '.join(map(str, shape))}]"


def _read_file(path: str) -> Tensor | dict[str, Tensor]:
    with open(path, "rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            return _C.read_safetensors(os.fsencode(path))
    try:  # Mapping it checks the shape against the file's size before anything is allocated.
        return to_tensor(np.array(np.load(path, mmap_mode="r")), path)
    except Exception as error:  # numpy passes on those of its header's parser.
        raise ValueError(f"`{path}` is no .npy file of numbers: {error}") from None


def read(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Tensor]:
    """Each argument is FILE or NAME=FILE. Tensors with no input's name fill the others in order."""
    found: dict[str, Tensor] = {}
    unnamed: list[Tensor] = []
    for argument in arguments:
        name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default="")
        if not name and "=" in argument and not os.path.exists(argument):
            raise ValueError(f"`{argument}` names no input and no file. The inputs are {names}.")
        contents = _read_file(argument.removeprefix(f"{name}=" if name else ""))
        if isinstance(contents, dict) and name in contents:
            contents = contents[name]
        elif (
            isinstance(contents, dict)
            and len(contents) == 1
            and (name or not contents.keys() <= set(names))
        ):
            (contents,) = contents.values()
        if isinstance(contents, Tensor) and not name:
            unnamed.append(contents)
            continue
        for key, tensor in ({name: contents} if isinstance(contents, Tensor) else contents).items():
            if key not in names or name not in ("", key):
                raise ValueError(f"`{argument}` has the tensor `{key}`. The inputs are {names}.")
            if found.setdefault(key, tensor) is not tensor:
                raise ValueError(f"The input `{key}` is given twice.")
    free = [name for name in names if name not in found]
    if len(unnamed) > len(free):
        raise ValueError(f"There are more tensors than the inputs {names}.")
    return found | dict(zip(free, unnamed, strict=False))


def make_up(
    ports: Sequence[Port], given: Mapping[str, Tensor], sizes: Mapping[str, int]
) -> list[Tensor]:
    """Random numbers for the inputs that are not given, and ones for integers, which may index."""
    known = dict(sizes)
    symbols = sorted({each for _, _, shape in ports for each in shape if isinstance(each, str)})
    for name in known.keys() - symbols:
        raise ValueError(f"The model has no size named `{name}`. It has {symbols}.")
    for name, _, shape in ports:
        pairs = zip(shape, given[name].shape if name in given else (), strict=False)
        known.update((symbol, size) for symbol, size in pairs if isinstance(symbol, str))
    generator = torch.Generator().manual_seed(0)

    def make(dtype: torch.dtype, shape: Sequence[int | str]) -> Tensor:
        numbers = [each if isinstance(each, int) else known.get(each, 1) for each in shape]
        if dtype.is_floating_point:
            return torch.randn(numbers, generator=generator).to(dtype)
        return torch.ones(numbers, dtype=dtype)

    return [given[name] if name in given else make(dtype, shape) for name, dtype, shape in ports]


def check_target(path: Path, names: Sequence[str]) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".safetensors") or (suffix == ".npy" and len(names) != 1):
        raise ValueError(
            f"The outputs are {names}. Write them to a .safetensors file, or one to a .npy file."
        )


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    if path.suffix.lower() == ".safetensors":
        _C.write_safetensors(os.fsencode(path), dict(tensors))
    else:
        buffer = io.BytesIO()
        np.save(buffer, to_numpy(*tensors.values()))
        _C.write_file(os.fsencode(path), [buffer.getvalue()])
