"""A PEP 517 back end that builds a `torch_wheel` with tools/bazel. It needs no other package.

    [build-system]
    requires = []
    build-backend = "bazel_backend"
    backend-path = ["tools/backend"]

Config settings, as in `pip install . -C config=cuda -C cuda_archs=9.0`:

    config      Bazel configs, with commas between or given several times.
    cuda_archs  As --cuda_archs.
    torch       As --torch. By default `installed` if this interpreter has torch, and else the lock.
    target      The wheel's label. By default //:wheel.
"""

import contextlib
import gzip
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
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


@contextlib.contextmanager
def _bazel() -> Iterator[Callable[..., str]]:
    """Runs Bazel with outputs of its own, since pip may delete the folder afterwards."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fatwood")
    cache = Path(os.environ.get("FATWOOD_CACHE") or home).absolute()
    cache.mkdir(parents=True, exist_ok=True)
    start = ["tools/bazel", f"--output_base={tempfile.mkdtemp(dir=cache)}"]

    def run(*arguments: str) -> str:
        result = subprocess.run(
            [*start, *arguments],
            env=_outside_isolation(),
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if result.returncode:
            sys.exit(f"tools/bazel {arguments[0]} failed. Its messages are above.")
        return result.stdout

    try:
        yield run
    finally:
        subprocess.call(
            [*start, "clean", "--expunge", "--symlink_prefix=/"], env=_outside_isolation()
        )


def _has_torch() -> bool:
    code = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    return subprocess.call([sys.executable, "-c", code], cwd="/", env=_outside_isolation()) == 0


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = _parse(config_settings)
    torch = settings.get("torch", ["installed" if _has_torch() else "default"])[-1]
    options = [
        f"--config={name.strip()}"
        for each in settings.get("config", [])
        for name in each.split(",")
    ]
    options += [f"--@fatwood//config:cuda_archs={each}" for each in settings.get("cuda_archs", [])]
    options += [f"--@fatwood//config:torch={torch}", f"--repo_env=FATWOOD_PYTHON={sys.executable}"]
    options += ["--symlink_prefix=/", "--", settings.get("target", ["//:wheel"])[-1]]
    print(f"Building with Bazel, for the torch `{torch}`.", flush=True)
    with _bazel() as bazel:
        bazel("build", *options)
        files = bazel("cquery", "--output=files", *options).splitlines()
        wheel = Path(
            bazel("info", "execution_root").strip(), next(f for f in files if f.endswith(".whl"))
        )
        python, abi = wheel.name.split("-")[-3:-1]
        if abi != "abi3" and python != f"cp3{sys.version_info.minor}":
            sys.exit(
                f"The torch `{torch}` is for Python 3.{python[3:]}, and this is "
                f"3.{sys.version_info.minor}. "
                "Install torch here first, to build against that."
            )
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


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
    with _bazel() as bazel:
        rule = bazel(
            "query", "--output=build", "--", _parse(config_settings).get("target", ["//:wheel"])[-1]
        )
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
