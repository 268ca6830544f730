"""Starts one of the programs in this folder: `python -I run.py PROGRAM ARGS`.

The launcher, repository rules and build actions all run before or outside any `py_binary`.
"""

import importlib
import os
import sys

if __name__ == "__main__":
    # Not the real path: in a sandbox, that would lead to files that are not declared inputs.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    from tools.errors import UserError

    try:
        sys.exit(importlib.import_module(f"tools.{sys.argv[1]}.main").main(sys.argv[2:]))
    except UserError as error:
        sys.exit(f"fatwood: {error}")
    except PermissionError as error:
        sys.exit(
            f"fatwood: {error}. In Bazel's sandbox, even root cannot use another user's private "
            "files. Make them yours with chown, or readable with chmod a+rX."
        )
    except KeyboardInterrupt:
        sys.exit(130)
