"""The platforms that Fatwood builds for. No other code spells a processor.

tools/platforms.py runs this file as Python, so it holds data alone, in what both languages share.
"""

PLATFORMS = {
    "linux-x86_64": {
        # In messages, and in the names of archives and jars.
        "title": "Linux on x86-64",
        "artifact": "linux-x64",

        # Bazel.
        "constraints": ["@platforms//cpu:x86_64", "@platforms//os:linux"],
        "bazel_cpu": "k8",

        # The compilers. The paths are inside their conda packages.
        "triple": "x86_64-unknown-linux-gnu",
        "gcc_triple": "x86_64-conda-linux-gnu",
        "sysroot": "x86_64-conda-linux-gnu/sysroot",
        "libc": "glibc_2.28",
        "loader": "ld-linux-x86-64.so.2",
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

        # The command that goes before a test's program, such as an emulator.
        "test_runner": [],
    },
}

# What is built for. It is also the platform of a lock of format 1, which names none.
DEFAULT_PLATFORM = "linux-x86_64"
