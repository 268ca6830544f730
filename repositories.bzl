"""Fatwood for WORKSPACE: the twin of MODULE.bazel and extensions.bzl.

    load("@fatwood//:repositories.bzl", "fatwood_repositories")

    fatwood_repositories()

    register_toolchains("@fatwood//toolchains:all")
"""

load("//rules:repositories/declare.bzl", "declare_repositories")
load("//rules:repositories/modules.bzl", "declare_modules")
load("//rules:repositories/origins.bzl", _torch_installed = "torch_installed", _torch_lock = "torch_lock")

torch_installed = _torch_installed
torch_lock = _torch_lock

def fatwood_repositories(torch = {}):
    """Declares all that Fatwood needs. Modules that the workspace has already are kept.

    Args:
      torch: The workspace's own `torch_lock`s and `torch_installed`s, each under its value of
        `--torch`. The first is the default.
    """
    declare_modules()
    declare_repositories(torch)
