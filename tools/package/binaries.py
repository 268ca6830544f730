"""Makes shared objects fit to ship: stripped, and with search paths for where they will be."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tools.errors import UserError
from tools.package.contents import Contents
from tools.package.elf import SYSTEM_LIBRARIES, Elf
from tools.package.spec import Spec


class Shipper:
    """Adds binaries to a package, with all the libraries of the build that they load."""

    def __init__(self, spec: Spec, contents: Contents, libraries: str, site_packages: str) -> None:
        """`libraries` and `site_packages` are folders, from the root of the package."""
        self._spec, self._contents = spec, contents
        self._libraries, self._site_packages = libraries, site_packages
        self._scratch = Path(spec.sizes + ".tmp")
        self._done: set[tuple[str, str]] = set()
        self.symbols = Contents(spec.label)
        self.uses_torch_cxx = False
        self.from_torch: dict[str, str] = {}  # Library: its folder in site-packages.

    def add(self, place: str, source: str) -> None:
        if (place, source) in self._done:
            return
        self._done.add((place, source))
        elf = Elf(source)
        self.uses_torch_cxx |= elf.uses_torch_cxx
        if self._spec.manylinux and (versions := elf.too_new()):
            raise UserError(
                f"{self._spec.label}: {source} needs {', '.join(versions)}, which manylinux_2_28 "
                "lacks. Build with @fatwood//toolchains:cc, or set manylinux = False."
            )
        folders = [folder for name in elf.needed if (folder := self._folder_of(name, source))]
        rpaths = ["$ORIGIN/" + _relative(folder, os.path.dirname(place)) for folder in folders]
        data = self._rewrite(source, elf, ":".join(dict.fromkeys(rpaths)))
        self._contents.write(place, data, source, executable=True)

    def _folder_of(self, name: str, user: str) -> str | None:
        spec = self._spec
        if folder := spec.torch_libraries.get(name):
            self.from_torch[name] = folder
            return f"{self._site_packages}/{folder}"
        if name in spec.torch_libraries:
            return None
        for source in spec.libraries.get(name, []):
            self.add(f"{self._libraries}/{name}", source)
        if name in spec.libraries:
            return self._libraries
        if spec.manylinux and not SYSTEM_LIBRARIES.fullmatch(name):
            raise UserError(
                f"{spec.label}: {user} needs {name}, which is neither built here nor part of torch "
                "or of manylinux_2_28. Depend on it with cc_import, or set manylinux = False."
            )
        return None

    def _rewrite(self, source: str, elf: Elf, rpath: str) -> bytes:
        spec, scratch = self._spec, self._scratch
        if elf.build_id:
            subprocess.check_call([spec.objcopy, "--only-keep-debug", source, scratch])
            # Where gdb looks, under its debug-file-directory.
            place = f".build-id/{elf.build_id[:2]}/{elf.build_id[2:]}.debug"
            self.symbols.write(place, scratch.read_bytes(), source)
        subprocess.check_call(
            [spec.objcopy, *(["--strip-unneeded"] if elf.build_id else []), source, scratch]
        )
        scratch.chmod(0o755)
        if elf.is_dynamic:
            # Removing it first overwrites the build's paths, and does not merely unlink them.
            subprocess.check_call([spec.patchelf, "--set-rpath", "", scratch])
            options = ["--force-rpath", "--set-rpath", rpath] if rpath else ["--remove-rpath"]
            subprocess.check_call([spec.patchelf, *options, scratch])
        data = scratch.read_bytes()
        scratch.unlink()
        return data


def _relative(folder: str, start: str) -> str:
    """As `os.path.relpath`, but keeps a `..` that follows a name, which may be a link."""
    before, up, after = folder.partition("/../")
    return os.path.relpath("/" + before, "/" + start) + up + after


def by_place(files: Mapping[str, list[str]]) -> list[tuple[str, str]]:
    return [(place, source) for place, sources in files.items() for source in sources]
