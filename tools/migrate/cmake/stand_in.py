"""Stands in for `cmake` while a project is migrated: it configures, and compiles nothing.

CMake's file API then says what would be compiled. That is noted, and each library gets a
placeholder, which the project's build installs as it would the real one. This runs on the lock's
Python, and imports nothing of Fatwood's.
"""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

PLACEHOLDER = b"An extension that was not compiled: "

_SETTINGS = [
    "-GNinja",
    f"-DTorch_DIR={Path(__file__).parent}",
    "-DCMAKE_CXX_SCAN_FOR_MODULES=OFF",
    "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON",
    "-DCMAKE_SKIP_RPATH=ON",
    "-DCMAKE_STRIP=/bin/true",
    "-DCMAKE_UNITY_BUILD=OFF",
]
_NOT_CONFIGURING = ("-E", "-P", "-N", "--version", "--help", "--install", "--system-information")
_HEADERS = (".cuh", ".def", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp")


def _cmake(*arguments: str | Path) -> None:
    if status := subprocess.call([os.environ["FATWOOD_CMAKE"], *arguments]):
        sys.exit(status)


def _without_generator(arguments: list[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    ours = ("-G", "-DCMAKE_MAKE_PROGRAM")
    return [word for before, word in pairs if before != "-G" and not word.startswith(ours)]


def _build_folder(arguments: list[str]) -> Path:
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word.startswith("-B"):
            return Path(word[2:] or following).absolute()
    return Path.cwd()


def _configure(arguments: list[str], build: Path) -> None:
    query = build / ".cmake/api/v1/query/client-fatwood/codemodel-v2"
    query.parent.mkdir(parents=True, exist_ok=True)
    query.touch()
    # The project is configured once for each list of architectures, with the same compilers.
    known = Path(os.environ["FATWOOD_CMAKE_COMPILERS"])
    if known.is_dir():
        shutil.copytree(known, build / "CMakeFiles", dirs_exist_ok=True)
        arguments = [*arguments, "-DCMAKE_PLATFORM_INFO_INITIALIZED:INTERNAL=1"]
    _cmake(*_without_generator(arguments), *_SETTINGS)
    for folder in build.glob("CMakeFiles/[0-9]*.[0-9]*"):
        shutil.copytree(folder, known / folder.name, dirs_exist_ok=True)


def _targets(build: Path) -> tuple[Path, list[dict[str, Any]]]:
    """The folder of sources, and what the file API says of each target."""
    reply = build / ".cmake/api/v1/reply"
    index = json.loads(max(reply.glob("index-*.json")).read_text())
    name = index["reply"]["client-fatwood"]["codemodel-v2"]["jsonFile"]
    model = json.loads((reply / name).read_text())
    listed = model["configurations"][0]["targets"]
    targets = [json.loads((reply / target["jsonFile"]).read_text()) for target in listed]
    return Path(model["paths"]["source"]), targets


def _kept(path: Path, build: Path) -> str:
    """Copies what CMake generated to a place in the project, since its own folder is not kept."""
    if not path.is_relative_to(build):
        return str(path)
    generated = Path(os.environ["FATWOOD_GENERATED"])
    headers = [file for file in path.rglob("*") if file.suffix in _HEADERS]
    for file in [path] if path.is_file() else headers:
        if "CMakeFiles" not in file.relative_to(build).parts:
            (place := generated / file.relative_to(build)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)
    return str(generated / path.relative_to(build))


def _note(build: Path) -> None:
    source, targets = _targets(build)
    files = [file for target in targets for file in target.get("sources", [])]
    made = [source / file["path"] for file in files if file.get("isGenerated")]
    made = [path for path in made if path.suffix not in ("", ".o", ".rule")]
    if made:
        names = [os.path.relpath(p, build) if p.is_relative_to(build) else str(p) for p in made]
        _cmake("--build", build, "--target", *sorted(set(names)))
    for file in files:
        if "compileGroupIndex" in file:
            file["path"] = _kept(source / file["path"], build)
    for target in targets:
        for folder in (f for g in target.get("compileGroups", []) for f in g.get("includes", [])):
            folder["path"] = _kept(Path(folder["path"]), build)
        for artifact in target.get("artifacts", []):
            (path := build / artifact["path"]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(PLACEHOLDER + f"cmake:{target['name']}".encode())
    Path(os.environ["FATWOOD_CMAKE_NOTES"], f"{uuid.uuid4()}.cmake.json").write_text(
        json.dumps(targets)
    )
    # For a project that runs make by itself.
    (build / "Makefile").write_text("all:\ninstall:\n\t@cmake --install .\n%:\n\t@:\n")


def main(arguments: list[str]) -> None:
    if "--build" in arguments:
        if "install" in arguments or "--target=install" in arguments:
            _cmake("--install", arguments[arguments.index("--build") + 1])
    elif not arguments or set(arguments) & set(_NOT_CONFIGURING):
        _cmake(*arguments)
    else:
        _configure(arguments, build := _build_folder(arguments))
        _note(build)


if __name__ == "__main__":
    main(sys.argv[1:])
