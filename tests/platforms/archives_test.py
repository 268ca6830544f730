"""Each platform's archive of the core, unpacked elsewhere and used as its users would."""

import itertools
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.platforms import quickstart
from tests.platforms.quickstart import TRIPLES, WINDOWS, compiler, run, tools_for

CONSUMERS = Path(os.environ["CONSUMERS"], "bin").resolve()
TRAIN = Path("examples/quickstart/train.c").resolve()
each_platform = pytest.mark.parametrize("platform", TRIPLES)

CMAKE = f"""
cmake_minimum_required(VERSION 3.21)
project(train C)
find_package(fatwood_core 0.1 REQUIRED)
add_executable(train {TRAIN})
target_link_libraries(train fatwood_core::fatwood_core)
if(WIN32)
  add_custom_command(TARGET train POST_BUILD COMMAND_EXPAND_LISTS
    COMMAND ${{CMAKE_COMMAND}} -E copy $<TARGET_RUNTIME_DLLS:train> $<TARGET_FILE_DIR:train>)
endif()
"""

# With no C library, since Microsoft's is not here.
FOR_MSVC = """
#include <fatwood/serving.h>
__declspec(dllimport) void ExitProcess(unsigned);
void start(void) {
  fatwood_program* program;
  ExitProcess(fatwood_program_load("absent", 0, &program) != FATWOOD_CANNOT_ACCESS);
}
"""


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    result = {}
    for platform in TRIPLES:
        folder = tmp_path_factory.mktemp(platform)
        (path,) = Path("packages").glob(f"core_archive_{platform}/*0.1.0.zip")
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
        (result[platform],) = folder.iterdir()
    return result


@pytest.fixture(scope="module")
def programs(prefixes):
    """train.c, built with the flags from pkg-config."""
    result = {}
    for platform, prefix in prefixes.items():
        query = [
            CONSUMERS / "pkg-config",
            "--cflags",
            "--libs",
            prefix / "lib/pkgconfig/fatwood_core.pc",
        ]
        flags = subprocess.check_output(query, text=True).split()
        result[platform] = prefix / ("bin/train.exe" if platform == WINDOWS else "train")
        subprocess.check_call([*compiler(platform), TRAIN, *flags, "-o", result[platform]])
    return result


@each_platform
def test_it_has_the_licence_texts_of_what_it_holds(platform, prefixes):
    prefix = prefixes[platform]
    texts = {
        path.name: "".join(p.read_text() for p in path.rglob("*") if p.is_file())
        for path in (prefix / "third_party").iterdir()
    }
    words = {
        "dlpack": "Apache",
        "gcc": "EXCEPTION",
        "libhwy": "Apache",
        "nlohmann_json": "Lohmann",
        "xxhash": "Collet",
    }
    if platform == WINDOWS:
        words["mingw-w64-ucrt-x86_64-winpthreads-git"] = "Lockless"
    assert all(word in texts[name] for name, word in words.items())
    assert json.loads((prefix / "manifest.json").read_text())["platform"] == platform


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@each_platform
def test_cmake_finds_it_and_the_program_trains(platform, prefixes, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE)
    clang, *flags = compiler(platform)
    options = [f"-DCMAKE_PREFIX_PATH={prefixes[platform]}", f"-DCMAKE_C_COMPILER={clang}"]
    options += [f"-DCMAKE_C_FLAGS={' '.join(flags)}", "-DCMAKE_RC_COMPILER=true"]
    options.append(f"-DCMAKE_SYSTEM_NAME={'Windows' if platform == WINDOWS else 'Linux'}")
    subprocess.check_call([CONSUMERS / "cmake", "-B", "build", *options], cwd=tmp_path)
    subprocess.check_call([CONSUMERS / "cmake", "--build", "build"], cwd=tmp_path)
    (program,) = (tmp_path / "build").glob("train*")
    quickstart.assert_trained(run(platform, program, cwd=quickstart.prepare(tmp_path / "digits")))


@pytest.fixture(scope="module")
def halves(programs, tmp_path_factory):
    """A folder for each platform, in which that one has trained for 10 epochs."""
    folders = {name: quickstart.prepare(tmp_path_factory.mktemp("half")) for name in programs}
    for platform, folder in folders.items():
        run(platform, programs[platform], "10", cwd=folder)
    return folders


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(TRIPLES, 2)))
def test_a_checkpoint_resumes_on_another_platform(first, second, programs, halves, tmp_path):
    weights = []
    for platform in (first, second):
        folder = shutil.copytree(halves[first], tmp_path / platform)
        run(platform, programs[platform], "11", cwd=folder)
        weights.append(safetensors.numpy.load_file(folder / "saved_from_c"))
    # The masks of dropout are the same everywhere, so only rounding differs.
    assert weights[0].keys() == weights[1].keys()
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=2e-3, err_msg=name)
    quickstart.assert_trained(run(second, programs[second], cwd=folder), resumed_at=11)


def test_the_dll_needs_only_windows_own_and_shows_only_the_c_api(prefixes):
    objdump = tools_for(WINDOWS) / "gcc/bin/objdump"
    listing = subprocess.check_output(
        [objdump, "-p", prefixes[WINDOWS] / "bin/fatwood_core.dll"], text=True
    )
    needed = re.findall(r"DLL Name: (\S+)", listing)
    assert {name for name in needed if not name.startswith("api-ms-win-crt-")} == {
        "ADVAPI32.dll",
        "KERNEL32.dll",
    }
    exported = re.findall(
        r"^\s+\[ *\d+\] .*?(\w+)$", listing.partition("[Ordinal/Name Pointer]")[2], re.M
    )
    headers = "".join(
        path.read_text() for path in (prefixes[WINDOWS] / "include/fatwood").glob("*.h")
    )
    assert set(exported) == set(re.findall(r"\b(fatwood_\w+)\(", headers))


def test_microsofts_way_of_compiling_and_linking_takes_it(prefixes, tmp_path):
    root, prefix = tools_for(WINDOWS), prefixes[WINDOWS]
    (tmp_path / "a.c").write_text(FOR_MSVC)
    command = [
        root / "clang/bin/clang",
        "--driver-mode=cl",
        "--target=x86_64-pc-windows-msvc",
        "/c",
        "/W4",
        "/WX",
    ]
    subprocess.check_call(
        [*command, "/GS-", "/clang:-ffreestanding", f"/I{prefix}/include", "a.c"], cwd=tmp_path
    )
    libraries = [prefix / "lib/fatwood_core.lib", root / "sysroot/usr/lib/libkernel32.a"]
    options = ["/nodefaultlib", "/entry:start", "/subsystem:console", f"/out:{prefix}/bin/a.exe"]
    subprocess.check_call(
        [root / "clang/bin/ld.lld", "-flavor", "link", *options, "a.obj", *libraries], cwd=tmp_path
    )
    run(WINDOWS, prefix / "bin/a.exe")
