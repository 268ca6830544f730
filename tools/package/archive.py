"""Fills the archive for C and C++ users: libraries, headers, and files for CMake and pkg-config."""

import json
import os
from pathlib import Path

from tools.package import dlls, sizes
from tools.package.binaries import Shipper, by_place
from tools.package.contents import Contents
from tools.package.spec import Spec
from tools.platforms import PLATFORMS

# The link that users make, from the archive's root to torch's folder. NVIDIA's are beside that.
_SITE_PACKAGES = "torch/.."


def _template(name: str, values: dict[str, str]) -> str:
    text = Path(__file__).with_name("templates").joinpath(name).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text


def _write_finders(spec: Spec, contents: Contents, kind: str, values: dict[str, str]) -> None:
    product = spec.own["product"]
    values = values | {"PRODUCT": product, "VERSION": spec.own["version"]}
    cmake = f"lib/cmake/{product}/{product.lower()}"
    for place, template in {
        f"lib/pkgconfig/{product}.pc": f"{kind}.pc",
        f"{cmake}-config.cmake": f"{kind}.cmake",
        f"{cmake}-config-version.cmake": "config-version.cmake",
    }.items():
        contents.write(place, _template(template, values))


def _fill_for_windows(spec: Spec, contents: Contents) -> Contents:
    symbols = dlls.add(spec, contents, spec.own["libraries"])
    names = [Path(library).stem for library in spec.own["libraries"]]
    libraries = " ".join(f"${{prefix}}/lib/{name}.lib" for name in names)
    _write_finders(spec, contents, "windows", {"LIBRARIES": libraries, "NAMES": " ".join(names)})
    return symbols


def _fill_for_linux(spec: Spec, contents: Contents) -> tuple[Contents, bool]:
    """Also returns whether it needs torch."""
    own, torch = spec.own, spec.torch
    shipper = Shipper(spec, contents, libraries="lib", site_packages=_SITE_PACKAGES)
    for library in own["libraries"]:
        shipper.add(f"lib/{os.path.basename(library)}", library)
    ours = dict.fromkeys(map(os.path.basename, own["libraries"]))
    # A program that links these itself needs no link to torch, since they are then loaded first.
    theirs = [
        f"../{folder}/{name}".removeprefix("../torch/")
        for name, folder in shipper.from_torch.items()
    ]
    folders = dict.fromkeys(map(os.path.dirname, theirs))
    values = {
        "LIBRARIES": " ".join(
            [*(f"${{prefix}}/lib/{n}" for n in ours), *(f"${{torch}}/{p}" for p in theirs)]
        ),
        "RPATH": ":".join(["${prefix}/lib", *(f"${{torch}}/{folder}" for folder in folders)]),
    }
    if uses_torch := bool(own["uses_torch"] or theirs):
        values |= {
            "TORCH_VERSION": torch["version"],
            "TORCH_MINOR": ".".join(torch["version"].split(".")[:2]),
            "CXX_STANDARD": str(torch["cxx_standard"]),
            "ABI": str(int(torch["cxx11_abi"])),
        }
    _write_finders(spec, contents, "with_torch" if uses_torch else "standalone", values)
    return shipper.symbols, uses_torch


def fill(spec: Spec, contents: Contents) -> Contents:
    """Returns the debug symbols."""
    own, torch = spec.own, spec.torch
    if PLATFORMS[spec.platform].is_windows:
        folder, symbols, uses_torch = "bin", _fill_for_windows(spec, contents), False
    else:
        folder, (symbols, uses_torch) = "lib", _fill_for_linux(spec, contents)
    for name in map(os.path.basename, own["libraries"]):
        size = len(contents.files[f"{folder}/{name}"].data)
        sizes.check_library(spec.label, name, size, own["max_library_mb"])
    for place, source in by_place(spec.files):
        contents.copy(place, source)
    manifest = {
        "format": 1,
        "name": own["product"],
        "version": own["version"],
        "variant": spec.variant,
        "platform": spec.platform,
        "torch": torch["version"] if uses_torch else None,
        "cuda": torch.get("cuda_version") if own["gpu"] else None,
        "cxx11_abi": torch["cxx11_abi"] if uses_torch else None,
        "sha256": {path: file.sha256 for path, file in contents},
    }
    contents.write("manifest.json", json.dumps(manifest, indent=2) + "\n")
    return symbols
