"""Fills the archive for C and C++ users: libraries, headers, and files for CMake and pkg-config."""

import json
import os
from pathlib import Path

from tools.package import sizes
from tools.package.binaries import Shipper, by_place
from tools.package.contents import Contents
from tools.package.spec import Spec

# The link that users make, from the archive's root to torch's folder. NVIDIA's are beside that.
_SITE_PACKAGES = "torch/.."


def _template(name: str, values: dict[str, str]) -> str:
    text = Path(__file__).with_name("templates").joinpath(name).read_text()
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text


def fill(spec: Spec, contents: Contents) -> Contents:
    """Returns the debug symbols."""
    own, torch = spec.own, spec.torch
    shipper = Shipper(spec, contents, libraries="lib", site_packages=_SITE_PACKAGES)
    for library in own["libraries"]:
        shipper.add(f"lib/{os.path.basename(library)}", library)
    for place, source in by_place(spec.files):
        contents.copy(place, source)

    ours = list(dict.fromkeys(map(os.path.basename, own["libraries"])))
    for name in ours:
        sizes.check_library(
            spec.label, name, len(dict(contents)[f"lib/{name}"].data), own["max_library_mb"]
        )
    # A program that links these itself needs no link to torch, since they are then loaded first.
    theirs = [
        f"../{folder}/{name}".removeprefix("../torch/")
        for name, folder in shipper.from_torch.items()
    ]
    folders = dict.fromkeys(map(os.path.dirname, theirs))
    product = own["product"]
    values = {
        "PRODUCT": product,
        "VERSION": own["version"],
        "TORCH_VERSION": torch["version"],
        "TORCH_MINOR": ".".join(torch["version"].split(".")[:2]),
        "CXX_STANDARD": str(torch["cxx_standard"]),
        "ABI": str(int(torch["cxx11_abi"])),
        "LIBRARIES": " ".join(
            [*(f"${{prefix}}/lib/{n}" for n in ours), *(f"${{torch}}/{p}" for p in theirs)]
        ),
        "RPATH": ":".join(["${prefix}/lib", *(f"${{torch}}/{folder}" for folder in folders)]),
    }
    uses_torch = own["uses_torch"] or bool(theirs)
    cmake = f"lib/cmake/{product}/{product.lower()}"
    for place, template in {
        f"lib/pkgconfig/{product}.pc": "package.pc" if uses_torch else "standalone.pc",
        f"{cmake}-config.cmake": "config.cmake" if uses_torch else "standalone.cmake",
        f"{cmake}-config-version.cmake": "config-version.cmake",
    }.items():
        contents.write(place, _template(template, values))
    manifest = {
        "format": 1,
        "name": product,
        "version": own["version"],
        "variant": spec.variant,
        "torch": torch["version"] if uses_torch else None,
        "cuda": torch["cuda_version"] if own["gpu"] else None,
        "cxx11_abi": torch["cxx11_abi"] if uses_torch else None,
        "sha256": {path: file.sha256 for path, file in contents},
    }
    contents.write("manifest.json", json.dumps(manifest, indent=2) + "\n")
    return shipper.symbols
