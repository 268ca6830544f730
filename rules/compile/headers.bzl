"""The headers, include folders and defines that a target shares with its dependents."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _headers_impl(ctx):
    repository = ctx.label.workspace_root or "."
    roots = [repository, paths.normalize(paths.join(ctx.bin_dir.path, repository))]
    includes = []
    for include in ctx.attr.includes:
        folder = paths.normalize(paths.join(ctx.label.package, include))
        if folder.startswith("/") or folder.split("/")[0] == "..":
            fail("%s: includes has %r, which is outside the repository. Depend on a cc_library for it." % (ctx.attr.owner, include))
        includes += [paths.normalize(paths.join(root, folder)) for root in roots]
    return [CcInfo(compilation_context = cc_common.create_compilation_context(
        headers = depset(ctx.files.hdrs),
        includes = depset(includes),
        quote_includes = depset(roots),
        defines = depset(ctx.attr.defines),
    ))]

headers = rule(
    implementation = _headers_impl,
    attrs = {
        "defines": attr.string_list(),
        "hdrs": attr.label_list(allow_files = True),
        "includes": attr.string_list(),
        "owner": attr.string(doc = "The user's target, for messages."),
    },
)
