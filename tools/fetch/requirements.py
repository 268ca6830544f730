"""Reads requirements files, and turns one that pip-compile or uv wrote into a lock."""

import email.parser
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tools import platforms
from tools.errors import UserError
from tools.fetch import interpreter, support, wheels
from tools.fetch.lockfile import MAX_BYTES, Group, Lock, Package, canonical_name
from tools.platforms import Platform

_COMPILE = "Write it with `pip-compile --generate-hashes` or `uv pip compile --generate-hashes`."
# Options that say where wheels come from, which is left to pip's configuration.
_INDEX_OPTION = re.compile(
    r"(?:-i|-f|--(?:(?:extra-)?index-url|find-links|no-index|trusted-host|pre|prefer-binary"
    r"|(?:no|only)-binary|require-hashes))\b"
)
_TOOLKIT = {
    "cuda_headers": ("nvidia-cuda-cccl", "nvidia-cuda-crt"),
    "nvcc": ("nvidia-cuda-nvcc", "nvidia-nvvm"),
}


@dataclass(frozen=True)
class Line:
    where: str  # The file and the line's number.
    text: str  # Without its comment, and with the lines that continue it.


def lines(path: Path) -> Iterator[Line]:
    """The lines that say something, apart from options that name an index."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        # What a comment says does not matter, so only the rest has to be readable.
        text = path.read_text("utf-8-sig", "replace")
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the requirements in {path}: {error}.") from error
    words: list[str] = []
    start = 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(?:^|\s)#.*", "", line).strip()
        if "\N{REPLACEMENT CHARACTER}" in line or "\0" in line:
            raise UserError(f"{path}:{number}: this is not UTF-8. Save the file as UTF-8.")
        start = start if words else number
        words += line.removesuffix("\\").split()
        if words and not line.endswith("\\"):
            if not _INDEX_OPTION.match(words[0]):
                yield Line(f"{path}:{start}", " ".join(words))
            words = []


def applies(
    requirement: Requirement,
    python: str,
    extras: Iterable[str] = (),
    platform: Platform = platforms.HOST,
) -> bool:
    """Whether its marker holds for that version of CPython on that platform."""
    environment = platform.markers | {
        "implementation_name": "cpython",
        "implementation_version": python,
        "platform_python_implementation": "CPython",
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
    }
    marker = requirement.marker
    return not marker or any(marker.evaluate(environment | {"extra": e}) for e in ("", *extras))


def pins(path: Path, python: str, platform: Platform = platforms.HOST) -> dict[str, Package]:
    """The file's packages for that full version of Python, by name."""
    found: dict[str, Package] = {}
    for line in lines(path):
        text, *hashes = re.split(r" --hash[= ]", line.text, flags=re.IGNORECASE)
        try:
            requirement = Requirement(text)
        except (InvalidRequirement, RecursionError) as error:
            raise UserError(
                f"{line.where}: {text[:80]!r} is no pinned package. {_COMPILE}"
            ) from error
        if not applies(requirement, python, platform=platform):
            continue
        name = canonical_name(requirement.name)
        versions = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
        if not versions or not re.fullmatch(r"[\w.+!-]+", versions[0]):
            raise UserError(f"{line.where}: {name} is not pinned with ==. {_COMPILE}")
        sums = {h.lower().removeprefix("sha256:") for h in hashes}
        sums = {each for each in sums if re.fullmatch("[0-9a-f]{64}", each)}
        if not sums:
            raise UserError(f"{line.where}: {name} has no SHA-256 sum. {_COMPILE}")
        package = Package(name, versions[0].lower(), " ".join(sorted(sums)))
        if found.setdefault(name, package).version != package.version:
            raise UserError(
                f"{line.where}: {name} is pinned to both {found[name].version} and "
                f"{package.version}. Keep one."
            )
    return found


def _closure(roots: Iterable[str], pinned: dict[str, Package], lock: Lock) -> list[Package]:
    """`roots` and what they need, by the wheels' own metadata. Only those wheels are fetched."""
    python = interpreter.on_host(lock)
    seen: set[tuple[str, str]] = set()  # A name, and one of its extras.
    wanted = {(name, "") for name in roots}
    while wanted := {(name, extra) for name, extra in wanted - seen if name in pinned}:
        seen |= wanted
        packages = [pinned[name] for name in {name for name, _ in wanted}]
        trees = wheels.fetch_by_name(packages, python.version, python.executable, lock.platform)
        for name, extra in list(wanted):
            text = next(trees[name].glob("site-packages/*.dist-info/METADATA")).read_bytes()
            for line in (
                email.parser.BytesHeaderParser().parsebytes(text).get_all("Requires-Dist", [])
            ):
                needed = Requirement(line)
                if applies(needed, interpreter.release(lock), [extra], lock.platform):
                    wanted |= {(canonical_name(needed.name), e) for e in ("", *needed.extras)}
    return [pinned[name] for name in sorted({name for name, _ in seen})]


def as_lock(path: Path, python_version: str, platform: Platform) -> Lock:
    """Sorts the packages into a lock's groups. Our own locks lend pytest if need be."""
    lock = Lock(path, support.python(python_version, platform).conda, {}, platform)
    pinned = pins(path, interpreter.release(lock), platform)
    if "torch" not in pinned:
        raise UserError(
            f"{path} has no torch for Python {python_version} and {platform.title}. Add it."
        )

    def add(group: str, packages: Iterable[Package]) -> None:
        taken = {package.name for each in lock.wheels.values() for package in each.packages}
        lock.wheels[group] = Group([], [p for p in packages if p.name not in taken])

    add("torch", _closure(["torch", "numpy"], pinned, lock))
    lent = [pinned.get(p.name, p) for p in support.lock(platform).wheel_packages("pytest")]
    add("pytest", _closure(["pytest"], pinned, lock) or lent)
    if all(name in pinned for names in _TOOLKIT.values() for name in names):
        for group, names in _TOOLKIT.items():
            add(group, [pinned[name] for name in names])
    compilers = {name for names in _TOOLKIT.values() for name in names}
    for_torch = {package.name for package in lock.wheel_packages("torch")}
    others = [p for name, p in sorted(pinned.items()) if name not in for_torch | compilers]
    lock.wheels["extra"] = Group([], others)
    return lock
