"""Compiles the C# binding, and zips it with the cores as a NuGet package.

`dotnet pack` would write the time and a random name into the file.
"""

import argparse
import subprocess
import tempfile
import zipfile
from pathlib import Path

_NUSPEC = """\
<?xml version="1.0" encoding="utf-8"?>
<package xmlns="http://schemas.microsoft.com/packaging/2013/05/nuspec.xsd">
  <metadata>
    <id>Fatwood</id>
    <version>{version}</version>
    <authors>The Fatwood authors</authors>
    <description>Trains and serves exported PyTorch and ONNX models, with no Python.</description>
    <license type="file">LICENSE.txt</license>
    <readme>README.md</readme>
    <dependencies>
      <group targetFramework="{framework}" />
    </dependencies>
  </metadata>
</package>
"""

_CONTENT_TYPES = """\
<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
{}</Types>
"""

_RELATIONSHIPS = """\
<?xml version="1.0" encoding="utf-8"?>
<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">
  <Relationship Type="http://schemas.microsoft.com/packaging/2010/07/manifest"
                Target="/Fatwood.nuspec" Id="manifest" />
</Relationships>
"""

_ATTRIBUTES = """\
[assembly: System.Reflection.AssemblyVersion("{version}")]
[assembly: System.Runtime.Versioning.TargetFramework(".NETCoreApp,Version=v{number}")]
"""


def compile_binding(sdk: Path, sources: list[str], version: str) -> tuple[str, dict[str, bytes]]:
    """Returns the framework's name, and the assembly and its documentation by place."""
    (references,) = sdk.glob("packs/Microsoft.NETCore.App.Ref/*/ref/net*")
    (compiler,) = sdk.glob("sdk/*/Roslyn/bincore/csc.dll")
    framework = references.name
    with tempfile.TemporaryDirectory() as scratch:
        attributes = Path(scratch, "Attributes.cs")
        attributes.write_text(_ATTRIBUTES.format(version=version, number=framework[3:]))
        options = ["-nologo", "-target:library", "-unsafe", "-nullable:enable", "-optimize"]
        options += ["-deterministic", f"-pathmap:{scratch}=.,{Path.cwd()}=.", "-warnaserror"]
        options += ["-warn:9999", "-nowarn:649"]  # Native code fills some structs.
        options += [f"-out:{scratch}/Fatwood.dll", f"-doc:{scratch}/Fatwood.xml"]
        options += [f"-r:{path}" for path in sorted(references.glob("*.dll"))]
        env = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_EnableDiagnostics": "0"}
        subprocess.check_call([sdk / "dotnet", compiler, *options, attributes, *sources], env=env)
        made = Path(scratch).glob("Fatwood.*")
        return framework, {f"lib/{framework}/{path.name}": path.read_bytes() for path in made}


def files_of_core(runtime: str, archive: Path) -> dict[str, bytes]:
    """The library and the licence texts of one platform's archive."""
    files = {}
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.namelist():
            path = member.partition("/")[2]
            if path.endswith((".so", ".dll")):
                files[f"runtimes/{runtime}/native/{Path(path).name}"] = zipped.read(member)
            elif path == "LICENSE" or path.startswith("third_party/"):
                files["LICENSE.txt" if path == "LICENSE" else path] = zipped.read(member)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("output", "sdk", "readme"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--version", required=True)
    parser.add_argument("--core", nargs=2, action="append", metavar=("RUNTIME", "ZIP"))
    parser.add_argument("--sources", nargs="+")
    options = parser.parse_args()

    framework, files = compile_binding(options.sdk, options.sources, options.version)
    for runtime, archive in options.core:
        files |= files_of_core(runtime, Path(archive))
    files["README.md"] = options.readme.read_bytes()
    files["Fatwood.nuspec"] = _NUSPEC.format(version=options.version, framework=framework).encode()
    parts = "".join(
        f'  <Override PartName="/{name}" ContentType="application/octet"/>\n'
        for name in sorted(files)
    )
    files["[Content_Types].xml"] = _CONTENT_TYPES.format(parts).encode()
    files["_rels/.rels"] = _RELATIONSHIPS.encode()
    with zipfile.ZipFile(options.output, "w") as package:
        for name, data in sorted(files.items()):
            package.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
