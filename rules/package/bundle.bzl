"""A wheel and its tests in one file, to build on a CPU machine and run on a GPU machine."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load(":package/action.bzl", "PACKAGE_ATTRS", "PackageInfo", "make_package")
load(":repositories/distributions.bzl", "PythonInfo", "TorchInfo")
load(":variants/variant.bzl", "checked_variant", "to_variant")

def _bundle_impl(ctx):
    if not ctx.files.srcs:
        fail("%s: srcs matches no file. Correct its pattern." % ctx.label)
    torch, python = ctx.attr._torch[TorchInfo].version, ctx.attr._python[PythonInfo].version
    place = {file: file.short_path.removeprefix("../") for file in ctx.files.srcs + ctx.files.data}
    files = [("tests/" + path, file) for file, path in place.items()]
    files += [(ctx.file.wheel.basename, ctx.file.wheel), ("__main__.py", ctx.file._main), ("pytest_main.py", ctx.file._pytest_main)]
    name = "%s-tests-torch%s-py%s.pyz" % ("-".join(ctx.file.wheel.basename.split("-")[:2]), torch.partition("+")[0], python)
    return make_package(ctx, "bundle", [name], None, files, {"python": python, "tests": [place[file] for file in ctx.files.srcs], "torch": torch})

_bundle = rule(
    implementation = _bundle_impl,
    attrs = PACKAGE_ATTRS | {
        "data": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".py"]),
        "wheel": attr.label(allow_single_file = [".whl"], providers = [PackageInfo]),
        "_main": attr.label(default = Label("//tools:testing/bundle_main.py"), allow_single_file = True),
        "_pytest_main": attr.label(default = Label("//tools:testing/pytest_main.py"), allow_single_file = True),
    },
    cfg = to_variant,
    toolchains = use_cc_toolchain(),
)

def torch_test_bundle(name, wheel, srcs, *, data = [], variant = "cuda", max_size_mb = 60, **kwargs):
    """One file with a wheel and its tests, for the torch and Python that `--torch` chooses.

    `python FILE.pyz` runs them where there is only torch and pytest, and writes a report. It fails
    if no test marked `gpu` ran.

    Args:
      name: The target's name.
      wheel: A `torch_wheel`.
      srcs: The test files, and any `conftest.py`.
      data: Other files that they need, which keep their paths.
      variant: As in `torch_wheel`, for a wheel that has none of its own.
      max_size_mb: The size past which the build fails.
      **kwargs: Attributes that all rules have.
    """
    _bundle(name = name, wheel = wheel, srcs = srcs, data = data, variant = checked_variant(name, variant), max_size_mb = max_size_mb, **kwargs)
