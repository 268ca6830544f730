"""Translates Cython into C or C++."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load(":link/wheel_library.bzl", "numpy_folder")
load(":repositories/distributions.bzl", "DISTRIBUTION_ATTRS", "TorchInfo")
load(":tool.bzl", "TOOL_ATTRS", "run_tool")
load(":variants/variant.bzl", "to_shared")

def _translated_impl(ctx):
    (site_packages,) = ctx.attr._cython[DefaultInfo].default_runfiles.files.to_list()
    output = ctx.actions.declare_file(ctx.attr.out)
    package = paths.join(ctx.label.workspace_root, ctx.label.package)
    args = ctx.actions.args().add(site_packages.path).add_all([] if output.extension == "c" else ["--cplus"])
    args.add_all([paths.normalize(paths.join(package, folder)) for folder in ctx.attr.includes] + [numpy_folder(ctx)], before_each = "-I")
    args.add_all(["%s=%s" % pair for pair in ctx.attr.directives.items()], before_each = "-X")
    args.add("--module-name", ctx.attr.module_name).add("-o", output).add(ctx.file.src)
    run_tool(
        ctx,
        "cython",
        [args],
        inputs = [depset([site_packages, ctx.file.src, ctx.attr._torch[TorchInfo].include] + ctx.files.hdrs)],
        outputs = [output],
        mnemonic = "Cython",
        progress_message = "Translating %s" % ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([output]))]

_translated = rule(
    implementation = _translated_impl,
    attrs = TOOL_ATTRS | DISTRIBUTION_ATTRS | {
        "directives": attr.string_dict(),
        "hdrs": attr.label_list(allow_files = True),
        "includes": attr.string_list(),
        "module_name": attr.string(),
        "out": attr.string(),
        "src": attr.label(allow_single_file = True),
        "_cython": attr.label(default = Label("@fatwood_cython//:site_packages"), cfg = "exec"),
    },
    cfg = to_shared,
)

def cython_source(name, src, module_name, *, hdrs = [], includes = ["."], directives = {}, **kwargs):
    """The C or C++ that Cython makes of a `.pyx` file, for the `srcs` of an extension.

    Args:
      name: The target's name and the file's. Its ending, `.c` or `.cpp`, chooses the language.
      src: The `.pyx` or `.py` file.
      module_name: The whole name of the module, such as `pkg.fast`.
      hdrs: The `.pxd` and `.pxi` files that it reads. numpy's are implied.
      includes: Where those are looked for, relative to the package.
      directives: Cython's, such as `{"boundscheck": "False"}`.
      **kwargs: Attributes that all rules have.
    """
    if not name.endswith((".c", ".cpp")):
        fail("%s: end the name of a cython_source in .c or .cpp, which chooses the language." % name)
    _translated(name = name, out = "_cython/" + name, src = src, module_name = module_name, hdrs = hdrs, includes = includes, directives = directives, **kwargs)
