"""Writes the layers of an image. The same files give the same bytes."""

import gzip
import hashlib
import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tools.package.contents import EPOCH

PREFIX = "opt/python"

Member = tuple[str, Path | bytes]


@dataclass(frozen=True)
class Inputs:
    python: Path  # The folder with bin/ and lib/.
    python_version: str
    site_packages: list[Path]
    wheel: Path

    @property
    def site(self) -> str:
        return f"{PREFIX}/lib/python{self.python_version}/site-packages"


def _walk(folder: Path, place: str) -> Iterator[tuple[str, Path]]:
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            path = Path(parent, name)
            yield f"{place}/{path.relative_to(folder)}", path


def _python(inputs: Inputs) -> Iterator[Member]:
    for part in ("include", "lib", "share", "ssl"):
        yield from _walk(inputs.python / part, f"{PREFIX}/{part}")
    yield f"{PREFIX}/bin/python3", inputs.python / "bin/python3"


def _wheels(kind: str) -> Callable[[Inputs], Iterator[Member]]:
    def members(inputs: Inputs) -> Iterator[Member]:
        for folder in inputs.site_packages:
            for place, path in _walk(folder, inputs.site):
                top = path.relative_to(folder).parts[0].partition("-")[0]
                is_torch = top in ("functorch", "torch", "torchgen")
                if kind == (
                    "torch"
                    if is_torch
                    else "nvidia"
                    if top.startswith("nvidia")
                    else "dependencies"
                ):
                    yield place, path

    return members


def _wheel(inputs: Inputs) -> Iterator[Member]:
    with zipfile.ZipFile(inputs.wheel) as archive:
        for name in archive.namelist():
            yield f"{inputs.site}/{name}", archive.read(name)


# From the one that changes least to the one that changes most.
LAYERS = {
    "python": _python,
    "nvidia": _wheels("nvidia"),
    "torch": _wheels("torch"),
    "dependencies": _wheels("dependencies"),
    "wheel": _wheel,
}


class _Hashing(io.RawIOBase):
    def __init__(self, target: Any) -> None:
        self._target, self._hash, self.size = target, hashlib.sha256(), 0

    def write(self, data: Any) -> int:
        self._hash.update(data)
        self.size += len(data)
        self._target.write(data)
        return len(data)

    def tell(self) -> int:
        return self.size

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"


def _open(source: Path | bytes) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def write(name: str, inputs: Inputs, output: Path) -> dict[str, Any]:
    """Returns the layer's `name`, `digest`, `size` and `diff_id`."""
    members = dict(LAYERS[name](inputs))
    folders = {str(parent) for place in members for parent in Path(place).parents} - {"."}
    with output.open("wb") as file:
        outer = _Hashing(file)
        # torch's layers are gigabytes, and higher levels gain a tenth for three times the time.
        with gzip.GzipFile("", "wb", 1, outer, mtime=0) as compressed:
            inner = _Hashing(compressed)
            with tarfile.TarFile(fileobj=inner, mode="w", copybufsize=1 << 20) as archive:
                for place in sorted([*folders, *members]):
                    member = tarfile.TarInfo(place)
                    member.mtime, member.mode = EPOCH, 0o755
                    if place in folders:
                        member.type = tarfile.DIRTYPE
                        archive.addfile(member)
                        continue
                    with _open(members[place]) as data:
                        member.mode = (
                            0o755 if data.read(4).startswith((b"\x7fELF", b"#!")) else 0o644
                        )
                        member.size = data.seek(0, os.SEEK_END)
                        data.seek(0)
                        archive.addfile(member, data)
    return {"name": name, "digest": outer.digest, "size": outer.size, "diff_id": inner.digest}


def fingerprint(name: str, inputs: Inputs) -> str:
    """Changes whenever the layer would. A wheel's RECORD has the sums of all its files."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for place, source in sorted(dict(LAYERS[name](inputs)).items()):
        digest.update(place.encode() + b"\0")
        if name in ("python", "wheel") or place.endswith(".dist-info/RECORD"):
            with _open(source) as data:
                digest.update(hashlib.sha256(data.read()).digest())
    return digest.hexdigest()
