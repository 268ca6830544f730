"""Becomes the locked interpreter, in the folder where `bazel run` was called.

The target's dependencies are on PYTHONPATH, so child processes find them too.
"""

import os
import sys

if __name__ == "__main__":
    executable = os.path.abspath(sys.executable)
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    os.environ.pop("PYTHONSAFEPATH", None)
    folder = os.path.dirname(os.path.realpath(executable))
    os.environ["PATH"] = folder + os.pathsep + os.environ.get("PATH", os.defpath)
    os.execv(executable, [executable, *sys.argv[1:]])
