"""Runs Bazel in a workspace other than the one that is being built."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

Spawn = dict[str, Any]

# Runfiles are links, so this is the checkout itself.
CHECKOUT = Path(__file__).resolve().parents[2]

# Set by the outer Bazel and its launchers, and misread by an inner one.
_OUTER = ("TEST_", "RUNFILES_", "BUILD_WORK", "BAZEL_REAL", "PYTHON", "LD_PRELOAD")

_MODULE = """\
module(name = "downstream")
bazel_dep(name = "fatwood")
bazel_dep(name = "rules_cc", version = "0.0.17")
bazel_dep(name = "rules_python", version = "0.22.1")
local_path_override(module_name = "fatwood", path = {path})
register_toolchains("@fatwood//toolchains:all")
"""
_WORKSPACE = """\
local_repository(name = "fatwood", path = {path})
load("@fatwood//:repositories.bzl", "fatwood_repositories")
fatwood_repositories()
register_toolchains("@fatwood//toolchains:all")
"""
LOAD = """\
load("@fatwood//:torch_libs.bzl", "add_torch_libs", "torch_cc_test", "torch_cpu_library",
     "torch_cuda_library", "torch_extension", "torch_py_test")
"""


class Workspace:
    """A context manager, which at its end stops the server and deletes the outputs."""

    def __init__(self, folder: Path, own_launcher: bool = False) -> None:
        self.root, self.output_base = Path(folder, "source"), Path(folder, "output")
        self.root.mkdir(parents=True, exist_ok=True)
        self.env: dict[str, str] = {}
        self._launcher = (self.root if own_launcher else CHECKOUT) / "tools/bazel"

    @classmethod
    def example(cls, folder: Path) -> "Workspace":
        """A copy of the workspace in downstream/."""
        workspace = cls(folder)
        shutil.copytree(Path(__file__).with_name("downstream"), workspace.root, dirs_exist_ok=True)
        for name in ("MODULE.bazel", "WORKSPACE"):
            workspace.replace(name, '"../../.."', json.dumps(str(CHECKOUT)))
        return workspace

    @classmethod
    def downstream(
        cls, folder: Path, files: dict[str, str], env: dict[str, str] | None = None
    ) -> "Workspace":
        workspace = cls(folder)
        workspace.env = env or {}
        path = json.dumps(str(CHECKOUT))
        settings = {
            "MODULE.bazel": _MODULE.format(path=path),
            "WORKSPACE": _WORKSPACE.format(path=path),
        }
        for name in (".bazelrc", "config/defaults.bazelrc", "config/fatwood.bazelrc"):
            settings[name] = (CHECKOUT / name).read_text()
        workspace.write(settings | files)
        return workspace

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.run("clean", "--expunge")

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def replace(self, name: str, old: str, new: str) -> None:
        text = (self.root / name).read_text()
        assert old in text
        self.write({name: text.replace(old, new)})

    def use_torch(self, tag: str) -> None:
        """Gives the module one tag of the `torch` extension, in place of any other."""
        extension = 'torch = use_extension("@fatwood//:extensions.bzl", "torch")\n'
        module = (self.root / "MODULE.bazel").read_text().partition(extension)[0]
        self.write({"MODULE.bazel": f"{module}{extension}torch.{tag}\n"})

    def run(self, *arguments: str, env: dict[str, str] | None = None, succeeds: bool = True) -> str:
        """Returns all that Bazel printed."""
        own = {name: value for name, value in os.environ.items() if not name.startswith(_OUTER)}
        startup = [f"--output_base={self.output_base}", "--max_idle_secs=600", "--nohome_rc"]
        # A server that lives for a minute never wins back the cost of the optimising compiler.
        startup += ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--host_jvm_args=-XX:+UseSerialGC"]
        result = subprocess.run(
            [self._launcher, *startup, *arguments],
            cwd=self.root,
            env=own | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if (result.returncode == 0) != succeeds:
            raise AssertionError(result.stdout)
        return result.stdout

    def spawns(self, *arguments: str, env: dict[str, str] | None = None) -> list[Spawn]:
        """Returns the execution log: each process that ran, or was answered from a cache."""
        log = self.root.parent / "execution_log.json"
        self.run(*arguments, f"--execution_log_json_file={log}", "--noexecution_log_sort", env=env)
        text, position, spawns = log.read_text(), 0, []
        while (position := text.find("{", position)) >= 0:
            spawn, position = json.JSONDecoder().raw_decode(text, position)
            del spawn["inputs"]
            spawns.append(spawn)
        return spawns


def copy_checkout(target: Path) -> Path:
    ignore = shutil.ignore_patterns(".git", "bazel-*", "user.bazelrc", ".*_cache")
    return Path(shutil.copytree(CHECKOUT, target, ignore=ignore))


def commit_all(folder: Path) -> str:
    """Makes the folder a git repository, and returns its one commit."""
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.check_call([*git, *arguments])
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def compiled(spawns: list[Spawn]) -> list[str]:
    """Names what each compile was of: the file, and for CUDA and headers the pass."""
    names = []
    for spawn in spawns:
        options = dict(word.partition("=")[::2] for word in spawn["commandArgs"])
        if "--source" in options:
            which = options["--arch"] if options.get("--pass") == "device" else ""
            names.append(f"{options['--source']} {which}".strip())
        elif spawn["mnemonic"] == "TorchPrecompile":
            names.append(spawn["commandArgs"][-1])
        elif spawn["mnemonic"] == "CppCompile":
            names.append(spawn["commandArgs"][-3])
    return sorted(names)


def hide_host_tools() -> list[str]:
    """Options that hide this machine's compilers, headers and Pythons from the sandbox."""
    patterns = [
        "*gcc*",
        "*g++*",
        "c[c+]*",
        "*clang*",
        "*ld",
        "*ld.[!s]*",
        "as",
        "*-as",
        "python*",
        "nvcc",
    ]
    folders = os.environ["PATH"].split(os.pathsep)
    paths = {p.resolve() for folder in folders for x in patterns for p in Path(folder).glob(x)}
    paths |= {Path(p) for p in ("/usr/include", "/usr/lib/gcc", "/usr/local/cuda")}
    paths |= {*Path("/usr/lib").glob("python*")}
    return [f"--sandbox_block_path={path}" for path in sorted(paths) if path.exists()]
