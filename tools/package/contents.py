"""The files of a package, and archives of them that are the same in every build."""

import gzip
import hashlib
import io
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.errors import UserError

EPOCH = 315532800  # 1980, the earliest date that a zip file can hold.


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool
    origin: str  # For messages.

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


class Contents:
    def __init__(self, label: str) -> None:
        self.label = label
        self.files: dict[str, File] = {}

    def __iter__(self) -> Iterator[tuple[str, File]]:
        """By path, but with a wheel's metadata last, as its specification advises."""
        return iter(
            sorted(self.files.items(), key=lambda item: (".dist-info/" in item[0], item[0]))
        )

    def write(
        self,
        path: str,
        data: bytes | str,
        origin: str = "a generated file",
        executable: bool = False,
    ) -> None:
        if path.startswith("/") or {"", ".", ".."} & set(path.split("/")):
            raise UserError(
                f"{self.label}: {origin} would go to {path!r}. Give a plain relative path."
            )
        file = File(data.encode() if isinstance(data, str) else data, executable, origin)
        other = self.files.setdefault(path, file)
        if other.data != file.data:
            raise UserError(
                f"{self.label}: {other.origin} and {origin} both go to {path}, and differ. "
                "Remove or rename one."
            )

    def copy(self, path: str, source: str | Path) -> None:
        """Adds a file, or all the files of a folder."""
        source = Path(source)
        if source.is_dir():
            for item in source.iterdir():
                self.copy(f"{path}/{item.name}".lstrip("/"), item)
        else:
            # Not the file's own mode: Bazel makes every output executable, and caches every input.
            data = source.read_bytes()
            self.write(path, data, str(source), executable=data.startswith((b"\x7fELF", b"#!")))

    def save(self, output: str, top: str = "") -> None:
        """Writes a `.tar.gz`, or else a zip file, with everything in the folder `top`."""
        for path, file in self:
            if clash := next((str(p) for p in Path(path).parents if str(p) in self.files), None):
                raise UserError(
                    f"{self.label}: {clash} is a file, and the folder of {file.origin}. Rename one."
                )
        files = [(f"{top}/{path}".lstrip("/"), file) for path, file in self]
        (_save_tar if output.endswith(".tar.gz") else _save_zip)(output, files)


def _save_zip(output: str, files: list[tuple[str, File]]) -> None:
    with zipfile.ZipFile(output, "w") as archive:
        for path, file in files:
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o100000 | file.mode) << 16
            archive.writestr(member, file.data, zipfile.ZIP_DEFLATED)


def _save_tar(output: str, files: list[tuple[str, File]]) -> None:
    with (
        open(output, "wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for path, file in files:
            member = tarfile.TarInfo(path)
            member.size, member.mode, member.mtime = len(file.data), file.mode, EPOCH
            archive.addfile(member, io.BytesIO(file.data))
