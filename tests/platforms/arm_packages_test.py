"""The release's packages that have torch for Arm, unpacked elsewhere and run under qemu.

`built_for` gives this test Arm's Python with its torch, and nothing of Fatwood's.
"""

import subprocess
import tarfile
import zipfile
from pathlib import Path

from tests.platforms import quickstart
from tests.platforms.quickstart import ARM, run

(PYTHON,) = Path("..").resolve().glob("*.linux-aarch64_python/python/bin/python3")
(TORCH,) = Path("..").resolve().glob("*.linux-aarch64_torch/site-packages")
(DIGITS,) = Path("..").resolve().glob("*fatwood_digits/site-packages")
WHEEL = "packages/cpu_wheel_linux-aarch64/fatwood-0.1.0+cpu-cp311-cp311-manylinux_2_28_aarch64.whl"
ARCHIVE = "packages/cpu_archive_linux-aarch64/fatwood-linux-arm64-cpu-0.1.0.tar.gz"


def test_the_wheel_exports_and_trains_the_quickstart(tmp_path):
    site = tmp_path / "site-packages"
    zipfile.ZipFile(WHEEL).extractall(site)
    for package in [*TORCH.iterdir(), DIGITS / "sklearn"]:
        (site / package.name).symlink_to(package)
    script = Path("examples/quickstart/quickstart.py").absolute()
    output = run(ARM, PYTHON, "-B", script, env={"PYTHONPATH": str(site)}, timeout=3000)
    assert f"gets {quickstart.ACCURACY}% of the held-out digits" in output


def test_the_archive_trains_the_quickstart(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "archive", filter="data")
    (prefix,) = (tmp_path / "archive").iterdir()
    (prefix / "torch").symlink_to(TORCH / "torch")
    options = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lfatwood"]
    command = [*quickstart.compiler(ARM), "examples/quickstart/train.c", *options]
    subprocess.check_call([*command, "-o", tmp_path / "train"])
    quickstart.assert_trained(run(ARM, tmp_path / "train", cwd=quickstart.prepare(tmp_path)))
