"""What the packaging rules share: their variant, their limit, and the action that fills them."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")
load(":repositories/distributions.bzl", "DISTRIBUTION_ATTRS", "TorchInfo")
load(":tool.bzl", "TOOL_ATTRS", "run_tool")
load(":variants/platform.bzl", "PLATFORM_ATTRS", "platform_of")

PackageInfo = provider(
    doc = "A package that a release can hold.",
    fields = {"files": "The package in each format, and its debug symbols.", "sizes": "Its entry for the report of sizes."},
)

PACKAGING_TOOL_ATTRS = TOOL_ATTRS | {"_tools": attr.label(default = Label("//tools:packaging_sources"))}

VARIANT_ATTRS = {
    "max_size_mb": attr.int(),
    "variant": attr.string(doc = "Empty to follow the command line."),
    "_switches": attr.label_list(default = [Label("//rules:switch_" + name) for name in ("cuda", "nccl", "apis", "interop")]),
}

PACKAGE_ATTRS = PACKAGING_TOOL_ATTRS | DISTRIBUTION_ATTRS | VARIANT_ATTRS | PLATFORM_ATTRS | {
    "manylinux": attr.bool(),
    "platform": attr.string(doc = "Empty to follow the command line."),
    "_libraries": attr.label(default = Label("@fatwood_packaging//:site_packages"), cfg = "exec"),
    "_patchelf": attr.label(default = Label("@fatwood_patchelf//:programs"), allow_single_file = True),
}

def variant_of(ctx):
    """The variant that the target is built in, such as `nccl+training`."""
    cuda, nccl, apis, interop = [switch[config_common.FeatureFlagInfo].value == "on" for switch in ctx.attr._switches]
    return "%s+%s" % ("nccl" if nccl else "cuda" if cuda else "cpu", "training" if interop else "training_apis" if apis else "inference")

def check_text(label, attribute, text, others):
    """Fails unless `text` is letters, digits and `others`, and so safe in a file's name."""
    if not text[:1].isalnum() or [c for c in text.elems() if not c.isalnum() and c not in others]:
        fail("%s: %s is %r. Use only letters, digits and %s" % (label, attribute, text, others))

def _by_key(pairs):
    result = {}
    for key, file in pairs:
        result.setdefault(key, {})[file.path] = None
    return {key: paths.keys() for key, paths in result.items()}

def make_package(ctx, kind, names, symbols, files, own, runfiles = [], inputs = []):
    """Registers the action.

    Args:
      ctx: A rule's context, with `PACKAGE_ATTRS` and the C++ toolchain.
      kind: "archive", "bundle" or "wheel".
      names: The package's file name, in each of its formats.
      symbols: The file name for its debug symbols, or None.
      files: Pairs of a path in the package and a file.
      own: What the action needs to know for this kind.
      runfiles: Files among which are the shared libraries that it may need.
      inputs: Further files that `own` names.

    Returns:
      The target's providers.
    """
    torch, toolchain = ctx.attr._torch and ctx.attr._torch[TorchInfo], find_cc_toolchain(ctx)
    outputs = [ctx.actions.declare_file("%s/%s" % (ctx.label.name, name)) for name in names]
    debug = [ctx.actions.declare_file("%s/%s" % (ctx.label.name, symbols))] if symbols else []
    sizes, spec = [ctx.actions.declare_file(ctx.label.name + suffix) for suffix in (".sizes.json", ".spec.json")]
    libraries = [file for file in runfiles if file.extension == "so" or ".so." in file.basename]
    ctx.actions.write(spec, json.encode(struct(
        label = str(ctx.label).lstrip("@"),
        outputs = [file.path for file in outputs],
        symbols = debug[0].path if debug else "",
        sizes = sizes.path,
        max_size_mb = ctx.attr.max_size_mb,
        variant = variant_of(ctx),
        files = _by_key(files),
        libraries = _by_key([(file.basename, file) for file in libraries]),
        torch_libraries = {file.basename: file.dirname.partition("/site-packages/")[2] for file in torch.libraries.values()} if torch else {},
        torch = {name: getattr(torch, name) for name in ("cuda_version", "cxx11_abi", "cxx_standard", "version")} if torch else {},
        platform = platform_of(ctx),
        manylinux = ctx.attr.manylinux,
        objcopy = toolchain.objcopy_executable,
        objdump = toolchain.objdump_executable,
        patchelf = ctx.file._patchelf.path + "/bin/patchelf",
        own = own,
    )))
    (site_packages,) = ctx.attr._libraries[DefaultInfo].default_runfiles.files.to_list()
    run_tool(
        ctx,
        "package",
        [kind, spec.path, site_packages.path],
        inputs = [depset([spec, site_packages, ctx.file._patchelf] + [file for _, file in files] + libraries + inputs), toolchain.all_files],
        outputs = outputs + debug + [sizes],
        mnemonic = "TorchPackage",
        progress_message = "Packaging %s" % names[0],
    )
    return [
        DefaultInfo(files = depset(outputs)),
        OutputGroupInfo(debug = depset(debug), sizes = depset([sizes])),
        PackageInfo(files = outputs + debug, sizes = sizes),
    ]
