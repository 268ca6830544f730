"""Fatwood for WORKSPACE: the twin of MODULE.bazel and extensions.bzl.

    load("@fatwood//:repositories.bzl", "fatwood_repositories")

    fatwood_repositories()

    register_toolchains("@fatwood//toolchains:all")
"""

load("//rules:repositories/declare.bzl", "declare_repositories")
load("//rules:repositories/modules.bzl", "declare_modules")

def fatwood_repositories(locks = {}):
    """Declares all that Fatwood needs. Modules that the workspace has already are kept.

    Args:
      locks: The workspace's own torch locks, as labels by name. The first is the default.
    """
    declare_modules()
    declare_repositories(locks)
