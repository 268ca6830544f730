"""Shares plain libraries among variants."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":variants/variant.bzl", "to_shared")

def _compiled_once_impl(ctx):
    return [
        DefaultInfo(files = depset(ctx.files.deps), runfiles = ctx.runfiles().merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])),
        cc_common.merge_cc_infos(direct_cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]),
    ]

_compiled_once = rule(
    implementation = _compiled_once_impl,
    attrs = {"deps": attr.label_list(cfg = to_shared, providers = [CcInfo])},
    provides = [CcInfo],
)

def compiled_once(name, deps, **kwargs):
    """Stands for plain `cc_library` targets, and compiles them once for all variants.

    Bazel otherwise compiles such a library again for each variant that a test or a package names.
    Within one binary, reach it only through targets of this kind, or it is linked twice.

    Args:
      name: The target's name.
      deps: Libraries that `select` on none of Fatwood's switches.
      **kwargs: Attributes that all rules have.
    """
    _compiled_once(name = name, deps = deps, **kwargs)
