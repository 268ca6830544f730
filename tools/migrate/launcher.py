#!/usr/bin/env python3
"""Runs Bazel through the launcher of the Fatwood that MODULE.bazel names."""

import ast
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def override() -> dict[str, str]:
    """The arguments of the local_path_override or git_override for Fatwood."""
    for node in ast.walk(ast.parse((ROOT / "MODULE.bazel").read_bytes())):
        if isinstance(node, ast.Call):
            values = {k.arg: k.value for k in node.keywords}
            texts = {str(k): str(v.value) for k, v in values.items() if isinstance(v, ast.Constant)}
            if texts.get("module_name") == "fatwood" and {"path", "commit"} & set(texts):
                return texts
    sys.exit("MODULE.bazel has no path or commit for fatwood. Add one, or use bazelisk.")


def clone(remote: str, commit: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fatwood")
    clones = Path(os.environ.get("FATWOOD_CACHE") or home).absolute() / "clones"
    final = clones / hashlib.sha256(f"{remote} {commit}".encode()).hexdigest()[:20]
    if not final.is_dir():
        clones.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(dir=clones)
        try:
            subprocess.check_call(["git", "clone", "-qn", "--", remote, partial])
            subprocess.check_call(["git", "-C", partial, "switch", "-qd", "--", commit])
            os.rename(partial, final)
        except (OSError, subprocess.CalledProcessError):
            shutil.rmtree(partial)
            if not final.is_dir():  # Unless another run got there first.
                sys.exit(f"Cannot clone {remote} at {commit}. Check git_override in MODULE.bazel.")
    return final


if __name__ == "__main__":
    program = os.environ.get("BAZEL_REAL")
    if not program:
        place = override()
        fatwood = (
            ROOT / place["path"] if "path" in place else clone(place["remote"], place["commit"])
        )
        program = str(fatwood / "tools/bazel")
        if not os.path.isfile(program):
            sys.exit(f"There is no Fatwood in {fatwood}. Correct its path in MODULE.bazel.")
    os.execvp(program, [program, *sys.argv[1:]])
