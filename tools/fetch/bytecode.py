"""Compiles Python files once, to bytes that are the same on every machine."""

import os
import subprocess
from pathlib import Path


def compile_tree(python: Path, folder: Path, only: Path | None = None) -> None:
    """Writes `.pyc` files that never go stale, since the store never changes.

    One process takes the files in sorted order, because marshal's output depends on what was
    compiled before. Packages ship files that do not parse (templates, tests); as in pip, those
    are skipped. `only` narrows the work to one file of the folder.
    """
    options = ["-qq", "-f", "--invalidation-mode=unchecked-hash"]
    subprocess.run(
        [python, "-B", "-S", "-s", "-m", "compileall", *options, "-s", folder, only or folder],
        env={"PYTHONHASHSEED": "0", "PYTHONWARNINGS": "ignore", "PYTHONUTF8": "1"},
        cwd=os.sep,
        check=False,
    )
