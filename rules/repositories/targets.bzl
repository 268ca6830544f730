"""The targets of each repository that Fatwood makes.

Folders are inputs as a whole. A sandbox then links one folder and not thousands of files, and a
wheel's own BUILD files and odd file names are never seen as labels.
"""

load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_python//python:py_library.bzl", "py_library")
load(":cuda/toolkit.bzl", "cuda_toolkit")
load(":repositories/distributions.bzl", "outside_folder", "python_distribution", "torch_distribution")
load(":toolchain/cc.bzl", "locked_cc_toolchain")
load(":toolchain/python.bzl", "locked_python_runtime")

def compilers_targets(name, facts):
    locked_cc_toolchain(name = name, platform = facts["platform"])
    native.exports_files(["libasan.so"])

# buildifier: disable=unused-variable
def action_python_targets(name, facts):
    native.filegroup(name = name, srcs = ["python"])

def python_targets(name, facts):
    python_distribution(name = "distribution", include = "include", platform = facts["platform"], runtime = "python", version = facts["version"])
    locked_python_runtime(name = "runtime", version = facts["version"], installed = facts.get("interpreter"))

    # Stands in for the interpreter when an extension is linked, so that every other undefined
    # symbol can be an error. It borrows the SONAME of a small library that every glibc has,
    # because the linker records it as needed.
    cc_binary(
        name = "api",
        srcs = ["python_api.c"],
        features = ["-asan", "-tsan"],
        linkopts = ["-Wl,-soname,libanl.so.1"],
        linkshared = True,
    )

def site_packages_targets(name, facts, data = ["site-packages"]):
    if "hub" in facts:
        py_library(name = name, deps = facts["hub"])
    else:
        py_library(name = name, data = data, imports = ["site-packages"])

def torch_targets(name, facts):
    """Defines torch for C++, and `site_packages` for Python.

    Args:
      name: The `torch_distribution`.
      facts: Its attributes. `hub` has the Python targets of a `pip.parse` hub, and `outside` the
        folders of an installed torch, for whose contents `packages.txt` stands in cache keys.
    """
    outside = facts.get("outside", {})
    runtime = ["packages.txt" if "site-packages" in outside else "site-packages"]
    if "hub" in facts:
        # Links to the hub's files, which caches accept as files and not inside a folder.
        runtime = native.glob(["site-packages/**"])
    for out, path in outside.items():
        outside_folder(name = "outside_" + out, out = out, path = path)
        runtime.append("outside_" + out)
    site_packages_targets("site_packages", facts, runtime)
    torch_distribution(
        name = name,
        include = "include",
        locked = "outside" not in facts,
        runtime = runtime,
        libraries = {path: library for library, path in facts["libraries"].items()},
        **{key: value for key, value in facts.items() if key not in ("hub", "libraries", "outside")}
    )

# buildifier: disable=unused-variable
def cuda_headers_targets(name, facts):
    native.filegroup(name = name, srcs = ["include"])

# buildifier: disable=unused-variable
def headers_targets(name, facts):
    cc_library(name = name, hdrs = native.glob(["include/**"]), includes = ["include"])

def nvcc_targets(name, facts):
    cuda_toolkit(name = name, folder = "toolkit", device_runtime = "toolkit/lib/libcudadevrt.a", archs = facts["archs"])

# buildifier: disable=unused-variable
def programs_targets(name, facts):
    native.filegroup(name = name, srcs = ["prefix"])

def hub_targets(name, choices, split, parts):
    """Defines an alias for each part, which follows `--torch`.

    Args:
      name: Prefixes the names of the conditions.
      choices: Value of `--torch`: the name in its repositories.
      split: The values that have other repositories when CUDA is on.
      parts: Alias: its target, with {} for the name.
    """
    conditions = {}
    for choice, prefix in choices.items():
        # The public flags and not `cuda_enabled`, so that compiles see the torch of their link.
        for flag in ["", "cuda", "nccl"] if choice in split else [""]:
            setting = "%s/%s/when_%s" % (name, choice, flag)
            switch = {Label("//config:" + flag): "true"} if flag else {}
            native.config_setting(name = setting, flag_values = {Label("//config:torch"): choice} | switch)
            conditions[setting] = prefix + (".cuda" if flag else "")
    for part, target in parts.items():
        native.alias(
            name = part,
            actual = select(
                {setting: target.format(prefix) for setting, prefix in conditions.items()},
                no_match_error = "--@fatwood//config:torch names no torch. There are: " + ", ".join(choices.keys()[1:]),
            ),
            visibility = ["//visibility:public"],
        )
