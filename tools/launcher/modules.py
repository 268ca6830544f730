"""Supplies Bazel's modules from Debian, for machines that cannot reach the central registry."""

import os
from pathlib import Path

from tools.errors import UserError
from tools.fetch import apt

# Module: Debian's package, its oldest usable version, and its folder under /usr/share/bazel.
_MODULES = {
    "bazel_features": ("bazel-features", "1.11.0", "tools/features"),
    "bazel_skylib": ("bazel-skylib", "1.7.1", "tools/skylib"),
    "platforms": ("bazel-platforms", "0.0.10", "tools/platforms"),
    "rules_cc": ("bazel-rules-cc", "0.0.11", "rules/cc"),
    "rules_java": ("bazel-rules-java", "7.6.5", "rules/java"),
    "rules_license": ("bazel-rules-license", "0.0.7", "rules/license"),
    "rules_proto": ("bazel-rules-proto", "6.0.0", "rules/proto"),
    "rules_python": ("bazel-rules-python", "0.22.1", "rules/python"),
}
# Bazel 7 lists these as dependencies of its own, and loads none of them for C++ or Python.
_NEVER_LOADED = ("apple_support", "buildozer", "protobuf", "zlib")


def from_debian() -> bool:
    choice = os.environ.get("FATWOOD_MODULES", "")
    if choice not in ("", "debian", "registry"):
        raise UserError(
            f"FATWOOD_MODULES is {choice!r}. Set it to debian or registry, or unset it."
        )
    return choice == "debian" or (not choice and apt.mirror() is not None)


def install(folder: Path, final: Path) -> list[str]:
    """Unpacks the modules in `folder`, and returns the options that use them from `final`."""
    apt.unpack({package: minimum for package, minimum, _ in _MODULES.values()}, folder)
    (folder / "registry").mkdir()
    options = [f"--registry={(final / 'registry').as_uri()}", "--lockfile_mode=off"]
    options.append("--check_direct_dependencies=off")
    for name, (package, _, place) in _MODULES.items():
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
    return options
