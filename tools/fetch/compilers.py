"""Lays out clang, lld, gcc and a manylinux_2_28 sysroot."""

from pathlib import Path

from tools.fetch import conda
from tools.fetch.lockfile import Lock

_TRIPLE = "x86_64-conda-linux-gnu"
_GCC = rf"lib/gcc/{_TRIPLE}/[\d.]+"

_CLANG_PLACES = {
    r"bin/clang-\d+": "clang/bin/clang",
    r"bin/lld": "clang/bin/ld.lld",
    r"lib/lib(?:LLVM|clang-cpp)\.so\.[\d.]+": r"clang/\g<0>",
    r"lib/lib(?:z|zstd|lzma|xml2|iconv|icuuc|icudata|stdc\+\+|gcc_s)\.so\.\d+": r"clang/\g<0>",
    r"lib/clang/\d+/(?:include|share)/.*": r"clang/\g<0>",
    r"lib/clang/\d+/lib/linux/libclang_rt\.(?:asan|tsan|fuzzer).*\.(?:a|syms)": r"clang/\g<0>",
    r"lib/clang/\d+/lib/linux/libclang_rt\.asan-x86_64\.so": "libasan.so",
}
_GCC_PLACES = {
    rf"bin/{_TRIPLE}-(gcc|g\+\+|as|ar|nm|objcopy|objdump|readelf|strip)": r"gcc/bin/\1",
    r"lib/lib(?:z|zstd)\.so\.1": r"gcc/\g<0>",
    rf"libexec/gcc/{_TRIPLE}/[\d.]+/cc1(?:plus)?": r"gcc/\g<0>",
    rf"{_GCC}/include(?:-fixed)?/(?!c\+\+).*": r"gcc/\g<0>",
    rf"{_GCC}/(crt\w+\.o|libgcc\.a|libgcc_eh\.a)": r"sysroot/usr/lib64/\1",
    rf"{_GCC}/libstdc\+\+\.a": "sysroot/usr/lib64/libstdc++_nonshared.a",
    rf"{_TRIPLE}/lib/libgcc_s\.so\.1": "sysroot/usr/lib64/libgcc_s.so.1",
    rf"(?:{_GCC}/include/c\+\+|{_TRIPLE}/include/c\+\+/[\d.]+)/(?:{_TRIPLE}/)?(.*)": (
        r"sysroot/usr/include/c++/\1"
    ),
    rf"{_TRIPLE}/(sysroot/usr/include/.*)": r"\1",
    rf"{_TRIPLE}/(sysroot/lib64/[^/]+\.so\.\d+)": r"\1",
    rf"{_TRIPLE}/(sysroot/usr/lib64/[^/]+(?:\.o|\.so|_nonshared\.a))": r"\1",
}
_BASELINE_PLACES = {r"lib/libstdc\+\+\.so\.6": "sysroot/usr/lib64/libstdc++.so.6"}

# The oldest supported libstdc++ comes first, and only what it lacks is linked statically. With
# libgcc it is the other way round, since its helpers hold no state.
_LINKER_SCRIPTS = {
    "libstdc++.so": "INPUT(libstdc++.so.6 libstdc++_nonshared.a)\n",
    "libgcc_s.so": "INPUT(libgcc.a libgcc_s.so.1)\n",
}


def lay_out(lock: Lock, target: Path) -> None:
    conda.select(lock.conda_packages("clang"), _CLANG_PLACES, target)
    conda.select(lock.conda_packages("gcc"), _GCC_PLACES, target)
    conda.select(lock.conda_packages("baseline_libstdcxx"), _BASELINE_PLACES, target)
    for name, script in _LINKER_SCRIPTS.items():
        (target / "sysroot/usr/lib64" / name).write_text(script)
