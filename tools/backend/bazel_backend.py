"""A PEP 517 back end that builds a `torch_wheel` with tools/bazel. It needs no other package.

    [build-system]
    requires = []
    build-backend = "bazel_backend"
    backend-path = ["tools/backend"]

`pip install -e .` works too: an import then rebuilds what has changed.

Config settings, as in `pip install . -C config=cuda -C cuda_archs=9.0`:

    config      Bazel configs, with commas between or given several times.
    cuda_archs  As --cuda_archs.
    torch       As --torch. By default `installed` if this interpreter has torch, and else the lock.
    target      The wheel's label. By default //:wheel.
"""

import base64
import contextlib
import csv
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

Settings = Mapping[str, str | list[str]] | None

_KNOWN = ("config", "cuda_archs", "target", "torch")
_EPOCH = 315532800


def _parse(settings: Settings) -> dict[str, list[str]]:
    parsed = {
        name.lstrip("-"): [v] if isinstance(v, str) else v for name, v in (settings or {}).items()
    }
    if unknown := set(parsed) - set(_KNOWN):
        sys.exit(f"{min(unknown)} is no config setting. There are: {', '.join(_KNOWN)}.")
    return parsed


def _outside_isolation() -> dict[str, str]:
    """The environment without what pip adds to hide the interpreter's packages."""
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def _outputs() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fatwood")
    folder = Path(os.environ.get("FATWOOD_CACHE") or home).absolute() / "output"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class _Bazel:
    """Has outputs of its own, which the user's builds with other options leave alone."""

    def __init__(self, output_base: str | Path) -> None:
        self.start = ["tools/bazel", f"--output_base={output_base}"]

    def run(self, *arguments: str) -> str:
        result = subprocess.run(
            [*self.start, *arguments],
            env=_outside_isolation(),
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if result.returncode:
            sys.exit(f"tools/bazel {arguments[0]} failed. Its messages are above.")
        return result.stdout

    def build(self, options: list[str], target: str, ending: str) -> Path:
        """Returns the target's file with that ending."""
        self.run("build", *options, "--", target)
        files = self.run("cquery", "--output=files", *options, "--", target).splitlines()
        root = self.run("info", "execution_root").strip()
        return Path(root, next(name for name in files if name.endswith(ending)))


@contextlib.contextmanager
def _temporary_bazel() -> Iterator[_Bazel]:
    """Leaves no outputs, since pip may delete the project's folder afterwards."""
    bazel = _Bazel(tempfile.mkdtemp(dir=_outputs()))
    try:
        yield bazel
    finally:
        subprocess.call(
            [*bazel.start, "clean", "--expunge", "--symlink_prefix=/"], env=_outside_isolation()
        )


def _has_torch() -> bool:
    code = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    return subprocess.call([sys.executable, "-c", code], cwd="/", env=_outside_isolation()) == 0


def _target(settings: Settings) -> str:
    return _parse(settings).get("target", ["//:wheel"])[-1]


def _options(config_settings: Settings) -> list[str]:
    settings = _parse(config_settings)
    torch = settings.get("torch", ["installed" if _has_torch() else "default"])[-1]
    print(f"Building with Bazel, for the torch `{torch}`.", flush=True)
    configs = [name.strip() for text in settings.get("config", []) for name in text.split(",")]
    options = [f"--config={name}" for name in configs]
    options += [f"--@fatwood//config:cuda_archs={text}" for text in settings.get("cuda_archs", [])]
    options += [f"--@fatwood//config:torch={torch}", f"--repo_env=FATWOOD_PYTHON={sys.executable}"]
    return [*options, "--symlink_prefix=/"]


def _wheel(bazel: _Bazel, options: list[str], target: str) -> Path:
    wheel = bazel.build(options, target, ".whl")
    python, abi = wheel.name.split("-")[-3:-1]
    if abi != "abi3" and python != f"cp3{sys.version_info.minor}":
        sys.exit(
            f"That torch is for Python 3.{python[3:]}, and this is 3.{sys.version_info.minor}. "
            "Install torch here first, to build against that."
        )
    return wheel


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with _temporary_bazel() as bazel:
        wheel = _wheel(bazel, _options(config_settings), _target(config_settings))
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """The wheel's metadata and scripts, with a hook that imports its packages from the build."""
    options, target = _options(config_settings), _target(config_settings)
    key = hashlib.sha256(json.dumps([os.getcwd(), target, options]).encode()).hexdigest()[:20]
    bazel = _Bazel(output_base := _outputs() / f"editable-{key}")
    wheel = _wheel(bazel, options, target)
    program = bazel.build(options, f"{target}.editable", ".editable")
    description = json.loads(program.read_text())
    settings = {
        "command": [*bazel.start, "build", *options, "--noshow_progress", f"{target}.editable"],
        "program": str(program),
        "project": os.getcwd(),
        "stamp": str(output_base / "editable.stamp"),
    }
    with zipfile.ZipFile(wheel) as archive:
        kept = [name for name in archive.namelist() if re.match(r"[^/]+\.d(?:ist-info|ata)/", name)]
        files = {name: archive.read(name) for name in kept}
    hook = f"_{wheel.name.partition('-')[0]}_editable"
    files[f"{hook}.py"] = Path(f"{program}.runfiles", description["hook"]).read_bytes()
    files[f"{hook}.json"] = json.dumps(settings).encode()
    files[f"{hook}.pth"] = f"import {hook}; {hook}.install({description['names']!a})\n".encode()
    _write_wheel(Path(wheel_directory, wheel.name), files)
    return wheel.name


def _write_wheel(path: Path, files: dict[str, bytes]) -> None:
    (record,) = (name for name in files if name.endswith(".dist-info/RECORD"))
    del files[record]
    text = io.StringIO()
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        csv.writer(text).writerow([name, f"sha256={digest}", len(data)])
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (files | {record: f"{text.getvalue()}{record},,\n".encode()}).items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if ".data/scripts/" in name else 0o100644) << 16
            archive.writestr(member, data)


def _sources() -> list[str]:
    """The files that git knows or would add, or without git all but build outputs."""
    if os.path.exists(".git"):
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = [
            Path(name) for name in subprocess.check_output(command, text=True).split("\0") if name
        ]
    else:
        listed = [path for path in Path().iterdir() if path.name not in ("build", "dist", ".venv")]
    listed = [
        path for path in listed if not re.fullmatch(r"bazel-.*|user\.bazelrc|PKG-INFO", str(path))
    ]
    # A folder in git's list is a submodule.
    files = [file for path in listed for file in (path, *path.rglob("*")) if file.is_file()]
    return sorted(str(file) for file in files if not {".git", "__pycache__"} & set(file.parts))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    with _temporary_bazel() as bazel:
        rule = bazel.run("query", "--output=build", "--", _target(config_settings))
    # Of a select, the last branch, which is for the CPU.
    name, version = (
        re.findall(rf'^  {key} = .*"([^"]*)"[}})]*,$', rule, re.M)[0]
        for key in ("distribution", "version")
    )
    top = f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}"
    files = {
        "PKG-INFO": (f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(), False)
    }
    files |= {path: (Path(path).read_bytes(), os.access(path, os.X_OK)) for path in _sources()}
    with (
        open(Path(sdist_directory, f"{top}.tar.gz"), "wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for path, (data, executable) in files.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size, member.mode, member.mtime = (
                len(data),
                0o755 if executable else 0o644,
                _EPOCH,
            )
            archive.addfile(member, io.BytesIO(data))
    return f"{top}.tar.gz"
