"""Rewrites the locks of Debian's packages with the versions that their suites have today."""

import argparse
import datetime
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError
from tools.fetch import apt, debian_lock, store


def _update(path: Path) -> None:
    lock = debian_lock.read(path)
    packages = apt.current(lock.suite, list(lock.packages))
    if missing := sorted(lock.packages.keys() - packages.keys()):
        raise UserError(
            f"Debian {lock.suite} has no {', '.join(missing)}. Name a suite that has in "
            f"{path.name}."
        )
    for name, locked in lock.packages.items():
        if packages[name] != locked:
            store.progress(f"{name}: {locked.version} -> {packages[name].version}")
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    debian_lock.write(debian_lock.Lock(today, lock.suite, packages), path)


def main(argv: Sequence[str]) -> int:
    argparse.ArgumentParser(prog="lock_debian", description=__doc__).parse_args(argv)
    for path in sorted(debian_lock.PATH.parent.glob("*.lock")):
        _update(path)
    return 0
