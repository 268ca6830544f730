"""Gives a project the libraries that it would look for on the machine, from conda-forge."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.fetch import conda, libraries, store
from tools.fetch.lockfile import Group, Lock
from tools.migrate.sources import HEADER_SUFFIXES
from tools.update_locks import solve

LABEL = "@fatwood//libs:locked"

# The start of a header's name: the package that has it. `--library` names any other.
_WELL_KNOWN = {
    "Eigen/": "eigen",
    "FLAC/": "libflac",
    "avif/": "libavif",
    "boost/": "libboost-headers",
    "fftw3.h": "fftw",
    "gmp.h": "gmp",
    "hdf5.h": "hdf5",
    "jpeglib.h": "libjpeg-turbo",
    "lz4.h": "lz4-c",
    "metis.h": "metis",
    "png.h": "libpng",
    "sndfile.h": "libsndfile",
    "tiffio.h": "libtiff",
    "turbojpeg.h": "libjpeg-turbo",
    "webp/": "libwebp-base",
    "zlib.h": "zlib",
    "zstd.h": "zstd",
}
_INCLUDE = re.compile(
    rf"""^\s*#\s*include\s*[<"]({"|".join(map(re.escape, _WELL_KNOWN))})""".encode(), re.MULTILINE
)
_NOT_BUILT = re.compile(r"\..*|android|benchmarks?|docs?|examples?|ios|tests?")
_SOURCES = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cu", ".cxx")
_PLACEHOLDER = re.compile(rb"/[\w./+-]*_placehold\w*|/opt/anaconda1anaconda2anaconda3")


def mentioned(root: Path) -> list[str]:
    """The well-known packages whose headers the project includes, and has no copy of."""
    starts, present = set(), set()
    for folder, children, names in os.walk(root):
        children[:] = [name for name in children if not _NOT_BUILT.fullmatch(name)]
        present |= {*names, *(f"{name}/" for name in children)}
        for path in (Path(folder, name) for name in names if name.endswith(_SOURCES)):
            starts |= set(_INCLUDE.findall(path.read_bytes())) if path.is_file() else set()
    return sorted(
        {_WELL_KNOWN[start.decode()] for start in starts if start.decode() not in present}
    )


class Libraries:
    """Packages in a prefix that the project's build finds, and which of them it uses."""

    def __init__(
        self, base: Lock, guessed: Sequence[str], named: Sequence[str], prefix: Path
    ) -> None:
        self.prefix, self._base = prefix, base
        self._wanted = [*base.conda.get(libraries.GROUP, Group([])).requires, *named]
        self._trees: dict[str, Path] = {}
        if requires := list(dict.fromkeys([*self._wanted, *guessed])):
            store.progress(f"fetching {', '.join(requires)} for its build to find")
            group = Group(requires, solve.conda_packages(requires, base.platform))
            packages = libraries.packages(Lock(base.path, {libraries.GROUP: group}, {}))
            conda.merge(packages, prefix)
            self._trees = dict(zip((p.name for p in packages), conda.fetch(packages), strict=True))
            self._relocate()

    def _relocate(self) -> None:
        for pattern in ("bin/*-config", "*/pkgconfig/*.pc", "*/cmake/**/*.cmake"):
            for path in (p for p in self.prefix.glob(pattern) if not p.is_symlink()):
                text = _PLACEHOLDER.sub(lambda _: os.fsencode(self.prefix), path.read_bytes())
                path.unlink()  # It is a hard link to the store's.
                path.write_bytes(text)
                path.chmod(0o755)

    def variables(self, path: str) -> dict[str, str]:
        """Those by which builds commonly find libraries, given the value of PATH."""
        if not self._trees:
            return {}
        return {
            "CMAKE_PREFIX_PATH": str(self.prefix),
            "CONDA_PREFIX": str(self.prefix),
            "PATH": f"{self.prefix}/bin:{path}",
            "PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig:{self.prefix}/share/pkgconfig",
        }

    def _use(self, patterns: Iterable[str], headers_only: bool = False) -> bool:
        found = [
            name
            for pattern in patterns
            for name, tree in self._trees.items()
            if any(tree.glob(pattern)) and not (headers_only and any(tree.glob("lib/*.so*")))
        ]
        self._wanted += found
        return bool(found)

    def links(self, name: str) -> bool:
        """Whether a package has the library of `-lNAME`. If so, the lock will have that."""
        # With a wildcard, a glob also finds a link into another package, as zlib's is.
        return bool(re.fullmatch(r"[\w.+-]+", name)) and self._use([f"lib/lib{name}.s[o]"])

    def includes(self, text: str) -> bool:
        """The same for the headers that `text` includes, of packages with nothing to link."""
        names = set(re.findall(r'#\s*include\s*[<"](\w[\w/+-]*(?:\.\w+)?)[>"]', text))
        patterns = (f"include/{folder}{name}" for name in sorted(names) for folder in ("", "*3/"))
        return bool(self._trees) and self._use(patterns, headers_only=True)

    def group(self) -> Group | None:
        """For the project's lock."""
        if not (requires := sorted(set(self._wanted))):
            return None
        return Group(requires, solve.conda_packages(requires, self._base.platform))
