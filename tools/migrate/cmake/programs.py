"""Gives a project's build a `cmake` that only configures, and what that needs."""

import re
import shlex
from pathlib import Path

from tools.fetch import support, wheels
from tools.migrate import workspace
from tools.migrate.environment import Environment


def torch_defines(environment: Environment) -> list[str]:
    """What torch's own CMake files define for all that links it."""
    path = environment.site_packages / "torch/share/cmake/Caffe2/Caffe2Targets.cmake"
    lists = re.findall(r'INTERFACE_COMPILE_DEFINITIONS "(.*)"', path.read_text())
    return sorted({name for text in lists for name in text.split(";") if name.startswith("USE_")})


def install(environment: Environment, root: Path) -> dict[str, str]:
    """Returns variables for the build of the project in `root`, or none if it has no CMake."""
    if not any(root.rglob("CMakeLists.txt")):
        return {}
    trees = wheels.fetch(support.lock().wheel_packages("cmake"), "3.10", None)
    wheels.merge(trees, "scripts", programs := environment.folder / "bin")
    (cmake,) = (path for tree in trees for path in tree.glob("site-packages/cmake/data/bin/cmake"))
    command = [str(environment.python), str(Path(__file__).with_name("stand_in.py"))]
    script = programs / "cmake"
    script.unlink(missing_ok=True)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    return {
        "CMAKE_EXECUTABLE": str(script),
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CUDAARCHS": "OFF",
        "FATWOOD_CMAKE": str(cmake),
        "FATWOOD_GENERATED": str(root / workspace.GENERATED),
        "FATWOOD_TORCH": str(environment.site_packages / "torch"),
        "FATWOOD_TORCH_DEFINES": ";".join(torch_defines(environment)),
        "SKBUILD_BUILD_DIR": "build/temp.cmake",
    }
