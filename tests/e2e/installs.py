"""Stand-ins for what users have installed: a virtual environment, and wheels of any contents."""

import contextlib
import hashlib
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tests.e2e.workspace import CHECKOUT
from tools.fetch import lockfile, store
from tools.migrate.environment import Environment

LOCK = lockfile.read(CHECKOUT / "locks/torch-2.16.0.json")
QUICKSTART = CHECKOUT / "examples/quickstart/quickstart.py"
INSTALL = ["-m", "pip", "install", "--no-index", "--no-cache-dir", "--force-reinstall", "--no-deps"]


class Venv:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "bin/python"
        self.site_packages = folder / "lib/python3.11/site-packages"
        kept = ("FATWOOD_", "HOME", "PATH", "PIP_", "XDG_")
        self.variables = {k: v for k, v in os.environ.items() if k.startswith(kept)}

    def run(self, *arguments, succeeds=True, cwd="/", env=None):
        """Runs its Python with none of Bazel's variables, and returns all that it printed."""
        env = self.variables | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run(
            [self.python, "-B", *arguments], cwd=cwd, env=env, check=False, **pipes
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return result.stdout


@contextlib.contextmanager
def venv_with_torch(*groups):
    """Has the locked torch without nvcc, and those groups of its lock or the development lock."""
    wheels = lockfile.read(CHECKOUT / "locks/development.json").wheels | LOCK.wheels
    more = [package for group in groups for package in wheels[group].packages]
    with tempfile.TemporaryDirectory(dir=store.cache_folder()) as folder:
        venv = Venv(Path(folder))
        lock = lockfile.Lock(LOCK.path, LOCK.conda, {"torch": LOCK.wheels["torch"]})
        python = Environment(lock, more, venv.site_packages.parent).python
        subprocess.check_call([python, "-B", "-m", "venv", "--without-pip", folder], env={})
        yield venv


def write_wheel(folder, name, version, files):
    """Returns the wheel's SHA-256 sum."""
    info = f"{name}-{version}.dist-info"
    files = files | {f"{info}/WHEEL": "Wheel-Version: 1.0"}
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def tiny_cpu_torch(folder):
    """Writes a wheel with all that analysis reads of a CPU-only torch. Returns its requirement."""
    files = {
        "torch/version.py": "__version__ = '2.16.0+cpu'\ncuda = None",
        "torch/share/cmake/Torch/TorchConfig.cmake": "CXX_STANDARD 20",
    }
    files |= {
        f"torch/lib/lib{name}.so": "-" for name in ("c10", "gomp", "torch_cpu", "torch_python")
    }
    headers = ("pybind11/pybind11", "torch/all", "torch/python", "torch/script")
    files |= {f"torch/include/{name}.h": "" for name in headers}
    return f"torch==2.16.0+cpu --hash=sha256:{write_wheel(folder, 'torch', '2.16.0+cpu', files)}"
