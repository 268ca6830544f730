"""A Python prompt with built extensions."""

load("@rules_python//python:py_binary.bzl", "py_binary")
load(":daily/debugger.bzl", "DEBUGGER_ATTRS", "executable_for", "starter")
load(":macros/sources.bzl", "helper_attrs")

_MAIN = Label("//tools:interpreter/main.py")

def _debugged_impl(ctx):
    files = executable_for(ctx, ctx.executable.program)
    return [DefaultInfo(executable = files[0], runfiles = ctx.runfiles(files).merge(ctx.attr.program[DefaultInfo].default_runfiles))]

_debugged = rule(
    implementation = _debugged_impl,
    attrs = DEBUGGER_ATTRS | {"program": attr.label(cfg = "target", executable = True)},
    executable = True,
)

def torch_interpreter(name, deps = [], **kwargs):
    """Python with torch, pytest and `deps`: `bazel run :name -- ARGS` takes any of its arguments.

    It runs in the caller's folder, and child processes see the same packages. A package with
    extensions is imported from the build, even in its own source folder.

    Args:
      name: The target's name, which may be that of a folder.
      deps: Any targets with `PyInfo`.
      **kwargs: Attributes that all rules have.
    """
    program = "_%s.interpreter" % name
    py_binary(
        name = program,
        srcs = [_MAIN, Label("//tools:interpreter/startup/sitecustomize.py")],
        main = _MAIN,
        legacy_create_init = False,
        deps = deps + [Label("//rules:pytest")],
        **helper_attrs(kwargs)
    )
    debugged = "_%s.debugged" % name
    _debugged(name = debugged, program = program, starter = starter(), **helper_attrs(kwargs))
    native.alias(name = name, actual = select({Label("//rules:debug"): debugged, "//conditions:default": program}), **kwargs)
