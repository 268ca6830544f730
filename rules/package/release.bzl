"""All of a project's packages in one folder."""

load(":package/action.bzl", "PACKAGING_TOOL_ATTRS", "PackageInfo")
load(":tool.bzl", "add_each", "run_tool")

def _release_impl(ctx):
    if not ctx.attr.packages:
        fail("%s: packages is empty. List the wheels, archives and bundles." % ctx.label)
    output = ctx.actions.declare_directory(ctx.label.name)
    files = [file for package in ctx.attr.packages for file in package[PackageInfo].files] + ctx.files.files
    sizes = [package[PackageInfo].sizes for package in ctx.attr.packages]
    args = ctx.actions.args().add("--label=%s" % ctx.label).add("--output=" + output.path)
    add_each(args, "file", files)
    add_each(args, "sizes", sizes)
    run_tool(ctx, "release", [args], inputs = [depset(files + sizes)], outputs = [output], mnemonic = "TorchRelease")
    return [DefaultInfo(files = depset([output]))]

_release = rule(
    implementation = _release_impl,
    attrs = PACKAGING_TOOL_ATTRS | {
        "files": attr.label_list(allow_files = True),
        "packages": attr.label_list(providers = [PackageInfo]),
    },
)

def torch_release(name, packages, files = [], **kwargs):
    """A folder with packages, their debug symbols, `SHA256SUMS`, and their sizes in `SIZES.md`.

    Args:
      name: The target's name, and the folder's.
      packages: Wheels, archives and test bundles.
      files: Further files, which get a checksum too.
      **kwargs: Attributes that all rules have.
    """
    _release(name = name, packages = packages, files = files, **kwargs)
