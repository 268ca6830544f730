"""The platforms that Fatwood builds for. No other code spells a processor.

tools/platforms.py runs this file as Python, so it holds data alone, in what both languages share.
A platform with `markers` has torch and Python, and can be the machine that builds. Any other has
the core alone.
"""

PLATFORMS = {
    "linux-x86_64": {
        # In messages, and in the names of archives and jars. .NET knows it by the latter too.
        "title": "Linux on x86-64",
        "artifact": "linux-x64",

        # Bazel. `jvm` is how Java, and so Bazel, names the system and the processor.
        "constraints": ["@platforms//cpu:x86_64", "@platforms//os:linux"],
        "bazel_cpu": "k8",
        "jvm": "linux-amd64",

        # The compilers. The paths are inside their conda packages.
        "triple": "x86_64-unknown-linux-gnu",
        "gcc_triple": "x86_64-conda-linux-gnu",
        "sysroot": "x86_64-conda-linux-gnu/sysroot",
        "libc": "glibc_2.28",
        "loader": "lib64/ld-linux-x86-64.so.2",
        "asan_library": "linux/libclang_rt.asan-x86_64.so",

        # The registries. `conda_system` is the oldest system that locked programs have to run on.
        "conda_folder": "linux-64",
        "conda_system": {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"},
        "debian_architecture": "amd64",
        "image": {"architecture": "amd64", "os": "linux"},

        # Python. A lock takes wheels with any of `wheel_tags`. A wheel that is built here gets the
        # first of them if it is checked against that policy, and otherwise `unchecked_wheel_tag`.
        "markers": {"os_name": "posix", "platform_machine": "x86_64", "platform_system": "Linux", "sys_platform": "linux"},
        "wheel_tags": ["manylinux_2_%d_x86_64" % minor for minor in range(28, 4, -1)] +
                      ["manylinux%d_x86_64" % policy for policy in (2014, 2010, 1)],
        "unchecked_wheel_tag": "linux_x86_64",

        # How the names of files end. {} is Python's version without its dot.
        "endings": {"extension": ".cpython-{}-x86_64-linux-gnu.so", "library": ".so", "program": ""},

        # What runs its programs on another platform's machine. qemu has the processor to emulate
        # unless QEMU_CPU names one, and the byte by which an ELF header names the architecture.
        "runner": {"kind": "qemu", "program": "qemu-execve-x86_64", "cpu": "max", "elf_machine": "3e"},
    },
    "linux-aarch64": {
        "title": "Linux on Arm",
        "artifact": "linux-arm64",
        "constraints": ["@platforms//cpu:aarch64", "@platforms//os:linux"],
        "bazel_cpu": "aarch64",
        "jvm": "linux-aarch64",
        "triple": "aarch64-unknown-linux-gnu",
        "gcc_triple": "aarch64-conda-linux-gnu",
        "sysroot": "aarch64-conda-linux-gnu/sysroot",
        "libc": "glibc_2.28",
        "loader": "lib/ld-linux-aarch64.so.1",
        "asan_library": "linux/libclang_rt.asan-aarch64.so",
        "conda_folder": "linux-aarch64",
        "conda_system": {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"},
        "debian_architecture": "arm64",
        "image": {"architecture": "arm64", "os": "linux"},
        "markers": {"os_name": "posix", "platform_machine": "aarch64", "platform_system": "Linux", "sys_platform": "linux"},
        "wheel_tags": ["manylinux_2_%d_aarch64" % minor for minor in range(28, 16, -1)] + ["manylinux2014_aarch64"],
        "unchecked_wheel_tag": "linux_aarch64",
        "endings": {"extension": ".cpython-{}-aarch64-linux-gnu.so", "library": ".so", "program": ""},
        "runner": {"kind": "qemu", "program": "qemu-execve-aarch64", "cpu": "neoverse-n1", "elf_machine": "b7"},
    },
    "windows-x86_64": {
        "title": "Windows on x86-64",
        "artifact": "win-x64",
        "constraints": ["@platforms//cpu:x86_64", "@platforms//os:windows"],
        "bazel_cpu": "x64_windows",
        "jvm": "windows-amd64",
        "triple": "x86_64-w64-mingw32",
        "gcc_triple": "x86_64-w64-mingw32",
        "sysroot": "x86_64-w64-mingw32/sysroot",
        "libc": "ucrt",
        "conda_folder": "win-64",
        "conda_system": {"__win": "10"},
        "debian_architecture": "amd64",
        "endings": {"library": ".dll", "program": ".exe"},

        # `libraries` is the folder of Debian's package that has Windows' DLLs.
        "runner": {"kind": "wine", "libraries": "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"},
    },
}

# The platform of a lock of format 1, which names none.
FIRST_PLATFORM = "linux-x86_64"
