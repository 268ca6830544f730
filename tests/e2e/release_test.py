"""Uses the files of a release as their users would, and never the build tree."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.installs import venv_with_torch

RELEASE = Path("packages/quick_release").resolve()
QUICKSTART = Path("examples/quickstart/quickstart.py").resolve()
CONSUMERS = Path(os.environ["CONSUMERS"], "bin").resolve()
EXAMPLES = Path("examples/serving").resolve()
JAVA = Path(os.environ["JDK"], "lib/jvm/bin/java").resolve()
JAR = RELEASE / "fatwood-linux-x64-gpu-0.1.0.jar"
TAGS = "cp311-cp311-manylinux_2_28_x86_64"
WHEELS = {
    "cpu": RELEASE / f"fatwood-0.1.0+cpu-{TAGS}.whl",
    "gpu": RELEASE / f"fatwood-0.1.0-{TAGS}.whl",
}
each_device = pytest.mark.parametrize("device", WHEELS)

CLIENT = """
#include <ATen/core/dispatch/Dispatcher.h>
#include <fatwood/build_info.h>
#include <cstdio>
int main() {
  const bool trains = c10::Dispatcher::singleton().findOp({"fatwood::adamw_step_", ""}).has_value();
  std::printf("%d %d %d", trains, fatwood_has_cuda(), fatwood_has_nccl());
}
"""
CMAKE = """
cmake_minimum_required(VERSION 3.17)
project(client CXX)
find_package(fatwood 0.1 REQUIRED)
add_executable(client client.cpp)
target_link_libraries(client fatwood::fatwood)
"""


@pytest.fixture(scope="module")
def venv():
    with venv_with_torch("front_ends", "pytest", "digits") as venv:
        yield venv


@pytest.fixture
def installed(venv, device):
    # The lock has decided torch's version, and a constraints file could only contradict it.
    env = {"PIP_CONSTRAINT": os.devnull}
    venv.run("-m", "pip", "install", "--no-index", WHEELS[device], env=env)
    yield venv
    venv.run("-m", "pip", "uninstall", "-y", "fatwood")


@pytest.fixture
def unpacked(tmp_path, device):
    with tarfile.open(RELEASE / f"fatwood-linux-x64-{device}-0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path / "any where", filter="data")
    return next((tmp_path / "any where").iterdir())


def run(*command, **options):
    return subprocess.check_output(command, text=True, env={"PATH": os.environ["PATH"]}, **options)


def test_every_file_has_its_checksum_and_every_package_its_size():
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=RELEASE)
    assert checked.count(": OK") == len(os.listdir(RELEASE)) - 2 == 26
    size = WHEELS["gpu"].stat().st_size / 2**20
    assert (
        f"| {WHEELS['gpu'].name} | nccl+training | {size:.2f} | 100 |"
        in (RELEASE / "SIZES.md").read_text()
    )


def test_the_inference_build_has_no_training_code_and_the_report_shows_it():
    report = (RELEASE / "SIZES.md").read_text()
    sizes = dict(re.findall(r"\.whl \| cpu\+(\w+) \| ([\d.]+) ", report))
    assert float(sizes["inference"]) < float(sizes["training"])
    for path in RELEASE.glob("*+*.whl"):
        with zipfile.ZipFile(path) as wheel:
            code = b"".join(wheel.read(name) for name in wheel.namelist() if name.endswith(".so"))
        for word in (b"fatwood_module_train_step", b"7fatwood8training", b"adamw_step_"):
            assert (word in code) == ("inference" not in path.name)


@each_device
def test_the_wheel_runs_the_quickstart_on_nothing_but_the_environment(installed, device):
    code = f"import runpy; runpy.run_path({str(QUICKSTART)!r}, run_name='__main__')"
    output = installed.run("-c", f"{code}; print(open('/proc/self/maps').read())")
    assert f"cuda: {device == 'gpu'}" in output
    assert f"{installed.site_packages}/fatwood.libs/libfatwood.so" in output
    assert "bazel-out" not in output
    # The loader alone finds torch's libraries too.
    (extension,) = installed.site_packages.glob("fatwood/_C.*.so")
    installed.run("-c", f"import ctypes; ctypes.CDLL({str(extension)!r})")


@pytest.mark.parametrize("device", ["cpu"])
def test_another_minor_version_of_torch_is_refused_twice(installed, tmp_path):
    metadata = next(installed.site_packages.glob("fatwood-*/METADATA")).read_text()
    assert "Requires-Dist: torch==2.16.*\n" in metadata
    (tmp_path / "torch.py").write_text("__version__ = '2.15.0'")
    output = installed.run("-c", "import fatwood", cwd=tmp_path, succeeds=False)
    assert "built for torch 2.16.0+cu132, and this is torch 2.15.0" in output


@each_device
def test_auditwheel_agrees_with_the_tag(venv, device, tmp_path):
    with zipfile.ZipFile(WHEELS[device]) as wheel:
        names = set(wheel.namelist())
        assert not any(b"_solib" in wheel.read(name) for name in names)
    assert {"fatwood/_C.pyi", "fatwood/py.typed"} <= names
    assert not any("libtorch" in name for name in names)
    theirs = [
        f"--exclude=lib{name}*" for name in ("torch", "c10", "cudart", "nvrtc", "nccl", "gomp")
    ]
    command = [
        "repair",
        "--plat=manylinux_2_28_x86_64",
        "--only-plat",
        *theirs,
        f"--wheel-dir={tmp_path}",
    ]
    env = {"PATH": f"{venv.site_packages.parent}/bin:{os.defpath}"}
    venv.run("-m", "auditwheel", *command, WHEELS[device], env=env)
    with zipfile.ZipFile(tmp_path / WHEELS[device].name) as repaired:
        assert {name for name in repaired.namelist() if not name.endswith("/")} == names


@each_device
def test_both_archives_hold_what_the_manifest_says(unpacked, device):
    manifest = json.loads((unpacked / "manifest.json").read_text())
    files = {
        str(p.relative_to(unpacked)): p.read_bytes() for p in unpacked.rglob("*") if p.is_file()
    }
    with zipfile.ZipFile(RELEASE / f"{unpacked.name}.zip") as archive:
        assert {name.partition("/")[2]: archive.read(name) for name in archive.namelist()} == files
    del files["manifest.json"]
    assert manifest["sha256"] == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    assert "LICENSE" in files
    assert ("lib/libfatwood_cuda.so" in files) == (device == "gpu") == (manifest["cuda"] == "13.2")


@pytest.mark.skipif(not (shutil.which("g++") and shutil.which("make")), reason="needs g++ and make")
@each_device
def test_a_cmake_program(unpacked, venv, device, tmp_path):
    (tmp_path / "client.cpp").write_text(CLIENT)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    options = [f"-DCMAKE_PREFIX_PATH={unpacked}", f"-Dfatwood_TORCH_DIR={venv.site_packages}/torch"]
    run(CONSUMERS / "cmake", "-B", "build", *options, cwd=tmp_path)
    run(CONSUMERS / "cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/client") == {"cpu": "1 0 0", "gpu": "1 1 1"}[device]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("device", ["gpu"])
def test_a_link_to_torch_serves_pkg_config_and_dlopen(unpacked, venv, tmp_path):
    prefix = unpacked.rename(tmp_path / "moved")
    (prefix / "torch").symlink_to(venv.site_packages / "torch")
    (tmp_path / "a.c").write_text(
        "#include <fatwood/build_info.h>\nint main() { return !fatwood_has_cuda(); }"
    )
    flags = run(CONSUMERS / "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/fatwood.pc")
    run("gcc", "a.c", *flags.split(), cwd=tmp_path)
    run(tmp_path / "a.out")
    code = (
        f"import ctypes; print(ctypes.CDLL('{prefix}/lib/libfatwood_cuda.so').fatwood_has_nccl())"
    )
    assert venv.run("-c", code) == "1\n"


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("device", ["cpu"])
def test_a_c_program_trains_stops_resumes_and_exports(unpacked, installed, tmp_path):
    prefix = unpacked.rename(tmp_path / "moved")
    (prefix / "torch").symlink_to(installed.site_packages / "torch")
    flags = run(CONSUMERS / "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/fatwood.pc")
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("gcc", *strict, QUICKSTART.with_name("train.c"), *flags.split(), cwd=tmp_path)
    installed.run(QUICKSTART, "--keep", tmp_path)

    loader = {"LD_DEBUG": "files"}
    first = subprocess.run(["./a.out", "10"], cwd=tmp_path, env=loader, capture_output=True)
    assert first.returncode == 0
    assert b"libfatwood.so" in first.stderr
    assert not re.search(rb"file=\S*lib(torch_)?python", first.stderr)
    second = run("./a.out", "20", cwd=tmp_path)
    assert "Resumed at epoch 10" in second
    assert float(re.search(r"([\d.]+)%", second)[1]) > 95
    # It has trained as Python did, to the last bit.
    assert proven(installed, tmp_path / "digits_from_c.fw") == (tmp_path / "digits.fw").read_bytes()


def proven(installed, path):
    """A program's bytes, once Python has added the proof that the batcher needs."""
    installed.run("-c", "import fatwood, sys; fatwood.load(sys.argv[1]).save(sys.argv[1])", path)
    return path.read_bytes()


def java(torch):
    return [JAVA, "--enable-native-access=ALL-UNNAMED", f"-Dfatwood.torch={torch}", "-cp", JAR]


@pytest.mark.skipif(not shutil.which("g++"), reason="needs gcc and g++")
@pytest.mark.parametrize("device", ["cpu"])
def test_each_language_serves_as_python_does(unpacked, installed, tmp_path):
    prefix, torch = unpacked.rename(tmp_path / "moved"), installed.site_packages / "torch"
    (prefix / "torch").symlink_to(torch)
    installed.run(QUICKSTART, "--keep", tmp_path)
    pixels = (np.loadtxt(tmp_path / "digits.csv", delimiter=",")[:50, :64] / 16).astype(np.float32)
    np.save(tmp_path / "x.npy", pixels)
    command = installed.site_packages.parents[2] / "bin/fatwood"
    installed.run(command, "run", "digits.fw", "x.npy", "-o", "y.npy", cwd=tmp_path)

    flags = run(CONSUMERS / "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/fatwood.pc")
    flags = ["-pedantic", "-Wall", "-Wextra", "-Werror", *flags.split()]
    run("gcc", "-std=c99", EXAMPLES / "classify.c", "-o", "from_c", *flags, cwd=tmp_path)
    run("g++", "-std=c++17", EXAMPLES / "classify.cpp", "-o", "from_cpp", *flags, cwd=tmp_path)
    for program in (["./from_c"], ["./from_cpp"], [*java(torch), EXAMPLES / "Classify.java"]):
        text = " ".join(map(str, pixels.flat))
        scores = np.loadtxt(run(*program, "digits.fw", cwd=tmp_path, input=text).splitlines())
        np.testing.assert_allclose(scores, np.load(tmp_path / "y.npy"), atol=1e-4)

    names = ("platforms/BindingTest.java", "language_models/version_2", "serving")
    run(*java(torch), "-ea", *(Path("tests", name).absolute() for name in names), cwd=tmp_path)
    from_java = proven(installed, tmp_path / "digits_from_java.fw")
    assert from_java == (tmp_path / "digits.fw").read_bytes()


@pytest.mark.parametrize(
    ("folder", "message"),
    [(" ", "needs an installed torch 2.16. Set the"), ("/", "has no lib"), (".", "is 2.9.")],
)
def test_the_jar_says_how_to_find_torch(folder, message, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libtorch_cpu.so").touch()
    (tmp_path / "version.py").write_text("import typing\n__version__ = '2.9.1+cpu'\n")
    # With no torch it takes the core, which cannot run this file.
    old = Path("tests/serving/version_1/tagged_1.fw").resolve()
    command = [*java(folder), EXAMPLES / "Classify.java", old]
    assert message in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
@pytest.mark.parametrize("device", ["cpu"])
def test_gdb_finds_the_symbols_by_build_id(unpacked, tmp_path):
    with tarfile.open(RELEASE / f"{unpacked.name}-debug.tar.gz") as archive:
        archive.extractall(tmp_path / "debug", filter="data")

    def private_functions(folder):
        settings = [
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            f"set debug-file-directory {folder}",
        ]
        listing = run(
            "gdb",
            "-nx",
            "-batch",
            *settings,
            "-ex",
            "info functions",
            unpacked / "lib/libfatwood.so",
        )
        return re.findall(r"fatwood::\w+::\(anonymous namespace\)", listing)

    assert not private_functions(tmp_path)
    assert private_functions(tmp_path / "debug")


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="needs a machine with no GPU")
def test_the_bundle_passes_its_cpu_part_and_fails_for_want_of_a_gpu(venv, tmp_path):
    bundle = RELEASE / "fatwood-0.1.0-tests-torch2.16.0-py3.11.pyz"
    quick = ["-k", "not (steps_of or resuming or wrapper_test or random_test)"]
    assert "no GPU test ran" in venv.run(bundle, *quick, cwd=tmp_path, succeeds=False)
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert not report["passed"]
    assert {(test["gpu"], test["outcome"]) for test in report["tests"]} == {
        (True, "skipped"),
        (False, "passed"),
    }
    venv.run(bundle, "--no-gpu", "-k", "summary", cwd=tmp_path)
    assert json.loads((tmp_path / "report/report.json").read_text())["passed"]
