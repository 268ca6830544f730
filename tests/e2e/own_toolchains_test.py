"""Builds the core in another workspace, with C++ toolchains that are not Fatwood's."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.e2e.workspace import CHECKOUT, Workspace
from tests.platforms import quickstart
from tests.platforms.quickstart import LINUX, run

(ZIG,) = Path(os.environ["ZIG"], "bin").resolve().glob("*zig")

BUILD = """
load("@rules_cc//cc:cc_binary.bzl", "cc_binary")

cc_binary(name = "train", srcs = ["train.c"], deps = ["@fatwood//:libfatwood_core_static"])
"""

# Bazel's own rule makes a toolchain for any compiler that takes gcc's options.
TOOLCHAIN = """
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "own",
    abi_version = "own",
    compiler = "own",
    cpu = "own",
    cxx_builtin_include_directories = ["/"],
    host_system_name = "own",
    link_libs = ["-lstdc++", "-lm", "-pthread"],
    opt_compile_flags = ["-O2", "-DNDEBUG"],
    target_libc = "own",
    target_system_name = "own",
    tool_paths = {{
        tool: "{compiler}" if tool == "gcc" else "/usr/bin/" + tool
        for tool in "ar cpp dwp gcc gcov ld llvm-cov nm objcopy objdump strip".split(" ")
    }},
    toolchain_identifier = "own",
)
filegroup(name = "nothing")
cc_toolchain(
    name = "own",
    toolchain_config = ":config",
    all_files = ":nothing",
    compiler_files = ":nothing",
    dwp_files = ":nothing",
    linker_files = ":nothing",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
)
toolchain(
    name = "toolchain",
    toolchain = ":own",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
"""


def build_and_train(folder, compiler, *options):
    """Returns the program's bytes."""
    files = {"BUILD": BUILD, "own/BUILD": TOOLCHAIN.format(compiler=compiler)}
    files["train.c"] = (CHECKOUT / "examples/quickstart/train.c").read_text()
    with Workspace.downstream(folder, files) as workspace:
        workspace.run("build", "-k", "--extra_toolchains=//own:toolchain", *options, "//:train")
        program = shutil.copy(workspace.root / "bazel-bin/train", folder)
    quickstart.assert_trained(run(LINUX, program, cwd=quickstart.prepare(folder / "digits")))
    return Path(program).read_bytes()


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_machines_gcc(tmp_path):
    program = build_and_train(tmp_path, shutil.which("gcc"))
    assert b"GCC: (" in program
    assert b"clang version" not in program


def test_zigs_clang_with_musl_and_libcxx(tmp_path):
    compiler = tmp_path / "cc"
    # zig's own runtime lacks what tells the processor's features.
    libgcc = subprocess.check_output(["gcc", "-print-libgcc-file-name"], text=True).strip()
    subprocess.check_call(["ar", "x", libgcc, "cpuinfo.o"], cwd=tmp_path)
    compiler.write_text(
        f"#!/bin/sh\nexport ZIG_GLOBAL_CACHE_DIR={tmp_path} ZIG_LOCAL_CACHE_DIR={tmp_path}\n"
        f'exec {ZIG} cc -target x86_64-linux-musl -mcpu=baseline+evex512 -g0 "$@" -lc++\n'
    )
    compiler.chmod(0o755)
    options = ["--spawn_strategy=local", "--disk_cache=", f"--linkopt={tmp_path}/cpuinfo.o"]
    build_and_train(tmp_path, compiler, *options)
    loader = subprocess.run(
        ["ldd", tmp_path / "train"], capture_output=True, text=True, check=False
    )
    assert "not a dynamic executable" in loader.stderr
