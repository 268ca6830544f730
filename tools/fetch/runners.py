"""Lays out what runs another platform's programs on this machine, with a script named `run`."""

import re
import shutil
from pathlib import Path

from tools.fetch import apt, apt_sources, compilers, conda, debian_lock, store
from tools.fetch.lockfile import Lock
from tools.platforms import Platform

# Scripts and this machine's own programs run as they are. A program that starts another comes back
# here, with qemu's option for argv[0] first.
_QEMU = """\
#!/bin/sh
here=$(cd -P "$(dirname "$0")" && pwd) || exit
program=$1
[ "$1" != -0 ] || program=$3
case $(od -An -tx1 -N19 "$program" 2>/dev/null | tr -d ' \\n') in
7f454c46*{elf_machine}) ;;
*) [ "$1" != -0 ] || shift 2; exec "$@" ;;
esac
export QEMU_CPU="${{QEMU_CPU:-{cpu}}}" QEMU_EXECVE="$here/run"
exec "$here/qemu/bin/qemu" -L "$here/root" "$@"
"""

# Each run has a Windows of its own. Links in place of wine's set-up make that take no time.
_WINE = """\
#!/bin/sh
[ "$(head -c2 "$1")" = MZ ] || exec "$@"
wine=$(cd -P "$(dirname "$0")/wine" && pwd) || exit
WINEPREFIX=$(mktemp -d) || exit
export WINEPREFIX WINEDEBUG="${{WINEDEBUG:--all,err+module}}" LC_ALL=C.UTF-8
export LD_LIBRARY_PATH="$wine/{unix_libraries}"
server=$wine/usr/lib/wine/wineserver
trap '"$server" -k; "$server" -w; rm -rf "$WINEPREFIX"' EXIT
mkdir -p "$WINEPREFIX/drive_c/windows/temp" "$WINEPREFIX/dosdevices"
ln -s ../drive_c "$WINEPREFIX/dosdevices/c:"
ln -s / "$WINEPREFIX/dosdevices/z:"
ln -s "$wine/{libraries}" "$WINEPREFIX/drive_c/windows/system32"
echo disable >"$WINEPREFIX/.update-timestamp"
"$wine/usr/lib/wine/wine64" "$@"
"""

_NO_WINE = (
    "wine comes from Debian, and apt has no Debian mirror here. Name one in "
    "FATWOOD_DEBIAN_MIRROR, or install wine yourself and pass --run_under=wine."
)


def _lay_out_qemu(lock: Lock, platform: Platform, target: Path) -> str:
    programs = {
        f"bin/{platform.runner['program']}": "qemu/bin/qemu",
        r"lib/[^/]+\.so\.\d+": r"qemu/\g<0>",
    }
    conda.select(compilers.packages_for(lock, "runner", platform), programs, target)

    # The oldest system that is supported, so that a test shows a program to run on it.
    sysroot = re.escape(platform.sysroot)
    system = {
        rf"{sysroot}/(lib64/[^/]+\.so\.\d+)": r"root/\1",
        rf"{sysroot}/lib64/{re.escape(Path(platform.loader).name)}": f"root/{platform.loader}",
        r"lib/gcc/.*/libgcc_s\.so\.1": "root/lib64/libgcc_s.so.1",
    }
    conda.select(compilers.packages_for(lock, "gcc", platform), system, target)
    baseline = compilers.packages_for(lock, "baseline_libstdcxx", platform)
    conda.select(baseline, {compilers.BASELINE: "root/lib64/libstdc++.so.6"}, target)
    return _QEMU.format(**platform.runner)


def _lay_out_wine(platform: Platform, target: Path) -> str:
    unpacked, wine = target / "unpacked", target / "wine"
    unpacked.mkdir()
    lock = debian_lock.read(debian_lock.WINE_PATH)
    if notice := apt.unpack(list(lock.packages), unpacked, lock):
        store.progress(notice)

    # Bazel's caches refuse links inside an input folder.
    libraries = Path(platform.runner["libraries"])
    for folder in ("usr/lib", "usr/share/wine"):
        store.link_resolved(unpacked / folder, wine / folder)
    # Debian's script for the server, and its installer, know only /usr.
    store.link_file(wine / "usr/lib/wine/wineserver64", wine / "usr/lib/wine/wineserver")
    zlib = unpacked / "usr" / platform.gcc_triple / "lib/zlib1.dll"
    store.link_file(zlib, wine / libraries / zlib.name)
    shutil.rmtree(unpacked)
    return _WINE.format(libraries=libraries, unix_libraries=libraries.parents[1])


def lay_out(lock: Lock, platform: Platform, target: Path) -> str:
    """Returns why this machine cannot have it, or nothing. Tests can then skip with that reason."""
    compilers.packages_for(lock, "gcc", platform)  # Refuses a pair that is not offered.
    if platform.runner["kind"] == "qemu":
        script = _lay_out_qemu(lock, platform, target)
    elif apt_sources.mirrors():
        script = _lay_out_wine(platform, target)
    else:
        return _NO_WINE
    (target / "run").write_text(script)
    (target / "run").chmod(0o755)
    return ""
