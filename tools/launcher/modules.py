"""Supplies Bazel's modules from Debian, for machines that cannot reach the central registry."""

import os
from pathlib import Path

from tools.errors import UserError
from tools.fetch import apt, apt_sources

# Module: Debian's package, and its folder under /usr/share/bazel.
_MODULES = {
    "bazel_features": ("bazel-features", "tools/features"),
    "bazel_skylib": ("bazel-skylib", "tools/skylib"),
    "platforms": ("bazel-platforms", "tools/platforms"),
    "rules_cc": ("bazel-rules-cc", "rules/cc"),
    "rules_java": ("bazel-rules-java", "rules/java"),
    "rules_license": ("bazel-rules-license", "rules/license"),
    "rules_proto": ("bazel-rules-proto", "rules/proto"),
    "rules_python": ("bazel-rules-python", "rules/python"),
}
# Bazel 7 lists these as dependencies of its own, and loads none of them for C++ or Python.
_NEVER_LOADED = ("apple_support", "buildozer", "protobuf", "zlib")


def from_debian() -> bool:
    choice = os.environ.get("FATWOOD_MODULES", "")
    if choice not in ("", "debian", "registry"):
        raise UserError(
            f"FATWOOD_MODULES is {choice!r}. Set it to debian or registry, or unset it."
        )
    return choice == "debian" or (not choice and bool(apt_sources.mirrors()))


def install(folder: Path, final: Path) -> tuple[list[str], str]:
    """Unpacks the modules in `folder`.

    Returns:
        The options that use them from `final`, and a notice if any is not the locked one.
    """
    notice = apt.unpack([package for package, _ in _MODULES.values()], folder)
    (folder / "registry").mkdir()
    options = [f"--registry={(final / 'registry').as_uri()}", "--lockfile_mode=off"]
    options.append("--check_direct_dependencies=off")
    for name, (package, place) in _MODULES.items():
        path = Path("usr/share/bazel", place)
        if not (folder / path / "MODULE.bazel").is_file():
            raise UserError(
                f"Debian's {package} no longer has its module in /{path}. Upgrade Fatwood, or "
                "set FATWOOD_MODULES=registry."
            )
        options.append(f"--override_module={name}={final / path}")
        options.append(f"--override_repository={name}={final / path}")
    for name in _NEVER_LOADED:
        (folder / name).mkdir()
        (folder / name / "MODULE.bazel").write_text(f'module(name = "{name}")\n')
        options.append(f"--override_module={name}={final / name}")
    return options, notice
