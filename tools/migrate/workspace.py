"""The files around the BUILD file: the module, its settings and the launcher."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.migrate.starlark import quote

FATWOOD = Path(__file__).resolve().parents[2]
DEFAULT_LOCK = FATWOOD / "locks/torch-2.16.0.json"
LOCK = "locks/torch.json"
GENERATED = "tools/generated"  # For what setup.py writes and the project has no place for.
LAUNCHER = "tools/bazel"
BACKEND = "tools/backend/bazel_backend.py"
FILES = ("BUILD.bazel", "MODULE.bazel", ".bazelrc", ".bazelversion", LAUNCHER, BACKEND, LOCK)

_MODULE = """\
module(name = {name})

{deps}
bazel_dep(name = "fatwood", version = "{version}")
{override}

torch = use_extension("@fatwood//:extensions.bzl", "torch")
torch.lock(
    name = "project",
    file = "//:{lock}",
)

register_toolchains("@fatwood//toolchains:all")
"""


def override(git: str | None) -> str:
    """Says where Fatwood is: in this checkout, or at its commit in the repository `git`."""
    function, arguments = "local_path_override", {"path": str(FATWOOD)}
    if git:
        command = ["git", "-C", str(FATWOOD), "rev-parse", "HEAD"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise UserError(f"--git needs Fatwood's commit, and {FATWOOD} is no git checkout.")
        function, arguments = "git_override", {"commit": result.stdout.strip(), "remote": git}
    lines = [
        f"    {k} = {quote(v)},\n" for k, v in ({"module_name": "fatwood"} | arguments).items()
    ]
    return f"{function}(\n{''.join(lines)})"


def module_file(name: str, build_file: str, override: str) -> str:
    own = (FATWOOD / "MODULE.bazel").read_text()
    deps = re.findall(r'^(bazel_dep\(name = "(\w+)".*\n)', own, re.MULTILINE)
    return _MODULE.format(
        name=quote(re.sub(r"^[^a-z]+|[^a-z0-9]+$", "", name) or "project"),
        deps="".join(line for line, dep in deps if f"@{dep}//" in build_file).rstrip(),
        version=re.findall(r'version = "(.*)"', own)[0],
        override=override,
        lock=LOCK,
    )


def foreign_packages(root: Path) -> list[str]:
    """Subfolders with BUILD files, such as vendored libraries', at which globs would stop."""
    found = []
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if {"BUILD", "BUILD.bazel"} & set(names) and folder != str(root):
            found.append(os.path.relpath(folder, root))
    return found


def bazelrc(deleted_packages: list[str], flags: Sequence[str], by_path: bool) -> str:
    """`flags` are the project's defaults for Fatwood's. `by_path` is how it finds Fatwood."""
    files = [(FATWOOD / f"config/{name}.bazelrc").read_text() for name in ("fatwood", "defaults")]
    short_names, general = (text.split("\n\n", 1)[1] for text in files)
    own = [f"common {shlex.quote('--deleted_packages=' + path)}\n" for path in deleted_packages]
    own += [f"build {shlex.quote('--@fatwood//config:' + flag)}\n" for flag in flags]
    if by_path and FATWOOD.is_relative_to("/tmp"):
        own.append("# The sandbox would hide Fatwood.\nbuild --sandbox_add_mount_pair=/tmp\n")
    return "\n".join(filter(None, [short_names, "".join(own), general]))


def files(
    name: str,
    build_file: str,
    override: str,
    lock: str,
    deleted_packages: list[str],
    flags: Sequence[str],
    by_path: bool,
) -> dict[str, str]:
    """All of `FILES` but the BUILD file."""
    return {
        "MODULE.bazel": module_file(name, build_file, override),
        ".bazelrc": bazelrc(deleted_packages, flags, by_path),
        ".bazelversion": (FATWOOD / ".bazelversion").read_text(),
        LAUNCHER: Path(__file__).with_name("launcher.py").read_text(),
        BACKEND: (FATWOOD / BACKEND).read_text(),
        LOCK: lock,
    }
