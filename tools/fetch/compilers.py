"""Lays out clang, lld, gcc and the platform's sysroot."""

import re
from pathlib import Path

from tools.fetch import conda
from tools.fetch.lockfile import Lock
from tools.platforms import Platform

_BASELINE_PLACES = {r"lib/libstdc\+\+\.so\.6": "sysroot/usr/lib64/libstdc++.so.6"}

# The oldest supported libstdc++ comes first, and only what it lacks is linked statically. With
# libgcc it is the other way round, since its helpers hold no state.
_LINKER_SCRIPTS = {
    "libstdc++.so": "INPUT(libstdc++.so.6 libstdc++_nonshared.a)\n",
    "libgcc_s.so": "INPUT(libgcc.a libgcc_s.so.1)\n",
}


def _clang_places(platform: Platform) -> dict[str, str]:
    runtimes = rf"lib/clang/\d+/lib/{Path(platform.asan_library).parent}"
    return {
        r"bin/clang-\d+": "clang/bin/clang",
        r"bin/lld": "clang/bin/ld.lld",
        r"lib/lib(?:LLVM|clang-cpp)\.so\.[\d.]+": r"clang/\g<0>",
        r"lib/lib(?:z|zstd|lzma|xml2|iconv|icuuc|icudata|stdc\+\+|gcc_s)\.so\.\d+": r"clang/\g<0>",
        r"lib/clang/\d+/(?:include|share)/.*": r"clang/\g<0>",
        rf"{runtimes}/libclang_rt\.(?:asan|tsan|fuzzer).*\.(?:a|syms)": r"clang/\g<0>",
        rf"lib/clang/\d+/lib/{re.escape(platform.asan_library)}": "libasan.so",
    }


def _gcc_places(platform: Platform) -> dict[str, str]:
    triple, sysroot = re.escape(platform.gcc_triple), re.escape(platform.sysroot)
    gcc = rf"lib/gcc/{triple}/[\d.]+"
    return {
        rf"bin/{triple}-(gcc|g\+\+|as|ar|nm|objcopy|objdump|readelf|strip)": r"gcc/bin/\1",
        r"lib/lib(?:z|zstd)\.so\.1": r"gcc/\g<0>",
        rf"libexec/gcc/{triple}/[\d.]+/cc1(?:plus)?": r"gcc/\g<0>",
        rf"{gcc}/include(?:-fixed)?/(?!c\+\+).*": r"gcc/\g<0>",
        rf"{gcc}/(crt\w+\.o|libgcc\.a|libgcc_eh\.a)": r"sysroot/usr/lib64/\1",
        rf"{gcc}/libstdc\+\+\.a": "sysroot/usr/lib64/libstdc++_nonshared.a",
        rf"{triple}/lib/libgcc_s\.so\.1": "sysroot/usr/lib64/libgcc_s.so.1",
        rf"(?:{gcc}/include/c\+\+|{triple}/include/c\+\+/[\d.]+)/(?:{triple}/)?(.*)": (
            r"sysroot/usr/include/c++/\1"
        ),
        rf"{sysroot}/(usr/include/.*)": r"sysroot/\1",
        rf"{sysroot}/(lib64/[^/]+\.so\.\d+)": r"sysroot/\1",
        rf"{sysroot}/(usr/lib64/[^/]+(?:\.o|\.so|_nonshared\.a))": r"sysroot/\1",
    }


def lay_out(lock: Lock, target: Path) -> None:
    conda.select(lock.conda_packages("clang"), _clang_places(lock.platform), target)
    conda.select(lock.conda_packages("gcc"), _gcc_places(lock.platform), target)
    conda.select(lock.conda_packages("baseline_libstdcxx"), _BASELINE_PLACES, target)
    for name, script in _LINKER_SCRIPTS.items():
        (target / "sysroot/usr/lib64" / name).write_text(script)
