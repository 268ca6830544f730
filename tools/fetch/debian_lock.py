"""Reads and writes locks/debian.lock: the few packages that are taken from Debian."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.errors import UserError

PATH = Path(__file__).parents[2] / "locks/debian.lock"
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


def read() -> Lock:
    try:
        data = json.loads(PATH.read_bytes())
        packages = {row["name"]: Package(**row) for row in data["packages"]}
        return Lock(data["date"], data["suite"], packages)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"cannot read the lock {PATH}: {error!r}. Restore it.") from error


def write(lock: Lock) -> None:
    rows = [asdict(lock.packages[name]) for name in sorted(lock.packages)]
    data = {"date": lock.date, "suite": lock.suite, "packages": rows}
    PATH.write_text(json.dumps(data, indent=2) + "\n")
