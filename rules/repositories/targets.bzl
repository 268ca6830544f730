"""The targets of each repository that Fatwood makes.

Folders are inputs as a whole. A sandbox then links one folder and not thousands of files, and a
wheel's own BUILD files and odd file names are never seen as labels.
"""

load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_python//python:py_library.bzl", "py_library")
load(":cuda/toolkit.bzl", "cuda_toolkit")
load(":repositories/distributions.bzl", "python_distribution", "torch_distribution")
load(":toolchain/cc.bzl", "locked_cc_toolchain")
load(":toolchain/python.bzl", "locked_python_runtime")

# buildifier: disable=unused-variable
def compilers_targets(name, facts):
    locked_cc_toolchain(name = name)
    native.exports_files(["libasan.so"])

# buildifier: disable=unused-variable
def action_python_targets(name, facts):
    native.filegroup(name = name, srcs = ["python"])

# buildifier: disable=unused-variable
def python_targets(name, facts):
    python_distribution(name = "distribution", include = "include", version = facts["version"])
    locked_python_runtime(name = "runtime")

    # Stands in for the interpreter when an extension is linked, so that every other undefined
    # symbol can be an error. It borrows the SONAME of a small library that every glibc has,
    # because the linker records it as needed.
    cc_binary(
        name = "api",
        srcs = ["python_api.c"],
        features = ["-asan"],
        linkopts = ["-Wl,-soname,libanl.so.1"],
        linkshared = True,
    )

# buildifier: disable=unused-variable
def site_packages_targets(name, facts):
    py_library(name = name, data = ["site-packages"], imports = ["site-packages"])

def torch_targets(name, facts):
    site_packages_targets("site_packages", facts)
    torch_distribution(
        name = name,
        include = "include",
        site_packages = "site-packages",
        libraries = {path: library for library, path in facts["libraries"].items()},
        **{key: value for key, value in facts.items() if key != "libraries"}
    )

# buildifier: disable=unused-variable
def cuda_headers_targets(name, facts):
    native.filegroup(name = name, srcs = ["include"])

def nvcc_targets(name, facts):
    cuda_toolkit(name = name, folder = "toolkit", device_runtime = "toolkit/lib/libcudadevrt.a", archs = facts["archs"])

# buildifier: disable=unused-variable
def programs_targets(name, facts):
    native.filegroup(name = name, srcs = ["prefix"])

def hub_targets(name, locks, parts):
    """Defines an alias for each part, which follows `--torch`.

    Args:
      name: Prefixes the names of the conditions.
      locks: The locks' names, with the default first.
      parts: Alias: its target, with {} for the lock's name.
    """
    choices = {"default": locks[0]} | {lock: lock for lock in locks}
    for choice in choices:
        native.config_setting(name = name + "_" + choice, flag_values = {Label("//config:torch"): choice})
    for part, target in parts.items():
        native.alias(
            name = part,
            actual = select(
                {name + "_" + choice: target.format(lock) for choice, lock in choices.items()},
                no_match_error = "--@fatwood//config:torch names no lock. There are: " + ", ".join(locks),
            ),
            visibility = ["//visibility:public"],
        )
