"""Reads an extension's sources, for the headers and the libraries that they use."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.compile import lean, pch, scan

HEADER_SUFFIXES = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp")
TIERS = ("none", "tensor", "aten", "library", "autograd", "torch", "python", "full")

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:[<"]([^>"\n]+)[>"]|\w)', re.MULTILINE)


class Sources:
    """Some files, and all that they include under any condition from `include_dirs`."""

    def __init__(
        self,
        files: Sequence[str],
        include_dirs: Sequence[str],
        root: str = "",
        in_memory: Iterable[str] = (),
    ) -> None:
        """Headers may also be named from `root`. `in_memory` has the texts of further sources."""
        self._files, self._include_dirs = files, [*include_dirs, *filter(None, [root])]
        self.included: set[str] = set()
        texts, pending = [], list(files)

        def read(text: str, folders: Sequence[str]) -> None:
            texts.append(scan.strip_comments(text))
            for name in _INCLUDE.findall(texts[-1]):
                found = (
                    self.find(name, [*folders, *self._include_dirs])
                    if name
                    else self._every_header(folders)
                )
                pending.extend(found - self.included)
                self.included |= found

        for text in in_memory:
            read(text, include_dirs)
        while pending:
            path = Path(pending.pop())
            read(path.read_text("utf-8-sig", "replace"), [str(path.parent), *include_dirs])
        self.text = "\n".join(texts)

    @property
    def uses_threads(self) -> bool:
        """Whether -fopenmp changes what the files do."""
        uses_torch = re.search(r"\bparallel_(?:for|reduce)\b", self.text)
        return bool(uses_torch) or scan.Scan(text=self.text).uses_openmp

    @staticmethod
    def find(name: str, folders: Iterable[str]) -> set[str]:
        paths = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
        return set([path for path in paths if os.path.isfile(path)][:1])

    @staticmethod
    def _every_header(folders: Iterable[str]) -> set[str]:
        """What `#include MACRO` may lead to."""
        paths = (path for folder in folders for path in Path(folder).rglob("*"))
        return {str(path) for path in paths if path.suffix in HEADER_SUFFIXES and path.is_file()}

    def largest_tier(self, defines: Sequence[str], table: pch.TierTable) -> str:
        """The largest precompiled header that any of the files would be given."""
        macros = ["TORCH_API_INCLUDE_EXTENSION_H", *(each.partition("=")[0] for each in defines)]
        best = 0
        for file in self._files:
            result = scan.scan(file, self._include_dirs, macros)
            tiers = pch.included_tiers(TIERS[1:], table, result, macros, lean.unused_parts(result))
            best = max(best, len(list(tiers)))
        return TIERS[best]
