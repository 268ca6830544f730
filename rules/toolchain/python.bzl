"""The Python toolchain of a lock."""

load("@fatwood_platforms//:host.bzl", "HOST")
load("@rules_python//python:py_runtime.bzl", "py_runtime")
load("@rules_python//python:py_runtime_info.bzl", "PyRuntimeInfo")
load("@rules_python//python:py_runtime_pair.bzl", "py_runtime_pair")

# A py_binary starts as a Python script that asks for the host's python3. This header is both a
# shell script and a docstring, and runs the script on the locked interpreter instead.
_HEADER = '''#!/bin/sh
""":"
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
root=$self.runfiles
[ -d "$root" ] || root=${{RUNFILES_DIR:-${{self%.runfiles/*}}.runfiles}}
case $root in /*) ;; *) root=$PWD/$root ;; esac
unset PYTHONHOME
export PYTHONDONTWRITEBYTECODE=1 PYTHONNOUSERSITE=1
{environment}
exec {interpreter} -S "$0" "$@"
"""'''

# The sanitizer has to be loaded first, and looks for libstdc++ as it starts. CPython does not
# free everything at exit.
_ASAN = '''export LD_PRELOAD="$root/{}/libasan.so:libstdc++.so.6"
export ASAN_OPTIONS="detect_leaks=0:${{ASAN_OPTIONS:-}}"'''

# Old releases of rules_python refuse a version, and new ones assume their default without one.
_TAKES_VERSION = hasattr(PyRuntimeInfo(interpreter_path = "/python", python_version = "PY3"), "interpreter_version_info")

def locked_python_runtime(name, version, platform, installed = None):
    """Defines the toolchain for the `python/` folder of the calling repository.

    Args:
      name: The name of the `py_runtime_pair`.
      version: Such as "3.12".
      platform: The name of its row of platforms.bzl.
      installed: The absolute path of an interpreter to run in place of that.
    """
    asan = Label("//rules:asan")
    runtime = Label("@fatwood_compilers//:libasan.so")
    if installed:
        command, attrs = "'%s'" % installed, {"interpreter_path": installed}
    else:
        command = '"$root/%s/python/bin/python3"' % native.repository_name().lstrip("@")
        files = ["python/include", "python/lib", "python/share", "python/ssl"]
        if platform != HOST:
            # An alias leads there, so only a sibling's name tells that of the runner's repository.
            runner = runtime.workspace_name.removesuffix("compilers") + "runner." + platform
            command = '"$root/%s/run" %s' % (runner, command)
            files.append(Label("@fatwood_platforms//:%s/files" % platform))
        attrs = {"files": files + select({asan: [runtime], "//conditions:default": []}), "interpreter": "python/bin/python3"}
    if _TAKES_VERSION:
        major, minor = version.split(".")
        attrs["interpreter_version_info"] = {"major": major, "minor": minor}
    py_runtime(
        name = name + "_py3",
        python_version = "PY3",
        stub_shebang = select({
            asan: _HEADER.format(interpreter = command, environment = "" if installed else _ASAN.format(runtime.workspace_name)),
            "//conditions:default": _HEADER.format(interpreter = command, environment = ""),
        }),
        **attrs
    )
    py_runtime_pair(name = name, py3_runtime = name + "_py3")
