"""The targets of each repository that Fatwood makes.

Folders are inputs as a whole. A sandbox then links one folder and not thousands of files, and a
wheel's own BUILD files and odd file names are never seen as labels.
"""

load("@fatwood_platforms//:host.bzl", "HOST")
load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_python//python:py_library.bzl", "py_library")
load(":cuda/toolkit.bzl", "cuda_toolkit")
load(":link/wheel_library.bzl", "locked_libraries")
load(":platforms.bzl", "PLATFORMS")
load(":repositories/distributions.bzl", "not_offered", "outside_folder", "python_distribution", "torch_distribution")
load(":toolchain/cc.bzl", "locked_cc_toolchain")
load(":toolchain/python.bzl", "locked_python_runtime")
load(":toolchain/runner.bzl", "runner")

def compilers_targets(name, facts):
    locked_cc_toolchain(name = name, platform = facts["platform"])
    native.exports_files(["libasan.so"])
    native.filegroup(name = "third_party", srcs = ["licences"])

def runner_targets(name, facts):
    """Defines the program that goes before another platform's, and its `files`.

    Args:
      name: The program's name.
      facts: `missing` says why this machine cannot have it. `files` is then empty.
    """
    native.filegroup(name = "files", srcs = native.glob(["qemu", "root", "run", "wine"], exclude_directories = 0, allow_empty = True))
    if facts["missing"]:
        not_offered(name = name, message = facts["missing"])
    else:
        runner(name = name, script = "run", files = ":files")

# buildifier: disable=unused-variable
def action_python_targets(name, facts):
    native.filegroup(name = name, srcs = ["python"])

def python_targets(name, facts):
    python_distribution(name = "distribution", include = "include", platform = facts["platform"], runtime = "python", version = facts["version"])
    locked_python_runtime(name = "runtime", version = facts["version"], platform = facts["platform"], installed = facts.get("interpreter"))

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
    native.filegroup(name = "third_party", srcs = ["licences"])

def libraries_targets(name, facts):
    locked_libraries(name = name, include = "include", **facts)

def nvcc_targets(name, facts):
    cuda_toolkit(name = name, folder = "toolkit", device_runtime = "toolkit/lib/libcudadevrt.a", archs = facts["archs"])

# buildifier: disable=unused-variable
def programs_targets(name, facts):
    native.filegroup(name = name, srcs = ["prefix"])

def _why_not(choice, platform, locked):
    title = PLATFORMS[platform]["title"]
    if "markers" not in PLATFORMS[platform]:
        with_torch = " and ".join([row["title"] for row in PLATFORMS.values() if "markers" in row])
        return "this needs torch or Python, which Fatwood offers for %s. For %s it offers the core, which needs neither: @fatwood//:libfatwood_core, :core_archive and `fatwood_core_library`." % (with_torch, title)
    if choice not in locked:
        return "--torch=%s is a torch of this machine, and the build is for %s. Choose one with a lock: %s." % (choice, title, ", ".join([name for name in locked if name != "default"]))
    return ""

def hub_targets(name, choices, split, parts, locked):
    """Defines an alias for each part, which follows `--torch` and the platform.

    Args:
      name: Prefixes the names of the conditions.
      choices: Value of `--torch`: the name in its repositories.
      split: The values that have other repositories when CUDA is on.
      parts: Alias: its target, with {} for the name.
      locked: The values that have repositories for other platforms too. With None, the parts are
        this machine's whatever the platform.
    """
    conditions, refusals = {}, {}
    platforms = [] if locked == None else [platform for platform in PLATFORMS if platform != HOST]
    for choice, prefix in choices.items():
        # The public flags and not `cuda_enabled`, so that compiles see the torch of their link.
        for flag in ["", "cuda", "nccl"] if choice in split else [""]:
            for platform in [""] + platforms:
                setting = "%s/%s/when_%s_%s" % (name, choice, flag, platform)
                native.config_setting(
                    name = setting,
                    flag_values = {Label("//config:torch"): choice} | ({Label("//config:" + flag): "true"} if flag else {}),
                    constraint_values = [Label(value) for value in PLATFORMS[platform]["constraints"]] if platform else [],
                )
                if platform and _why_not(choice, platform, locked):
                    refusals[setting] = setting + "/not_offered"
                    not_offered(name = refusals[setting], message = _why_not(choice, platform, locked), tags = ["manual"])
                else:
                    conditions[setting] = prefix + (".cuda" if flag else "") + (platform and "." + platform)
    for part, target in parts.items():
        native.alias(
            name = part,
            actual = select(
                {setting: target.format(prefix) for setting, prefix in conditions.items()} | refusals,
                no_match_error = "--@fatwood//config:torch names no torch. There are: " + ", ".join(choices.keys()[1:]),
            ),
            visibility = ["//visibility:public"],
        )
