"""A Python prompt with built extensions."""

load("@rules_python//python:py_binary.bzl", "py_binary")
load(":macros/sources.bzl", "helper_attrs")

_MAIN = Label("//tools:interpreter/main.py")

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
    native.alias(name = name, actual = program, **kwargs)
