"""Further kinds of project to migrate. These take minutes, and some need the package index."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.e2e import migrating
from tests.e2e.own_build import migrated_compiles, wheel_contents
from tests.e2e.workspace import Workspace, commit_all, copy_checkout

HEAD = """
import os, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
commands = {"build_ext": BuildExtension}
"""
ONE_FILE = {"a.cpp": "int one() { return 1; }"}
PLAIN = (
    HEAD + 'setup(name="demo", ext_modules=[CppExtension("a", ["a.cpp"])], cmdclass=commands, %s)'
)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with migrating.bench(tmp_path_factory.mktemp("migrated")) as bench:
        yield bench


def locked(bench, group):
    (lock,) = json.loads((bench.after / "locks/torch.json").read_text())["platforms"].values()
    return {package["name"]: package["version"] for package in lock["wheels"][group]["packages"]}


def test_setup_cfg_a_renamed_package_and_files_that_commands_make(bench):
    setup = """
from setuptools.command.build_py import build_py
class Build(build_py):
    def run(self):
        super().run()
        open(self.build_lib + "/demo/built.py", "w").write("BUILT = 1")
        open(self.build_lib + "/demo.pth", "w").write("# Nothing")
open("lib/version.py", "w").write("V = 2")
commands["build_py"] = Build
setup(ext_modules=[CppExtension("a", ["a.cpp"], extra_compile_args=["-include", "forced.h"])],
      cmdclass=commands, headers=["forced.h"])
"""
    settings = """
[metadata]
name = demo
version = 3.0.RC1
license = One line
    and another
long_description = Not in a file
[options]
packages = demo, demo.sub
package_dir =
    demo = lib
include_package_data = True
[options.entry_points]
console_scripts =
    demo = demo.sub:main
"""
    files = {"setup.py": HEAD + setup, "setup.cfg": settings, "MANIFEST.in": "include lib/.hidden"}
    files |= dict.fromkeys(["lib/__init__.py", "lib/sub/__init__.py", "lib/.hidden"], "")
    files |= {"lib/version.py": "V = 1", "forced.h": "#define TWO 2", "a.cpp": "int two = TWO;"}
    bench.start(files)
    bench.migrate()
    ours, theirs = bench.wheels()
    assert ours == theirs
    code = "import a, demo.sub, demo.built as b, demo.version as v; print('sum', b.BUILT + v.V)"
    assert "sum 3" in bench.workspace.run("run", "//:python", "--", "-c", code)

    before = (bench.after / "BUILD.bazel").read_text()
    assert migrating.migrate(bench.after, "--force").returncode == 0
    assert (bench.after / "BUILD.bazel").read_text() == before


def test_a_command_class_that_fails_is_left_out_and_reported(bench):
    setup = """
class Build(BuildExtension):
    def run(self):
        raise RuntimeError("no tool")
commands["build_ext"] = Build
setup("""
    bench.start(ONE_FILE | {"setup.py": (PLAIN % 'version="1"').replace("\nsetup(", setup)})
    assert "RuntimeError: no tool" in bench.migrate().partition("Not translated")[2]
    assert '"a.cpp"' in (bench.after / "BUILD.bazel").read_text()


def test_a_subpackage_is_found_from_the_projects_own_folder(bench):
    arguments = 'packages=["demo", "demo.sub"], package_dir={"demo.sub": "other"}'
    files = dict.fromkeys(["demo/__init__.py", "other/__init__.py"], "")
    bench.start(ONE_FILE | files | {"setup.py": PLAIN % arguments})
    bench.migrate()
    code = "import demo.sub; print(demo.sub.__name__, 'is in')"
    assert "demo.sub is in" in bench.workspace.run("run", "//:python", "--", "-c", code)


def test_a_version_from_git_in_a_subfolder_by_a_setup_requirement(bench):
    arguments = 'setup_requires=["setuptools_scm"], use_scm_version={"root": ".."}'
    files = ONE_FILE | {"setup.py": PLAIN % arguments}
    bench.start({"other.txt": ""} | {f"sub/{name}": text for name, text in files.items()})
    assert migrating.migrate(bench.before / "sub").returncode == 0
    assert 'version = "1.2",' in (bench.before / "sub/BUILD.bazel").read_text()


def test_pins_hold_for_setup_py_and_in_the_lock(bench):
    check = "import setuptools, tabulate\nassert int(setuptools.__version__[:2]) < 80\n"
    arguments = 'version="1", install_requires=["einops", "numpy<2"], license_files=["LICENSE"]'
    files = {"setup.py": check + PLAIN % arguments, "LICENSE": "Ours"}
    files["pyproject.toml"] = '\ufeff[build-system]\nrequires = ["setuptools<80"]'
    bench.start(ONE_FILE | files)
    bench.migrate("--requires", "tabulate")
    versions = locked(bench, "torch")
    assert (versions["setuptools"][0], versions["numpy"][0]) == ("7", "1")
    assert list(locked(bench, "extra")) == ["einops"]
    code = "import a, einops, numpy; print('numpy', numpy.__version__)"
    assert "numpy 1." in bench.workspace.run("run", "//:python", "--", "-c", code)


def test_the_text_of_a_licence_stays_out_of_the_build_file(bench):
    arguments = 'version="1", license=open("LICENSE").read(), license_files=["LICENSE"]'
    bench.start(ONE_FILE | {"setup.py": PLAIN % arguments, "LICENSE": "  Take it\n\nas it is.\n"})
    assert "License" in bench.migrate().partition("Dropped")[2]
    text = (bench.after / "BUILD.bazel").read_text()
    assert ".dist-info/licenses/LICENSE" in text
    assert "Take it" not in text


def test_a_project_for_one_gpu_with_a_version_that_follows_it(bench):
    setup = """
archs = os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0;10.0")
if float(archs[:4].strip("+;a")) < 9:
    raise SystemExit("too old")
setup(name="demo", version="1+sm" + archs.partition(".")[0], cmdclass=commands,
      ext_modules=[CUDAExtension("a", ["a.cu"])])
"""
    bench.start({"setup.py": HEAD + setup, "a.cu": "__global__ void kernel() {}"})
    assert "the CPU build" in bench.migrate()
    assert migrated_compiles(bench.workspace) == bench.own("9.0;10.0")[1]
    assert wheel_contents(bench.build_wheel("12.0")) == wheel_contents(bench.own("12.0")[0])


def test_parallel_for_stays_on_one_thread_without_openmp(bench):
    source = """#include <ATen/Parallel.h>
#include <atomic>
extern "C" int chunks() {
  std::atomic<int> count{0};
  at::parallel_for(0, 1000, 1, [&](int64_t, int64_t) { ++count; });
  return count;
}"""
    bench.start({"setup.py": PLAIN % 'version="1"', "a.cpp": source})
    bench.migrate()
    code = "import a, ctypes, torch; torch.set_num_threads(2)\n"
    code += "print('chunks:', ctypes.CDLL(a.__file__).chunks())"
    assert "chunks: 1" in bench.workspace.run("run", "//:python", "--", "-c", code)
    bench.workspace.replace("BUILD.bazel", '"-fno-openmp"', "")
    assert "chunks: 2" in bench.workspace.run("run", "//:python", "--", "-c", code)


CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(demo C CXX)
find_package(Torch REQUIRED)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
set(FACTOR 6)
configure_file(config.h.in config.h)
add_custom_command(OUTPUT made.c
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/made.txt made.c)
add_library(helper STATIC helper.c made.c)
target_compile_definitions(helper PRIVATE BASE=7)
Python_add_library(_C MODULE WITH_SOABI ops.cpp)
target_include_directories(_C PRIVATE ${CMAKE_BINARY_DIR})
target_link_libraries(_C PRIVATE helper ${TORCH_LIBRARIES})
if(CMAKE_CUDA_COMPILER)
  target_sources(_C PRIVATE kernel.cu)
endif()
install(TARGETS _C DESTINATION demo)
"""


def test_scikit_build_with_a_static_library_and_generated_files(bench):
    pyproject = '[build-system]\nrequires = ["scikit-build-core"]\n'
    pyproject += (
        'build-backend = "scikit_build_core.build"\n[project]\nname = "demo"\nversion = "1"'
    )
    files = {"CMakeLists.txt": CMAKE, "pyproject.toml": pyproject, "src/demo/__init__.py": "A = 1"}
    files |= {"config.h.in": "#define FACTOR @FACTOR@", "made.txt": "int made = 100;"}
    files |= {"helper.c": "extern int made;\nint base(void) { return BASE + made; }"}
    files |= {"kernel.cu": "__global__ void kernel() {}"}
    files["ops.cpp"] = '#include "config.h"\n#ifdef BASE\n#error\n#endif\nextern "C" int base();\n'
    files["ops.cpp"] += 'extern "C" int product() { return base() * FACTOR; }'
    bench.start(files)
    assert "Not translated" not in bench.migrate()
    code = "import ctypes, demo._C; print('product', ctypes.CDLL(demo._C.__file__).product())"
    assert "product 642" in bench.workspace.run("run", "//:python", "--", "-c", code)
    assert ("_C", "kernel.cu") in migrated_compiles(bench.workspace, "--config=cuda")
    assert wheel_contents(bench.build_wheel())["demo/__init__.py"] == b"A = 1"
    assert not (bench.after / "tools/generated/demo").exists()


def test_cython_with_numpy_and_a_header(bench):
    setup = """
import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
module = Extension("demo.fast", ["demo/fast.pyx"],
                   include_dirs=[numpy.get_include()], language="c++")
setup(name="demo", version="1", packages=["demo"],
      ext_modules=cythonize([module], compiler_directives={"cdivision": True}))
"""
    source = """
cimport numpy
from libcpp.vector cimport vector
from demo.shared cimport twice
cdef extern from "three.h":
    int THREE
def run(numpy.ndarray[double] values, int number):
    cdef vector[int] items = [twice(number), THREE]
    return items[0] // items[1], values[0]
"""
    files = {"setup.py": setup, "demo/__init__.py": "", "demo/fast.pyx": source}
    files |= {
        "demo/three.h": "#define THREE 3",
        "pyproject.toml": '[build-system]\nrequires = ["cython"]',
    }
    bench.start(files | {"demo/shared.pxd": "cdef inline int twice(int x):\n    return 2 * x\n"})
    bench.migrate()
    assert not list(bench.after.rglob("*.cpp"))
    code = "import demo.fast, numpy; print(*demo.fast.run(numpy.ones(1), -4))"
    assert "-2 1.0" in bench.workspace.run("run", "//:python", "--", "-c", code)


def test_requirements_from_git_and_without_a_wheel(bench):
    origin = bench.folder / "origin"
    origin.mkdir()
    (origin / "setup.py").write_text(
        "from setuptools import setup\nsetup(name='far', version='2', py_modules=['far'])"
    )
    (origin / "far.py").write_text("WORD = 'first'")
    commit = commit_all(origin)
    requires = [
        f"far @ git+{origin.as_uri().replace('//', '//localhost')}",
        "antlr4-python3-runtime==4.9.3",
    ]
    bench.start(ONE_FILE | {"setup.py": PLAIN % f'version="1", install_requires={requires}'})
    assert "Not translated" not in bench.migrate()
    assert f"origin@{commit}" in (bench.after / "locks/torch.json").read_text()
    code = "import antlr4, far; print(far.WORD, 'commit')"
    assert "first commit" in bench.workspace.run("run", "//:python", "--", "-c", code)


def test_a_library_from_the_lock_reaches_tests_and_the_wheel(bench):
    setup = PLAIN.replace('["a.cpp"]', '["a.cpp"], libraries=["webp"]') % 'version="1"'
    source = (
        '#include <webp/decode.h>\nextern "C" int major() { return WebPGetDecoderVersion() >> 16; }'
    )
    bench.start({"setup.py": setup, "a.cpp": source})
    assert "libwebp-base: this library comes from conda-forge" in bench.migrate()
    code = "import a, ctypes; print('major', ctypes.CDLL(a.__file__).major())\n"
    code += "print(open('/proc/self/maps').read())"
    output = bench.workspace.run("run", "//:python", "--", "-c", code)
    assert "major 1" in output
    assert "locked_lib/libwebp.so" in output
    shipped = [name for name in wheel_contents(bench.build_wheel()) if ".libs/" in name]
    assert sorted(name.partition(".so")[0] for name in shipped) == [
        "demo.libs/libsharpyuv",
        "demo.libs/libwebp",
    ]


def test_fatwood_and_the_project_under_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        clone = Workspace(Path(folder, "fatwood"), own_launcher=True)
        copy_checkout(clone.root.with_name("copy")).replace(clone.root)
        project = Workspace(Path(folder, "project"), own_launcher=True)
        project.write(ONE_FILE | {"setup.py": PLAIN % 'version="1"'})
        with clone:
            clone.run("run", "//tools:migrate", "--", str(project.root))
        # The launcher sees to it in any workspace, and this line does under bazelisk.
        project.replace(".bazelrc", "build --sandbox_add_mount_pair=/tmp\n", "")
        with project:
            project.run("build", "--disk_cache=", "//:wheel")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root reads another user's private files")
def test_a_source_that_the_sandbox_cannot_read(bench):
    bench.start(ONE_FILE | {"setup.py": PLAIN % 'version="1"'})
    shutil.chown(bench.before / "a.cpp", 4321, 4321)
    (bench.before / "a.cpp").chmod(0o600)
    assert "a.cpp is private to the user 4321" in migrating.migrate(bench.before).stderr


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no setup.py or pyproject.toml"),
        ({"setup.py": "\nimport lost"}, "setup.py:2: ModuleNotFoundError: No module named 'lost'"),
        ({"setup.py": "from setuptools import setup; setup(name='pure')"}, "lists no ext_modules"),
        ({"pyproject.toml": "[build-system]\nbuild-backend = 'mesonpy'"}, "builds with mesonpy"),
        ({"pyproject.toml": "[project"}, "cannot read pyproject.toml"),
        ({"pyproject.toml": "[build-system]\nrequires = 'torch'"}, "requires must be a list"),
    ],
)
def test_a_project_that_cannot_be_migrated_is_left_as_it_was(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = migrating.migrate(tmp_path)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert sorted(os.listdir(tmp_path)) == sorted(files)
