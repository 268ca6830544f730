"""What the BUILD files under csrc/ and cuda/ share."""

load("//:torch_libs.bzl", "torch_cc_library")

COPTS = [
    "-std=c++20",  # Under torch 2.11 too, which asks for less.
    "-Wall",
    "-Wextra",
    "-Werror",
]

def runtime_part(name, users, **kwargs):
    """A `torch_cc_library` with the runtime's options.

    Args:
      name: The target's name.
      users: The folders that may depend on it, beside the tests. They are all in higher layers.
      **kwargs: As in `torch_cc_library`.
    """
    torch_cc_library(
        name = name,
        copts = COPTS,
        cuda_copts = ["-Werror=all-warnings"],
        visibility = ["//%s:__pkg__" % folder.removesuffix(".") for folder in users] + ["//tests:__subpackages__"],
        **kwargs
    )

def folder_sources(name = "sources"):
    """The folder's files: `sources` for tests that add a sanitizer, and `sources_and_build`.

    Args:
      name: Always "sources".
    """
    visibility = ["//:__pkg__", "//packages:__pkg__", "//tests:__subpackages__"]
    native.filegroup(name = name, srcs = native.glob(["**"], exclude = ["BUILD.bazel"]), visibility = visibility)
    native.filegroup(name = name + "_and_build", srcs = [name, "BUILD.bazel"], visibility = visibility)
