"""Wheels."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("@rules_python//python:py_info.bzl", "PyInfo")
load(":daily/stubs.bzl", "StubsInfo")
load(":link/rules.bzl", "ExtensionInfo")
load(":package/action.bzl", "PACKAGE_ATTRS", "check_text", "make_package", "variant_of")
load(":package/editable.bzl", "editable")
load(":repositories/distributions.bzl", "PythonInfo", "TorchInfo")
load(":variants/platform.bzl", "checked_platform")
load(":variants/python.bzl", "MATRIX_PYTHON")
load(":variants/variant.bzl", "DEVICES", "checked_variant", "to_package")

WheelInfo = provider(
    doc = "A wheel.",
    fields = {
        "channel": "In a matrix, what it is for, such as `torch2.16/cu132`.",
        "file": "The wheel.",
    },
)

_ExtensionsInfo = provider(doc = "The extensions under a target.", fields = {"extensions": "A depset of `ExtensionInfo`."})

def _extensions_impl(target, ctx):
    deps = getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "data", [])
    return [_ExtensionsInfo(extensions = depset(
        [target[ExtensionInfo]] if ExtensionInfo in target else [],
        transitive = [dep[_ExtensionsInfo].extensions for dep in deps if _ExtensionsInfo in dep],
    ))]

_extensions = aspect(implementation = _extensions_impl, attr_aspects = ["data", "deps"])

def _places(ctx, files):
    """Pairs of a path in the wheel and a file, for the files that belong to `packages`."""
    imports = depset(transitive = [dep[PyInfo].imports for dep in ctx.attr.deps]).to_list()
    roots = [paths.normalize(root) + "/" for root in imports + [ctx.label.workspace_name or ctx.workspace_name]]
    places = []
    for package in ctx.attr.packages:
        stem = package.replace(".", "/")
        found = [
            (path.removeprefix(root), file)
            for path, file in [(paths.normalize(ctx.workspace_name + "/" + file.short_path), file) for file in files]
            for root in roots
            if path.startswith(root + stem + "/") or (path.startswith(root + stem + ".") and file.extension in ("py", "pyi", "so"))
        ]
        if not found:
            fail("%s: packages has %r, which matches no file of deps. Correct it, or add its target to deps." % (ctx.label, package))
        places += found
    return places

def _newest(versions):
    """The newest of versions such as "3.10", or "" if any is empty."""
    return "" if not versions or "" in versions else "%d.%d" % max([tuple([int(n) for n in v.split(".")]) for v in versions])

def _device(ctx):
    """Such as `cpu`, `cu132` or `cu132nccl`."""
    device = variant_of(ctx).partition("+")[0]
    return device if device == "cpu" else "cu" + ctx.attr._torch[TorchInfo].cuda_version.replace(".", "") + ("nccl" if device == "nccl" else "")

def _build_tag(ctx):
    """Keeps the wheels of one target apart, where the command line chooses the device.

    A local version would do that too, but it changes the metadata, and PyPI refuses it.
    """
    is_fixed = [part for part in ctx.attr.variant.split("+") if part in DEVICES]
    return "" if is_fixed or _device(ctx) == "cpu" else "0" + _device(ctx)

def _further_files(ctx, prefix):
    """Pairs of a path in the wheel and a file, for `files`. `prefix` is NAME-VERSION."""
    pairs = []
    for target, places in ctx.attr.files.items():
        files = target[DefaultInfo].files.to_list()
        if not files:
            fail("%s: files has %s, which matches no file. Correct it." % (ctx.label, target.label))
        for place in places.split("\n"):
            place = prefix + place if place.startswith((".data/", ".dist-info/")) else place
            pairs += [(place + file.basename if place.endswith("/") else place, file) for file in files]
    return pairs

def _wheel_impl(ctx):
    check_text(ctx.label, "distribution", ctx.attr.distribution, "._-")
    check_text(ctx.label, "version", ctx.attr.version, ".+!")
    runfiles = depset(transitive = [dep[DefaultInfo].default_runfiles.files for dep in ctx.attr.deps]).to_list()
    files = _places(ctx, runfiles)
    shipped = {file: None for _, file in files}
    extensions = depset(transitive = [dep[_ExtensionsInfo].extensions for dep in ctx.attr.deps]).to_list()
    extensions = [each for each in extensions if each.file in shipped]

    limited = _newest([each.py_limited_api for each in extensions])
    python = limited or ctx.attr._python[PythonInfo].version
    python_tag = "cp" + python.replace(".", "")
    platform = ctx.attr._python[PythonInfo].platform
    tag = "%s-%s-%s" % (python_tag, "abi3" if limited else python_tag, platform["wheel_tags"][0] if ctx.attr.manylinux else platform["unchecked_wheel_tag"])
    stem = "_".join([word for word in ctx.attr.distribution.lower().replace(".", "_").replace("-", "_").split("_") if word])
    version, build_tag = ctx.attr.version, _build_tag(ctx)
    stable_since = _newest([each.torch_target_version for each in extensions])
    torch = "torch" + ".".join(ctx.attr._torch[TorchInfo].version.split(".")[:2])
    if ctx.attr._matrix_python[BuildSettingInfo].value:
        version += ("." if "+" in version else "+") + ".".join(([] if stable_since else [torch]) + [_device(ctx)])
        build_tag = ""
    name = "-".join([part for part in (stem, version, build_tag, tag) if part])
    own = {key: getattr(ctx.attr, key) for key in ("distribution", "entry_points", "extras", "metadata", "packages", "requires", "summary")} | {
        "build_tag": build_tag,
        "license": ctx.file.license_file.path if ctx.file.license_file else "",
        "python": ">=" + python,
        "readme": ctx.file.readme.path if ctx.file.readme else "",
        "stable_since": stable_since,
        "stem": stem,
        "tag": tag,
        "version": version,
    }
    files += [("", stubs[StubsInfo].tree) for stubs in ctx.attr.stubs]
    files += _further_files(ctx, "%s-%s" % (stem, version))
    providers = make_package(ctx, "wheel", [name + ".whl"], name + "-debug.tar.gz", files, own, runfiles, ctx.files.license_file + ctx.files.readme)
    return providers + [WheelInfo(channel = "%s/%s" % (torch, _device(ctx)), file = providers[0].files.to_list()[0])]

_wheel = rule(
    implementation = _wheel_impl,
    attrs = PACKAGE_ATTRS | {
        "deps": attr.label_list(providers = [PyInfo], aspects = [_extensions]),
        "distribution": attr.string(),
        "entry_points": attr.string_list_dict(),
        "extras": attr.string_list_dict(),
        "files": attr.label_keyed_string_dict(allow_files = True),
        "license_file": attr.label(allow_single_file = True),
        "metadata": attr.string_list_dict(),
        "packages": attr.string_list(allow_empty = False),
        "readme": attr.label(allow_single_file = True),
        "requires": attr.string_list(),
        "stubs": attr.label_list(providers = [StubsInfo]),
        "summary": attr.string(),
        "version": attr.string(),
        "_matrix_python": attr.label(default = MATRIX_PYTHON),
    },
    cfg = to_package,
    toolchains = use_cc_toolchain(),
)

def torch_wheel(
        name,
        distribution,
        version,
        packages,
        deps,
        *,
        stubs = [],
        requires = [],
        extras = {},
        entry_points = {},
        summary = "",
        readme = None,
        license_file = None,
        metadata = {},
        files = {},
        variant = "",
        platform = "",
        manylinux = True,
        max_size_mb = 100,
        **kwargs):
    """A reproducible wheel, with the libraries that its extensions load apart from torch's.

    If the command line turns CUDA on, the file's name gets a build tag such as `0cu130`. The output
    group `debug` has its debug symbols, and `sizes` its size as JSON. `NAME.editable` is what
    `pip install -e` builds.

    Args:
      name: The target's name.
      distribution: The name that pip knows it by.
      version: Its version.
      packages: The packages and top-level modules to take from `deps`, with all their files.
      deps: Any targets with `PyInfo`.
      stubs: `torch_stubs` targets.
      requires: Its requirements. That on torch follows from the build.
      extras: Further requirements, by the extra's name.
      entry_points: Such as `{"console_scripts": ["tool = pkg.cli:main"]}`.
      summary: One line about it.
      readme: A file with its description.
      license_file: A file with its licence.
      metadata: Further fields of the core metadata, such as `{"Classifier": [...]}`. Each replaces
        what the rule would write, and an empty list leaves the field out.
      files: Further targets, each with its path in the wheel or a folder that ends in `/`. Newlines
        separate several. `.data/` and `.dist-info/` stand for the wheel's folders of those endings.
      variant: Configs joined by `+`. What it leaves open follows the command line.
      platform: A name from [the table of platforms](platforms.md). By default it follows the command line.
      manylinux: Whether to check it against manylinux_2_28, and tag it so.
      max_size_mb: The size past which the build fails. The default is PyPI's limit.
      **kwargs: Attributes that all rules have.
    """
    _wheel(
        name = name,
        distribution = distribution,
        version = version,
        packages = packages,
        deps = deps,
        stubs = stubs,
        requires = requires,
        extras = extras,
        entry_points = entry_points,
        summary = summary,
        readme = readme,
        license_file = license_file,
        metadata = metadata,
        files = files,
        variant = checked_variant(name, variant),
        platform = checked_platform(name, platform),
        manylinux = manylinux,
        max_size_mb = max_size_mb,
        **kwargs
    )
    editable(
        name = name + ".editable",
        packages = packages,
        deps = deps,
        platform = "",
        variant = variant,
        **(kwargs | {"tags": ["manual"]})
    )
