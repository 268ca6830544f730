"""What the BUILD files under csrc/ and cuda/ share."""

load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("//:torch_libs.bzl", "compiled_once", "torch_cc_library")
load("//csrc/library:precompiled.bzl", "quick_cc_library")

_WARNINGS = [
    "-std=c++20",  # Under torch 2.11 too, which asks for less.
    "-Wall",
    "-Wextra",
]

COPTS = _WARNINGS + ["-Werror"]

# Users compile the core with toolchains of their own, and only ours makes its warnings errors.
CORE_COPTS = _WARNINGS + ["-fno-math-errno"]
CORE_FEATURES = ["fatwood_strict"]

def _visibility(users):
    return [
        "//%s:__subpackages__" % folder.removesuffix("/...") if folder.endswith("/...") else "//%s:__pkg__" % folder.removesuffix(".")
        for folder in users + ["tests/..."]
    ]

def core_part(name, users = [], srcs = [], implementation_deps = [], **kwargs):
    """A part of the core: a plain `cc_library`, which cannot reach torch.

    Args:
      name: The target's name.
      users: The folders that may depend on it, beside the tests. They are all in higher layers.
      srcs: As in `cc_library`.
      implementation_deps: As in `cc_library`.
      **kwargs: As in `cc_library`.
    """

    # A header in `srcs` would be in the cache key of every dependent's compiles.
    private = [path for path in srcs if path.endswith(".h")]
    if private:
        cc_library(name = name + "_private", hdrs = private, visibility = ["//visibility:private"])
    quick_cc_library(
        name = name,
        precompiled = "//csrc/library:standard_headers",
        srcs = [path for path in srcs if path not in private],
        implementation_deps = implementation_deps + ([name + "_private"] if private else []),
        copts = CORE_COPTS,
        features = CORE_FEATURES,
        alwayslink = True,  # Kernels register themselves, and the bindings use what the C API does not.
        linkstatic = True,
        **({"visibility": _visibility(users)} | kwargs)
    )

def runtime_part(name, users, core = [], deps = [], **kwargs):
    """A part that uses torch: a `torch_cc_library` with the runtime's options.

    Args:
      name: The target's name.
      users: As in `core_part`.
      core: The parts of the core that it depends on.
      deps: As in `torch_cc_library`.
      **kwargs: As in `torch_cc_library`.
    """
    if core:
        compiled_once(name = name + "_core", deps = core)
    torch_cc_library(
        name = name,
        copts = COPTS,
        cuda_copts = ["-Werror=all-warnings"],
        visibility = _visibility(users),
        deps = deps + ([name + "_core"] if core else []),
        **kwargs
    )

def folder_sources(name = "sources", loops = []):
    """The folder's files: `sources` for tests that add a sanitizer, and `sources_and_build`.

    Args:
      name: Always "sources".
      loops: Those that a small core compiles more for speed than the rest.
    """
    visibility = ["//:__pkg__", "//csrc:__pkg__", "//csrc/library:__pkg__", "//packages:__pkg__", "//tests:__subpackages__"]
    native.filegroup(name = name, srcs = native.glob(["**"], exclude = ["BUILD.bazel"]), visibility = visibility)
    if loops:
        native.filegroup(name = "loops", srcs = loops, visibility = visibility)
        native.filegroup(name = "apart_from_loops", srcs = native.glob(["**"], exclude = ["BUILD.bazel"] + loops), visibility = visibility)
    native.filegroup(name = name + "_and_build", srcs = [name, "BUILD.bazel"], visibility = visibility)
