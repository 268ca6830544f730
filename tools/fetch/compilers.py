"""Lays out clang, lld, gcc and a platform's sysroot."""

import re
from pathlib import Path

from tools.errors import UserError
from tools.fetch import conda
from tools.fetch.lockfile import Lock, Package
from tools.platforms import PLATFORMS, Platform

BASELINE = r"(?:[\w-]+/)?lib/libstdc\+\+\.so\.6"

# The oldest supported libstdc++ comes first, and only what it lacks is linked statically. With
# libgcc it is the other way round, since its helpers hold no state.
_LINKER_SCRIPTS = {
    "libstdc++.so": "INPUT(libstdc++.so.6 libstdc++_nonshared.a)\n",
    "libgcc_s.so": "INPUT(libgcc.a libgcc_s.so.1)\n",
}

# The packages of which a binary holds parts, beside gcc's own libraries.
_LINKED = re.compile(r"mingw-.*-(?:crt|winpthreads)-git")


def packages_for(lock: Lock, group: str, platform: Platform) -> list[Package]:
    """A group that is for another platform than the lock's is named after it: `gcc.PLATFORM`."""
    if platform == lock.platform:
        return lock.conda_packages(group)
    if f"{group}.{platform.name}" not in lock.conda:
        offered = [lock.platform, *(p for p in PLATFORMS.values() if f"gcc.{p.name}" in lock.conda)]
        raise UserError(
            f"{lock.path} has no {group} for {platform.title} that runs on {lock.platform.title}. "
            f"This machine builds for {', '.join(p.title for p in offered)}."
        )
    return lock.conda_packages(f"{group}.{platform.name}")


def _clang_places(host: Platform) -> dict[str, str]:
    runtimes = rf"lib/clang/\d+/lib/{Path(host.asan_library).parent}"
    return {
        r"bin/clang-\d+": "clang/bin/clang",
        r"bin/lld": "clang/bin/ld.lld",
        r"lib/lib(?:LLVM|clang-cpp)\.so\.[\d.]+": r"clang/\g<0>",
        r"lib/lib(?:z|zstd|lzma|xml2|iconv|icuuc|icudata|stdc\+\+|gcc_s)\.so\.\d+": r"clang/\g<0>",
        r"lib/clang/\d+/(?:include|share)/.*": r"clang/\g<0>",
        rf"{runtimes}/libclang_rt\.(?:asan|tsan|fuzzer).*\.(?:a|syms)": r"clang/\g<0>",
        rf"lib/clang/\d+/lib/{re.escape(host.asan_library)}": "libasan.so",
    }


def _gcc_places(platform: Platform) -> dict[str, str]:
    triple, sysroot = re.escape(platform.gcc_triple), re.escape(platform.sysroot)
    gcc = rf"lib/gcc/{triple}/[\d.]+"
    places = {
        rf"bin/{triple}-(as|ar|nm|objcopy|objdump|readelf|strip)": r"gcc/bin/\1",
        r"lib/lib(?:z|zstd)\.so\.1": r"gcc/\g<0>",
        rf"(?:{gcc}/include/c\+\+|{triple}/include/c\+\+/[\d.]+)/(?:{triple}/)?(.*)": (
            r"sysroot/usr/include/c++/\1"
        ),
        rf"{sysroot}/(usr/include/.*)": r"sysroot/\1",
        r"share/licenses/(gcc/.*)": r"licences/\1",
    }
    if platform.is_windows:
        return places | {
            rf"{gcc}/(crt\w+\.o|lib(?:gcc|gcc_eh|stdc\+\+)\.a)": r"sysroot/usr/lib/\1",
            rf"{sysroot}/(usr/lib/[^/]+(?<!\.dll)\.[ao])": r"sysroot/\1",
        }
    return places | {
        rf"bin/{triple}-(gcc|g\+\+)": r"gcc/bin/\1",
        rf"libexec/gcc/{triple}/[\d.]+/cc1(?:plus)?": r"gcc/\g<0>",
        rf"{gcc}/include(?:-fixed)?/(?!c\+\+).*": r"gcc/\g<0>",
        rf"{gcc}/(crt\w+\.o|libgcc\.a|libgcc_eh\.a)": r"sysroot/usr/lib64/\1",
        rf"{gcc}/libstdc\+\+\.a": "sysroot/usr/lib64/libstdc++_nonshared.a",
        rf"(?:{triple}/lib|{gcc})/libgcc_s\.so\.1": "sysroot/usr/lib64/libgcc_s.so.1",
        rf"{sysroot}/(lib64/[^/]+\.so\.\d+)": r"sysroot/\1",
        rf"{sysroot}/lib64/{re.escape(Path(platform.loader).name)}": f"sysroot/{platform.loader}",
        rf"{sysroot}/(usr/lib64/[^/]+(?:\.o|\.so|_nonshared\.a))": r"sysroot/\1",
    }


def _start_streams_in_each_file(header: Path) -> None:
    """From gcc 13, <iostream> counts on the library to make `cout`, which the baseline does not."""
    text = header.read_text()
    condition = r"#if !\([^#]*__has_attribute\(__init_priority__\)\)"
    header.unlink()  # It is a hard link to the package's own file.
    header.write_text(re.sub(condition, "#if 1", text))


def lay_out(lock: Lock, platform: Platform, target: Path) -> None:
    """`lock` is that of the machine that compiles."""
    gcc = packages_for(lock, "gcc", platform)
    conda.select(lock.conda_packages("clang"), _clang_places(lock.platform), target)
    conda.select(gcc, _gcc_places(platform), target)
    conda.copy_licences([p for p in gcc if _LINKED.fullmatch(p.name)], target / "licences")
    if platform.is_windows:
        return
    baseline = packages_for(lock, "baseline_libstdcxx", platform)
    conda.select(baseline, {BASELINE: "sysroot/usr/lib64/libstdc++.so.6"}, target)
    _start_streams_in_each_file(target / "sysroot/usr/include/c++/iostream")
    for name, script in _LINKER_SCRIPTS.items():
        (target / "sysroot/usr/lib64" / name).write_text(script)
