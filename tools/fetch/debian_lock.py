"""Reads and writes the locks of the few packages that are taken from Debian."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.errors import UserError

PATH = Path(__file__).parents[2] / "locks/debian.lock"
# A stable suite's, since it has to run on the machine's own C library.
WINE_PATH = PATH.with_name("wine.lock")
UPDATE = "`tools/bazel run @fatwood//tools:lock_debian`"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha256: str
    file: str  # Its path inside a mirror.


@dataclass(frozen=True)
class Lock:
    date: str  # A day on which the suite had all these files.
    suite: str
    packages: dict[str, Package]


def read(path: Path | None = None) -> Lock:
    path = path or PATH
    try:
        data = json.loads(path.read_bytes())
        packages = {row["name"]: Package(**row) for row in data["packages"]}
        return Lock(data["date"], data["suite"], packages)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read the lock {path}: {error!r}. Restore it.") from error


def write(lock: Lock, path: Path | None = None) -> None:
    rows = [asdict(lock.packages[name]) for name in sorted(lock.packages)]
    data = {"date": lock.date, "suite": lock.suite, "packages": rows}
    (path or PATH).write_text(json.dumps(data, indent=2) + "\n")
