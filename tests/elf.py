"""Reads shared objects: what they need, and the device code that they hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

# The newest symbol versions that auditwheel's manylinux_2_28 policy allows on x86-64.
MANYLINUX = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


class Binary:
    def __init__(self, path):
        self.path = Path(path)
        with self.path.open("rb") as handle:
            elf = ELFFile(handle)
            tags = list(elf.get_section_by_name(".dynamic").iter_tags())
            self.needed = [tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"]
            self.soname = next((t.soname for t in tags if t.entry.d_tag == "DT_SONAME"), None)
            self.rpaths = [
                path for t in tags if t.entry.d_tag == "DT_RPATH" for path in t.rpath.split(":")
            ]
            symbols = elf.get_section_by_name(".dynsym").iter_symbols()
            self.undefined = [s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s.name]
            needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
            self.versions = [aux.name for _, auxiliary in needs for aux in auxiliary]

    def assert_portable(self):
        assert any(version.startswith("GLIBC_") for version in self.versions)
        for version in self.versions:
            family, _, number = version.partition("_")
            if family in MANYLINUX:
                assert tuple(map(int, number.split("."))) <= MANYLINUX[family], version
        assert self.rpaths
        assert all(path.startswith("$ORIGIN") for path in self.rpaths)
        output_base = os.environ["TEST_SRCDIR"].partition("/sandbox/")[0].partition("/execroot/")[0]
        data = self.path.read_bytes()
        assert os.fsencode(output_base) not in data
        assert not re.search(rb"/(?:execroot|sandbox)/", data)


def mapped_files():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {Path(line[line.index("/") :]) for line in lines if ".so" in line}


def cuobjdump(*arguments, cwd=None):
    program = next(p for root in sys.path for p in Path(root).glob("nvidia/*/bin/cuobjdump"))
    return subprocess.check_output([program, *arguments], cwd=cwd, text=True)
