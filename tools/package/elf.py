"""What a shared object needs of the system that loads it."""

import re
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from tools.platforms import PLATFORMS

# What auditwheel's manylinux_2_28 policy allows, without its graphics libraries.
_NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
SYSTEM_LIBRARIES = re.compile(
    "|".join(re.escape(Path(row.loader).name) for row in PLATFORMS.values() if row.loader)
    + r"|lib(?:c|m|stdc\+\+)\.so\.6|lib(?:dl|resolv)\.so\.2|libpthread\.so\.0"
    r"|lib(?:anl|gcc_s|mvec|nsl|rt|util|z)\.so\.1"
)
_TORCH_CXX = re.compile(r"_Z(?:T[VIS]|GV)?N?K?(?:3c10|2at|5torch|6caffe2)")


def is_elf(path: str | Path) -> bool:
    with open(path, "rb") as handle:
        return handle.read(4) == b"\x7fELF"


class Elf:
    def __init__(self, path: str | Path) -> None:
        with open(path, "rb") as handle:
            elf: Any = ELFFile(handle)
            tags = [tag for s in elf.iter_sections("SHT_DYNAMIC") for tag in s.iter_tags()]
            self.needed: list[str] = [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"]
            self.is_dynamic = bool(tags)
            notes = [note for s in elf.iter_sections("SHT_NOTE") for note in s.iter_notes()]
            self.build_id: str = next(
                (n.n_desc for n in notes if n.n_type == "NT_GNU_BUILD_ID"), ""
            )
            symbols = [each for s in elf.iter_sections("SHT_DYNSYM") for each in s.iter_symbols()]
            undefined = [each.name for each in symbols if each["st_shndx"] == "SHN_UNDEF"]
            self.uses_torch_cxx = any(_TORCH_CXX.match(name) for name in undefined)
            needs = [
                each for s in elf.iter_sections("SHT_GNU_verneed") for each in s.iter_versions()
            ]
            self.versions: list[str] = [aux.name for _, auxiliary in needs for aux in auxiliary]

    def too_new(self) -> list[str]:
        """The symbol versions that manylinux_2_28 lacks."""
        parsed = ((v, *v.partition("_")[::2]) for v in sorted(set(self.versions)))
        return [
            version
            for version, family, number in parsed
            if family in _NEWEST
            and tuple(map(int, re.findall(r"\d+", number) or ["99"])) > _NEWEST[family]
            and not version.startswith(("CXXABI_TM", "CXXABI_FLOAT128"))
        ]
