"""Archives for C and C++ users."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load("@fatwood_platforms//:host.bzl", "HOST")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load(":link/closure.bzl", "ClosureInfo")
load(":macros/binaries.bzl", "if_cuda")
load(":package/action.bzl", "PACKAGE_ATTRS", "check_text", "make_package", "variant_of")
load(":platforms.bzl", "PLATFORMS")
load(":variants/platform.bzl", "checked_platform", "platform_of")
load(":variants/variant.bzl", "checked_variant", "to_package")

def artifact_name(product, version, gpu, platform = ""):
    """The name of a release's artifact without its suffix, `PRODUCT-PLATFORM-gpu-VERSION` or with `cpu`.

    Args:
      product: The project's name.
      version: Its version.
      gpu: Whether the artifact has a GPU back end.
      platform: As in `torch_wheel`, but by default this machine's.

    Returns:
      A string.
    """
    return "%s-%s-%s-%s" % (product, PLATFORMS[checked_platform(product, platform) or HOST]["artifact"], "gpu" if gpu else "cpu", version)

def _headers(ctx):
    prefix = paths.normalize(paths.join(ctx.label.package, ctx.attr.strip_include_prefix)).removesuffix(".")
    pairs = []
    for file in ctx.files.hdrs:
        path = file.short_path.removeprefix("../%s/" % ctx.label.workspace_name)
        if prefix and not path.startswith(prefix + "/"):
            fail("%s: hdrs has %s, which is not under %s. Change strip_include_prefix, or list it in files." % (ctx.label, path, prefix))
        pairs.append(("include/" + path.removeprefix(prefix + "/"), file))
    return pairs

def _archive_impl(ctx):
    check_text(ctx.label, "product", ctx.attr.product, "_-")
    check_text(ctx.label, "version", ctx.attr.version, ".+-")
    if ctx.attr.has_hdrs and not ctx.attr.hdrs:
        fail("%s: hdrs matches no file. Correct its pattern, or leave it out." % ctx.label)
    for target in ctx.attr.hdrs + ctx.attr.files.keys():
        if not target.files.to_list():
            fail("%s: %s matches no file. Correct its pattern, or leave it out." % (ctx.label, target.label))
    files = _headers(ctx) + [("LICENSE", file) for file in ctx.files.license_file]
    for target, place in ctx.attr.files.items():
        files += [(place + file.basename if place.endswith("/") else place, file) for file in target.files.to_list()]

    gpu = not variant_of(ctx).startswith("cpu")
    name = artifact_name(ctx.attr.product, ctx.attr.version, gpu, platform_of(ctx))
    uses_torch = [library.label for library in ctx.attr.libraries if ClosureInfo in library]
    if uses_torch and ctx.attr.standalone:
        fail("%s: %s uses torch. Remove standalone = True." % (ctx.label, uses_torch[0]))

    # What a program links in a DLL's place.
    groups = [library[OutputGroupInfo] for library in ctx.attr.libraries if OutputGroupInfo in library]
    interfaces = [file for group in groups for file in getattr(group, "interface_library", depset()).to_list() if file.extension == "lib"]
    files += [("lib/" + file.basename.replace(".if.", "."), file) for file in interfaces]
    own = {"gpu": gpu, "libraries": [file.path for file in ctx.files.libraries], "product": ctx.attr.product, "top": name, "version": ctx.attr.version}
    own |= {"max_library_mb": ctx.attr.max_library_mb, "uses_torch": bool(uses_torch)}
    runfiles = depset(transitive = [each[DefaultInfo].default_runfiles.files for each in ctx.attr.libraries]).to_list()
    return make_package(ctx, "archive", [name + ".tar.gz", name + ".zip"], name + "-debug.tar.gz", files, own, runfiles, ctx.files.libraries)

def _torch_unless(standalone):
    return None if standalone else Label("@fatwood_torch//:torch")

_archive = rule(
    implementation = _archive_impl,
    attrs = {name: value for name, value in PACKAGE_ATTRS.items() if name != "_python"} | {
        "files": attr.label_keyed_string_dict(allow_files = True),
        "has_hdrs": attr.bool(),
        "hdrs": attr.label_list(allow_files = True),
        "libraries": attr.label_list(allow_files = True),
        "license_file": attr.label(allow_single_file = True),
        "max_library_mb": attr.int(),
        "product": attr.string(),
        "standalone": attr.bool(),
        "strip_include_prefix": attr.string(),
        "version": attr.string(),
        "_torch": attr.label(default = _torch_unless),
    },
    cfg = to_package,
    toolchains = use_cc_toolchain(),
)

def torch_archive(
        name,
        product,
        version,
        libraries,
        *,
        gpu_libraries = [],
        hdrs = None,
        strip_include_prefix = "",
        license_file = None,
        files = {},
        variant = "",
        platform = "",
        standalone = False,
        manylinux = True,
        max_size_mb = 500,
        max_library_mb = 0,
        **kwargs):
    """A `.tar.gz` and a `.zip` of libraries and headers, with files for CMake and pkg-config.

    `artifact_name` names them. They have the output groups of `torch_wheel`.

    Args:
      name: The target's name.
      product: The name for the files, for `find_package` and for pkg-config.
      version: Its version.
      libraries: CPU libraries. If all are plain shared objects, its users need no torch.
      gpu_libraries: GPU back ends, which are added when CUDA is on.
      hdrs: Public headers, for `include/`.
      strip_include_prefix: The folder of this package that becomes `include/`.
      license_file: As in `torch_wheel`.
      files: Further targets, each with its path in the archive, or a folder that ends in `/`.
      variant: As in `torch_wheel`.
      platform: As in `torch_wheel`.
      standalone: Says that no library uses torch, so that none is fetched. Windows needs it.
      manylinux: Whether to check it against manylinux_2_28, or that it needs only Windows' own DLLs.
      max_size_mb: The size past which the build fails.
      max_library_mb: The same for each of `libraries`, stripped and not compressed. 0 is no limit.
      **kwargs: Attributes that all rules have.
    """
    _archive(
        name = name,
        product = product,
        version = version,
        libraries = libraries + if_cuda(gpu_libraries),
        hdrs = hdrs,
        has_hdrs = hdrs != None,
        strip_include_prefix = strip_include_prefix,
        license_file = license_file,
        files = files,
        variant = checked_variant(name, variant),
        platform = checked_platform(name, platform),
        standalone = standalone,
        manylinux = manylinux,
        max_size_mb = max_size_mb,
        max_library_mb = max_library_mb,
        **kwargs
    )
