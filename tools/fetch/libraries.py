"""Lays out a lock's C and C++ libraries, such as libjpeg, which come from conda-forge."""

import re
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.fetch import conda, store, support
from tools.fetch.lockfile import UPDATE, Lock, Package

GROUP = "libraries"

# A process has those of the system and of torch already.
_COMPILERS_OWN = re.compile(r"_openmp_mutex|_?lib(?:gcc|gomp|stdcxx)(?:-ng|_mutex)?")


def packages(lock: Lock) -> list[Package]:
    return [p for p in lock.conda_packages(GROUP) if not _COMPILERS_OWN.fullmatch(p.name)]


def _soname(path: Path) -> str:
    """Empty for a file that is no shared library, such as a linker's script."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as handle:
        if handle.read(4) != b"\x7fELF":
            return ""
        elf: Any = ELFFile(handle)
        sections = elf.iter_sections("SHT_DYNAMIC")
        names = [tag.soname for section in sections for tag in section.iter_tags("DT_SONAME")]
        return str(names[0]) if names else path.name


def lay_out(lock: Lock, target: Path) -> dict[str, object]:
    """Returns the attributes of the repository's target."""
    if GROUP not in lock.conda:
        raise UserError(
            f"{lock.path} has no conda.{GROUP}, which @fatwood//libs:locked stands for. In a .json "
            f'lock, add it with "requires": ["libjpeg-turbo"] or the like, and run {UPDATE}.'
        )
    support.make_importable("packaging")
    (target / "include").mkdir()
    (target / "locked_lib").mkdir()
    conda.select(packages(lock), {r"include/.*": r"\g<0>"}, target)
    folders = {""}
    for tree in conda.fetch(packages(lock)):
        for path in tree.glob("lib/*.so*"):
            if path.is_file() and not path.is_symlink() and (name := _soname(path)):
                store.link_file(path, target / "locked_lib" / name)
        for path in (path for path in tree.glob("*/pkgconfig/*.pc") if path.is_file()):
            text = path.read_text(errors="replace")
            folders.update(re.findall(r"(?:/include|\$\{includedir\})(/[\w.+-]+)\s", text))
    return {
        "folders": sorted(name for name in folders if (target / f"include{name}").is_dir()),
        "libraries": sorted(str(p.relative_to(target)) for p in target.glob("locked_lib/*")),
    }
