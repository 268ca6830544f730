"""Runs every linter on the files that git knows or would add."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.fetch import store

_PATTERNS = {
    "starlark": ["*.bzl", "*.bazel", "*.BUILD", "WORKSPACE"],
    "python": ["*.py", "*.pyi"],
    "typed": [
        "python/*.pyi",
        "python/*.py",
        "ops/*.py",
        "csrc/*.py",
        "dotnet/*.py",
        "tools/*.py",
        "examples/*.py",
        "benchmarks/*.py",
    ],
    "cpp": ["*.c", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp", "*.java", "*.cs"],
    "workflow": [".github/workflows/*.yml"],
    "shell": ["*.sh", ".ci/run", "tools/bazel"],
}


def _files(kind: str) -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *_PATTERNS[kind]], text=True).split("\0")
    return [name for name in names if os.path.isfile(name)]


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="lint", description=__doc__)
    parser.add_argument("prefix", type=Path, help="where the linters are")
    parser.add_argument("--fix", action="store_true", help="correct what can be corrected")
    options = parser.parse_args(argv)
    programs, fix = options.prefix.absolute() / "bin", options.fix
    os.chdir(os.environ["BUILD_WORKSPACE_DIRECTORY"])

    mypy_cache = f"--cache-dir={store.cache_folder() / 'mypy'}"
    commands: list[tuple[list[str | Path], str]] = [
        ([programs / "ruff", "format", "--no-cache", *([] if fix else ["--diff"])], "python"),
        ([programs / "ruff", "check", "--no-cache", *(["--fix"] if fix else [])], "python"),
        (
            [programs / "buildifier", *(["-lint=fix"] if fix else ["-mode=check", "-lint=warn"])],
            "starlark",
        ),
        ([programs / "clang-format", *(["-i"] if fix else ["--dry-run", "-Werror"])], "cpp"),
        ([programs / "shellcheck"], "shell"),
        ([programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}"], "workflow"),
        ([sys.executable, "-m", "mypy", mypy_cache], "typed"),
    ]
    failed = [kind for command, kind in commands if subprocess.call([*command, *_files(kind)])]
    print(f"Linters failed for: {', '.join(failed)}" if failed else "All linters passed.")
    return 1 if failed else 0
