"""The NuGet package and the jar, in new projects outside the checkout, with no torch anywhere."""

import os
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.platforms import quickstart
from tests.platforms.quickstart import LINUX, run

PLATFORM = os.environ["PLATFORM"]
ENDING = "" if PLATFORM == LINUX else ".exe"
SDK = Path(os.environ["SDK"], "lib/dotnet/dotnet").resolve()
DOTNET = Path(os.environ["DOTNET"], f"lib/dotnet/dotnet{ENDING}").resolve()
JAVA = Path(os.environ["JDK"], f"lib/jvm/bin/java{ENDING}").resolve()
NUGET = Path("dotnet/nuget/Fatwood.0.1.0.nupkg").resolve()
JAR = Path("java/fatwood-0.1.0.jar").resolve()
DOTNET_SETTINGS = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_EnableDiagnostics": "0"}


def copy_of(path, folder):
    """The runfiles' links would lead back into the checkout."""
    return shutil.copytree(path, folder / Path(path).name, copy_function=shutil.copyfile)


@pytest.fixture(scope="module")
def build_project(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    env = DOTNET_SETTINGS | {"HOME": str(home), "PATH": os.defpath, "DOTNET_NOLOGO": "1"}
    env |= {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1"}

    def dotnet(*arguments):
        run(LINUX, SDK, *arguments, cwd=home / "app", env=env)

    (home / "app").mkdir()
    (home / "packages").mkdir()
    shutil.copy(NUGET, home / "packages")
    # With no other source, nothing can come from the network.
    (home / "nuget.config").write_text(
        '<configuration><packageSources><clear/><add key="own" value="packages"/>'
        "</packageSources></configuration>"
    )
    dotnet("new", "console", "--no-restore", "--no-update-check")
    dotnet("add", "package", "Fatwood")

    def build(source):
        shutil.copyfile(source, home / "app/Program.cs")
        output = home / Path(source).stem
        dotnet("build", "--no-restore", "--disable-build-servers", "-warnaserror", "-o", output)
        return output / "app.dll"

    return build


def test_the_package_has_the_core_for_every_platform():
    names = set(zipfile.ZipFile(NUGET).namelist())
    assert {name for name in names if name.startswith("runtimes/")} == {
        "runtimes/linux-arm64/native/libfatwood_core.so",
        "runtimes/linux-x64/native/libfatwood_core.so",
        "runtimes/win-x64/native/fatwood_core.dll",
    }
    assert {"lib/net10.0/Fatwood.xml", "LICENSE.txt", "third_party/xxhash/LICENSE"} <= names


def test_a_console_project_trains_resumes_and_serves(build_project, tmp_path):
    program, folder = build_project("examples/quickstart/Train.cs"), quickstart.prepare(tmp_path)
    run(PLATFORM, DOTNET, program, "10", cwd=folder, env=DOTNET_SETTINGS)
    output = run(PLATFORM, DOTNET, program, cwd=folder, env=DOTNET_SETTINGS)
    quickstart.assert_trained(output, resumed_at=10)


def test_the_rest_of_the_csharp_api(build_project, tmp_path):
    program, folder = build_project("tests/platforms/BindingTest.cs"), quickstart.prepare(tmp_path)
    samples = [
        copy_of(f"tests/{name}", tmp_path) for name in ("serving", "language_models/version_2")
    ]
    assert "Passed" in run(PLATFORM, DOTNET, program, *samples, cwd=folder, env=DOTNET_SETTINGS)


def test_the_jar_has_the_core_for_every_platform_and_a_pom():
    jar = zipfile.ZipFile(JAR)
    assert {name for name in jar.namelist() if name.endswith((".so", ".dll"))} == {
        "fatwood/native/linux-aarch64/libfatwood_core.so",
        "fatwood/native/linux-amd64/libfatwood_core.so",
        "fatwood/native/windows-amd64/fatwood_core.dll",
    }
    pom = ElementTree.fromstring(jar.read("META-INF/maven/fatwood/fatwood/pom.xml"))
    names = [pom.findtext("{*}" + tag) for tag in ("groupId", "artifactId", "version")]
    assert names == ["fatwood", "fatwood", "0.1.0"]
    assert "META-INF/third_party/libhwy/LICENSE" in jar.namelist()


def test_java_trains_serves_and_batches(tmp_path):
    folder = quickstart.prepare(tmp_path)
    samples = [
        copy_of(f"tests/{name}", tmp_path) for name in ("language_models/version_2", "serving")
    ]
    source = shutil.copyfile("tests/platforms/BindingTest.java", tmp_path / "BindingTest.java")
    shutil.copy(JAR, tmp_path)
    java = [
        JAVA,
        "-ea",
        "-XX:-PrintWarnings",
        "--enable-native-access=ALL-UNNAMED",
        "-cp",
        JAR.name,
    ]
    output = run(PLATFORM, *java, source.name, *(path.name for path in samples), cwd=folder)
    quickstart.assert_trained(output)


def test_java_names_the_platforms_that_it_has(tmp_path):
    shutil.copy(JAR, tmp_path)
    java = [JAVA, "-Dos.arch=vax", "-cp", JAR.name]
    source = shutil.copyfile("examples/serving/Classify.java", tmp_path / "Classify.java")
    with pytest.raises(AssertionError, match=r"no library for \w+-vax. It has linux-amd64, "):
        run(PLATFORM, *java, source.name, "model.fw", cwd=tmp_path)
