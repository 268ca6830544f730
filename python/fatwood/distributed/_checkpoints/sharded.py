"""The folder in which each rank saves its own pieces. docs/formats.md describes it.

Parts get new names at each save, and the index is replaced last. So whenever a rank dies, the index
names a whole checkpoint.
"""

import collections
import functools
import json
import math
import os
import re
import secrets
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fatwood import _C
from fatwood._graph.values import torch_name
from fatwood.distributed import _job
from fatwood.distributed._checkpoints import pieces
from fatwood.distributed._layout import Shape
from fatwood.distributed._planning.factors import Tiling

INDEX = "checkpoint.json"
_KIND, _VERSION = "sharded checkpoint", 1
_PART = re.compile(r"part-[0-9a-f]{16}-\d+\.safetensors")


def _checksum(content: object) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _writers(
    tensors: Mapping[str, torch.Tensor], homes: Mapping[str, Tiling]
) -> dict[str, set[int]]:
    """Of the ranks that have one piece, the one with the least to write so far takes it."""
    loads: dict[int, int] = collections.Counter()
    chosen: dict[str, set[int]] = {name: set() for name in tensors}
    for name in tensors:
        holders = collections.defaultdict(list)
        for rank, piece in homes[name].layout.pieces().items():
            holders[piece].append(rank)
        for ranks in holders.values():
            chosen[name].add(writer := min(ranks, key=loads.__getitem__))
            loads[writer] += math.prod(homes[name].local_shape(writer))
    return chosen


def _prepare(folder: Path) -> str:
    if folder.is_file():
        raise FileExistsError(
            f"`{folder}` is a file, and a sharded checkpoint is a folder. Give another path."
        )
    if (folder / INDEX).exists():
        Folder(folder)  # Another program's file is not written over.
    folder.mkdir(exist_ok=True)
    return secrets.token_hex(8)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _commit(folder: Path, content: dict[str, Any]) -> None:
    named = {piece["file"] for each in content["tensors"].values() for piece in each["pieces"]}
    for name in sorted(named - set(os.listdir(folder))):
        raise FileNotFoundError(
            f"Rank 0 does not see `{folder / name}`, which another rank wrote. Save to a folder "
            "that all ranks share."
        )
    index = {"fatwood": _KIND, "version": _VERSION, "crc32": _checksum(content), "content": content}
    _sync(folder)
    _C.write_file(os.fsencode(folder / INDEX), [json.dumps(index).encode()])
    _sync(folder)
    for name in os.listdir(folder):
        if _PART.fullmatch(name) and name not in named:
            (folder / name).unlink()


def save(
    folder: Path,
    facts: Mapping[str, Any],
    tensors: Mapping[str, torch.Tensor],
    homes: Mapping[str, Tiling],
) -> None:
    """Every rank calls this, with its pieces. Rank 0's `facts` are kept."""
    rank, writers = _job.rank(), _writers(tensors, homes)
    file = f"part-{_job.from_first_rank(lambda: _prepare(folder))}-{rank}.safetensors"

    def write() -> dict[str, Any]:
        own = {name: x.cpu().contiguous() for name, x in tensors.items() if rank in writers[name]}
        if own:
            _C.write_safetensors(os.fsencode(folder / file), own)
        return {
            name: {
                "file": file,
                "box": homes[name].layout.pieces()[rank].box,
                "crc32": zlib.crc32(pieces.as_words(piece).ravel().data),
            }
            for name, piece in own.items()
        }

    written = _job.from_each_rank(write)
    described = {
        name: {
            "type": torch_name(piece.dtype),
            "factors": homes[name].factored,
            "pieces": [each[name] for each in written if name in each],
        }
        for name, piece in tensors.items()
    }
    _job.from_first_rank(lambda: _commit(folder, {**facts, "tensors": described}))


class Folder:
    """`facts` has all but the tensors."""

    def __init__(self, path: Path) -> None:
        self._path, self._parts = path, functools.cache(pieces.tensors_in)
        if not (path / INDEX).exists():
            raise self._refuse(f"It has no {INDEX}, so no save to it has finished.")
        try:
            index = json.loads((path / INDEX).read_bytes())
            is_ours, version = index["fatwood"] == _KIND, int(index["version"])
        except (LookupError, RecursionError, TypeError, ValueError):
            is_ours = False
        if not is_ours:
            raise self._refuse(f"Its {INDEX} is damaged, or is not Fatwood's. Restore or move it.")
        if version > _VERSION:
            raise self._refuse(
                f"It has format version {version}, and this Fatwood reads up to {_VERSION}. "
                "Upgrade Fatwood."
            )
        if index.get("crc32") != _checksum(index.get("content")):
            raise self._refuse(f"Its {INDEX} is damaged. Copy or save it again.")
        self.facts: dict[str, Any] = index["content"]
        self._tensors: dict[str, Any] = self.facts.pop("tensors")

    def _refuse(self, reason: str) -> Exception:
        return _C.FormatError(f"Cannot load `{self._path}`. {reason}")

    def kinds(self) -> dict[str, tuple[torch.dtype, Shape]]:
        return {
            name: (getattr(torch, each["type"]), tuple(map(math.prod, each["factors"])))
            for name, each in self._tensors.items()
        }

    def read(self, name: str, wanted: pieces.Indices, target: torch.Tensor) -> None:
        """Fills `target`. It reads and checks only the saved pieces that have some of it."""
        described, copied = self._tensors[name], 0
        for piece in described["pieces"]:
            held = pieces.indices_of(described["factors"], piece["box"])
            if not (overlap := pieces.Overlap(wanted, held)).size:
                continue
            if not (_PART.fullmatch(piece["file"]) and (self._path / piece["file"]).is_file()):
                raise self._refuse(f"It lacks {piece['file']}. Copy the whole folder.")
            stored = self._parts(self._path / piece["file"]).get(name)
            fits = stored and (stored.dtype, stored.shape) == (target.dtype, tuple(map(len, held)))
            if not (stored and fits and zlib.crc32(stored.words().ravel().data) == piece["crc32"]):
                raise self._refuse(
                    f"`{name}` is damaged in {piece['file']}. Copy or save it again."
                )
            overlap.copy(target, stored.words())
            copied += overlap.size
        if copied != target.numel():
            raise self._refuse(f"It has only a part of `{name}`. Save it again.")
