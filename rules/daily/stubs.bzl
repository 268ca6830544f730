"""Generates the `.pyi` stubs of an extension."""

load("@bazel_skylib//lib:shell.bzl", "shell")
load("@rules_python//python:py_binary.bzl", "py_binary")
load(":link/rules.bzl", "ExtensionInfo")
load(":macros/sources.bzl", "helper_attrs")

StubsInfo = provider(doc = "Generated stubs.", fields = {"tree": "A folder of them, laid out by their modules' names."})

_MAIN = Label("//tools:stubs/main.py")

_COPY = """\
#!/bin/sh
cp -RLv --no-preserve=mode {tree}/. "$BUILD_WORKSPACE_DIRECTORY"/{root}
"""

def _stubs_impl(ctx):
    extension = ctx.attr.extension[ExtensionInfo]
    tree = ctx.actions.declare_directory(ctx.label.name + ".pyi")
    ctx.actions.run(
        executable = ctx.executable.generator,
        arguments = [extension.import_name, tree.path],
        outputs = [tree],
        mnemonic = "TorchStubs",
        progress_message = "Writing the stubs of %s" % extension.import_name,
        use_default_shell_env = True,
    )
    root = "/".join(extension.file.short_path.split("/")[:-len(extension.import_name.split("."))])
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, _COPY.format(tree = shell.quote("./" + tree.short_path), root = shell.quote(root)), is_executable = True)
    return [DefaultInfo(executable = script, files = depset([tree]), runfiles = ctx.runfiles([tree])), StubsInfo(tree = tree)]

_stubs = rule(
    implementation = _stubs_impl,
    attrs = {
        "extension": attr.label(mandatory = True, providers = [ExtensionInfo]),
        # It imports the extension, which the execution platform's configuration would build again.
        "generator": attr.label(mandatory = True, executable = True, cfg = "target"),
    },
    executable = True,
)

def torch_stubs(name, extension, deps = [], **kwargs):
    """The `.pyi` stubs of an extension, as pybind11-stubgen writes them.

    `bazel run :name` copies them into the source tree, where editors and type checkers look.

    Args:
      name: The target's name.
      extension: A `torch_extension`, or the extension of `add_torch_libs`.
      deps: Python targets that importing it needs.
      **kwargs: Attributes that all rules have.
    """
    generator = "_%s.generator" % name
    py_binary(
        name = generator,
        srcs = [_MAIN],
        main = _MAIN,
        legacy_create_init = False,
        deps = [extension, Label("@fatwood_stubgen//:site_packages")] + deps,
        **helper_attrs(kwargs)
    )
    _stubs(name = name, extension = extension, generator = generator, **kwargs)
