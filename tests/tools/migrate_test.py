"""The parts of migration that run no setup.py."""

import ast
import glob
import os
import random
import subprocess
import types

import pytest

from tools.errors import UserError
from tools.migrate import archs, git, globs, options, starlark
from tools.migrate.choices import Choices
from tools.migrate.report import Report
from tools.migrate.scratch_copy import ScratchCopy

SUPPORTED = [75, 80, 86, 90, 100, 120]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def run_git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


def translate(text):
    return options.translate(text.split(), "/project", 20, Report())


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("-O3 -g -std=c++17 -fPIC -Wall", "-Wall"),
        ("-std=gnu++1z", "-std=gnu++20"),
        ("-std c++2b", "-std=c++23"),
        ("-gencode arch=compute_80,code=sm_80 -arch=sm_90 --threads 4 -lineinfo", "-lineinfo"),
        ("-Xptxas -O2 -O2", "-Xptxas -O2"),
        ("-UA -DA -DB -UB", "-UB"),
        ("--compiler-options -fopenmp -Xcompiler -mavx2", "-Xcompiler=-mavx2"),
        (
            "-D__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_OPERATORS__",
            "-U__CUDA_NO_HALF_OPERATORS__",
        ),
    ],
)
def test_flags(given, kept):
    assert translate(given).flags == kept.split()


def test_options_that_become_attributes():
    result = translate(
        "-D A=1 -I inc -isystem /abs -lz -rdc=true -DPy_LIMITED_API=0x030A0000 "
        "-DTORCH_TARGET_VERSION=0x020a000000000000"
    )
    assert (result.flags, result.defines, result.libraries) == ([], ["A=1"], ["z"])
    assert result.include_dirs == ["/project/inc", "/abs"]
    assert result.attributes == {
        "rdc": True,
        "py_limited_api": "3.10",
        "torch_target_version": "2.10",
    }


@pytest.mark.parametrize("seed", range(30))
def test_any_text_stays_text(seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices("a\"'\\\n\r\t\x00 é)#{}$", k=8)) for _ in range(3)]
    value = {words[0]: words}
    assert ast.literal_eval(starlark.render(value)) == value


@pytest.mark.parametrize("seed", range(60))
def test_a_select_gives_each_variant_its_options_in_order(seed):
    chance = random.Random(seed)
    variants = ["8.0", "9.0", "9.0;10.0"][: chance.randrange(1, 4)] + ["cpu"]
    values = {key: chance.choices(["-a", "-b", "-c"], k=chance.randrange(4)) for key in variants}
    code = starlark.render(Choices(variants).items(values, ordered=True))
    for variant, expected in values.items():
        true = {f":cuda_{variant}", "@fatwood//config:cuda_enabled"} if variant != "cpu" else set()

        def select(branches, true=true):
            found = [v for k, v in branches.items() if true & {*(k if type(k) is tuple else [k])}]
            (result,) = found or [branches["//conditions:default"]]
            return result

        names = {"select": select, "selects": types.SimpleNamespace(with_or=select)}
        assert eval(code, names) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-gencode arch=compute_90a,code=sm_90a", "9.0a"),
        ("--generate-code=arch=compute_80,code=[sm_80,sm_86,compute_80]", "8.0+PTX;8.6"),
        ("-gencode=arch=compute_100,code=compute_100 -O3", "compute_100"),
        ("-gencode arch=compute_100f,code=sm_100 -gencode arch=compute_80,code=sm_80", "8.0;10.0f"),
        ("-arch sm_86", "8.6+PTX"),
        ("-arch=compute_80 -code=sm_80,sm_86", "8.0;8.6"),
        ("-arch=all-major", "7.5;8.0;9.0;10.0;12.0+PTX"),
        ("-arch=native -Xcompiler -march=haswell", ""),
    ],
)
def test_the_architectures_in_nvccs_options(given, expected):
    codes = archs.of_options(options.whole(given.split()), SUPPORTED)
    assert archs.spell(codes) == expected
    assert archs.of_list(expected) == codes


@pytest.mark.parametrize(
    ("compiled", "expected"),
    [
        ({"8.0+PTX": "8.0", "9.0a": "9.0", "8.0;9.0": "8.0"}, True),
        ({"8.0": "8.0", "8.0;9.0": "8.0"}, False),
        ({"8.0": "8.0", "9.0": "9.0a"}, False),
        ({"8.0": "8.0", "9.0": "8.0"}, False),
    ],
)
def test_whether_a_build_obeys_the_list(compiled, expected):
    codes = {variant: archs.of_list(text) for variant, text in compiled.items()}
    assert archs.follow_the_list(codes) == expected


def test_a_list_that_would_be_misread_is_refused():
    archs.check("8.0 9.0a;10.0+ptx")
    with pytest.raises(UserError, match="write numbers"):
        archs.check("8.0;Hopper")


@pytest.mark.parametrize("text", ["-fopenmp", "-Xcompiler -O3,-fopenmp", "-Xcompiler='-fopenmp'"])
def test_openmp_is_seen(text):
    assert translate(text).openmp
    assert not translate("-O3").openmp


@pytest.mark.parametrize("seed", range(30))
def test_globs_match_the_files_and_no_others(tmp_path, seed):
    chance = random.Random(seed)
    folders, names = ["p", "p/a", "p/a/b", "p/c", "q"], ["x.py", "y.py", "z.txt", ".h.py", "BARE"]
    every = [f"{folder}/{name}" for folder in folders for name in names]
    write(tmp_path, dict.fromkeys(every, ""))
    wanted = chance.sample(every, chance.randrange(len(every)))

    def matches(patterns):
        return {n for text in patterns for n in glob.glob(text, root_dir=tmp_path, recursive=True)}

    def bazels_glob(include, exclude=()):
        return list(matches(include) - matches(exclude))

    for value in (globs.exact(tmp_path, wanted, ["p"]), globs.compact(tmp_path, wanted)):
        assert sorted(eval(starlark.render(value), {"glob": bazels_glob})) == sorted(wanted)


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        {".gitignore": "*.json"},
        {".gitignore": "locks/\r\ntools\r\n"},
        {".gitignore": "*.json\n", "locks/.gitignore": "*.json"},
        {".gitignore": "/*\n!.gitignore"},
    ],
)
def test_git_gets_the_new_files_and_nothing_else_that_it_ignored(tmp_path, rules, is_repository):
    project, ours = tmp_path / "project", ["locks/torch.json", "tools/a [b]/c.json"]
    write(project, rules | dict.fromkeys([*ours, "locks/secret.json", "tools/secret.json"], ""))
    if is_repository:
        run_git(project, "init", "-q")
    assert git.stop_ignoring(project, ours, tmp_path) == ours
    run_git(project, "init", "-q")
    run_git(project, "add", ".")
    assert sorted(run_git(project, "ls-files", "*.json").splitlines()) == ours


def test_the_copy_is_put_back_as_it_was(tmp_path):
    files = {"a.txt": "a", "keep/b.txt": "b", "gone/c.txt": "c", "venv/__init__.py": ""}
    write(tmp_path / "original", files | {".env/pyvenv.cfg": "", "build/lib.linux/old.py": ""})
    (tmp_path / "original/link").symlink_to(tmp_path / "original/keep")
    copy = ScratchCopy(tmp_path / "original", tmp_path)
    write(copy.root, {"a.txt": "new", "made/d.txt": "d", "link/e.txt": "e"})
    (copy.root / "gone/c.txt").unlink()
    (copy.root / "gone").rmdir()
    written = copy.take_changes(tmp_path / "kept")
    assert {name: path.read_text() for name, path in written.items()} == {
        "a.txt": "new",
        "made/d.txt": "d",
        "keep/e.txt": "e",
    }
    found = [os.path.join(folder, n) for folder, _, names in os.walk(copy.root) for n in names]
    assert {copy.relative(path): (copy.root / path).read_text() for path in found} == files
    assert os.listdir(tmp_path / "original/keep") == ["b.txt"]


@pytest.mark.parametrize("place", ["main", "main/sub", "worktree"])
@pytest.mark.parametrize("edited", [False, True])
def test_git_describes_the_copy_as_it_does_the_project(tmp_path, place, edited):
    names = ["a.txt", "BUILD.bazel", "sub/a.txt", "sub/BUILD.bazel"]
    write(tmp_path / "main", dict.fromkeys(names, "") | {"pyproject.toml": "\ufeff"})
    for command in ("init -q", "add .", "commit -qm All", "tag v1", "worktree add -q ../worktree"):
        run_git(tmp_path / "main", *command.split())
    if edited:
        write(tmp_path / place, {"a.txt": "edited"})
    copy = ScratchCopy(tmp_path / place, tmp_path)
    described = run_git(copy.root, "describe", "--tags", "--dirty")
    assert described == ("v1-dirty\n" if edited else "v1\n")
