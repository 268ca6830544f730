"""Makes one package: main.py KIND SPEC SITE_PACKAGES."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.package import sizes
from tools.package.contents import Contents
from tools.package.spec import Spec


def _fill(kind: str, spec: Spec, contents: Contents) -> Contents | None:
    """Returns the debug symbols, if the kind has any."""
    from tools.package import archive, binaries, wheel

    if kind == "bundle":
        for place, source in binaries.by_place(spec.files):
            contents.copy(place, source)
        contents.write("bundle.json", json.dumps(spec.own | {"variant": spec.variant}, indent=2))
        return None
    return (wheel.fill if kind == "wheel" else archive.fill)(spec, contents)


def main(argv: Sequence[str]) -> int:
    kind, spec_path, site_packages = argv
    sys.path.append(site_packages)
    spec = Spec(**json.loads(Path(spec_path).read_text()))
    contents = Contents(spec.label)
    symbols = _fill(kind, spec, contents)
    for output in spec.outputs:
        contents.save(output, spec.own.get("top", ""))
    sizes.check_archives(
        spec.label, spec.outputs, spec.max_size_mb, {p: file.data for p, file in contents}
    )
    if symbols:
        symbols.save(spec.symbols)
    found = {os.path.basename(output): os.path.getsize(output) for output in spec.outputs}
    sizes.record(spec.sizes, spec.variant, spec.max_size_mb, found)
    return 0
