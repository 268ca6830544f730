"""What keeps the rules working with Bazels and modules that these tests do not run."""

import ast
import re
from pathlib import Path

import pytest

from tools.fetch import debian_lock

# The rules and providers of languages, which Bazel 9 leaves to their modules.
REMOVED = re.compile(
    r"(cc|java|objc|proto|py|sh)_(binary|common|import|(\w+_)?library|runtime|test|toolchain\w*)"
    r"|(Cc|DebugPackage|Java|Proto|Py)\w*Info"
)


def unloaded(text):
    """Starlark is a subset of Python's syntax, so Python's parser reads it."""
    used, bound = set(), set()
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Call(ast.Name("load"), [_, *symbols], aliases):
                bound |= {symbol.value for symbol in symbols} | {alias.arg for alias in aliases}
            case ast.Attribute(ast.Name("native"), name):
                used.add(f"native.{name}")
            case ast.Name(name, ast.Load()):
                used.add(name)
            case ast.Name(name) | ast.FunctionDef(name) | ast.arg(name):
                bound.add(name)
    return {name for name in used - bound if REMOVED.fullmatch(name.removeprefix("native."))}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('sh_test(name = "a")', {"sh_test"}),
        ("def f(dep): return cc_common.merge(dep[PyInfo])", {"cc_common", "PyInfo"}),
        ('load(":a.bzl", "cc_library")\nnative.cc_library()', {"native.cc_library"}),
        ('load(":a.bzl", _info = "CcInfo")\nCcInfo()', {"CcInfo"}),
        ('load(":a.bzl", "py_binary")\npy_binary()\nnative.filegroup()', set()),
    ],
)
def test_a_missing_load_is_found(text, names):
    assert unloaded(text) == names


def test_all_that_another_workspace_reads_loads_what_bazel_9_lacks():
    paths = [*Path().rglob("*.bzl"), *Path().rglob("BUILD.bazel")]
    assert {Path("rules/link/rules.bzl"), Path("ops/BUILD.bazel")} <= set(paths)
    assert {path: names for path in paths if (names := unloaded(path.read_text()))} == {}


@pytest.mark.parametrize("module", ["rules_cc", "rules_python"])
def test_workspace_downloads_the_release_that_the_launcher_runs(module):
    table = Path("rules/repositories/modules.bzl").read_text()
    (downloaded,) = re.findall(rf'"{module}": \("{module}", "(.*?)"', table)
    locked = debian_lock.read().packages[f"bazel-{module.replace('_', '-')}"]
    assert locked.version.partition("-")[0] == downloaded
