"""Becomes the toolchain's interpreter, in the folder where `bazel run` was called.

The target's dependencies are on PYTHONPATH, so child processes find them too.
"""

import os
import sys

if __name__ == "__main__":
    executable = os.path.abspath(sys.executable)
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    # From sys.path, since rules_python 1.7 and later leave PYTHONPATH alone.
    stdlib = os.path.dirname(os.path.dirname(os.__file__))
    deps = [path for path in sys.path if ".runfiles" in path and not path.startswith(stdlib)]
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([startup, *deps, *inherited]))
    os.environ["FATWOOD_BUILT_TREE"] = os.getcwd()
    os.environ.pop("PYTHONSAFEPATH", None)
    # So that `python` is this one too. Runfiles have only `python3`, and a venv is all links.
    is_venv = sys.prefix != sys.base_prefix
    folder = os.path.dirname(executable if is_venv else os.path.realpath(executable))
    os.environ["PATH"] = folder + os.pathsep + os.environ.get("PATH", os.defpath)
    # Line editing needs these, and conda's ncurses cannot read the machine's. The empty entry at
    # the end keeps those for other programs.
    terminals = os.path.join(sys.base_prefix, "share/terminfo")
    os.environ["TERMINFO_DIRS"] = f"{terminals}:{os.environ.get('TERMINFO_DIRS', '')}"
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    os.execv(executable, [executable, *sys.argv[1:]])
